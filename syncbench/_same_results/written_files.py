"""Reading the files that a run wrote into what can be compared: tensors, plain values, text, or a hash."""

import codecs
import gzip
import hashlib
import math
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from syncbench._capture.tensors.summaries import EPSILON, SUMS, Summary, TensorRecord
from syncbench._errors import UsageError
from syncbench._same_results import tensor_files
from syncbench._same_results.cells import Cells, Place
from syncbench._same_results.gaps import numbers
from syncbench._same_results.pickles import OPTIMIZER_STATE
from syncbench._same_results.trial import File

_LARGEST_TEXT = 200_000_000
"""Of a file that `--same` names. All others together get as much, and past that only a hash."""
_GZIP = b"\x1f\x8b"
"""Its header holds the time, so its bytes never repeat."""
_MOST_VALUES = 1_000_000
_MOST_TENSORS = 20_000
"""Files past this get only a hash."""


def read_files(
    written: Mapping[str, Path], required: Collection[str] = (), max_bytes: int | None = None
) -> dict[str, File]:
    """In the order of their writing. Those that are `required` are never passed over for their size."""
    files: dict[str, File] = {}
    limit = room = max_bytes or _LARGEST_TEXT
    tensors = 0
    for name, path in sorted(written.items(), key=lambda item: (item[1].stat().st_mtime_ns, item[0])):
        size = path.stat().st_size
        try:
            file = _read(name, path, limit if name in required else room, tensors < _MOST_TENSORS)
        except OSError:
            file = File(name)
        if name in required and size > limit and file.cells is None:
            raise UsageError(f"{name}: it is larger than {limit / 1e6:g} MB; raise the limit with --max-size")
        files[name] = file
        room -= len(file.content or b"")
        tensors += len(file.tensors)
    return files


def _read(name: str, path: Path, most_text: int, wants_tensors: bool) -> File:
    with path.open("rb") as stream:
        head = stream.read(8192)
        try:
            if head.startswith(_GZIP) and path.stat().st_size <= most_text:
                with gzip.open(path) as packed, tempfile.NamedTemporaryFile() as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                    unpacked.flush()
                    return _read(name, Path(unpacked.name), most_text, wants_tensors)
            if wants_tensors and (leaves := tensor_files.contents(path, head)) is not None:
                return _of_leaves(name, leaves)
        except Exception:  # a damaged pickle can raise anything. Its bytes are still compared.
            pass
        stream.seek(0)
        is_text = b"\0" not in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if is_text and path.stat().st_size <= most_text:
            return File.of_text(name, stream.read())
        return File(name, hashlib.file_digest(stream, "sha256").hexdigest())


def _of_leaves(file: str, leaves: Iterable[tuple[Place, Any]]) -> File:
    values: dict[Place, Any] = {}
    tensors: defaultdict[Place, list[Summary]] = defaultdict(list)
    states: defaultdict[Place, list[Any]] = defaultdict(list)
    for place, value in leaves:
        if isinstance(value, Summary):
            tensors[place].append(value)
        elif OPTIMIZER_STATE in place:
            states[place].append(value)
        else:
            while place in values:  # two ways through an object may be spelled alike
                place = (*place, "again")
            values[place] = value
        if len(values) > _MOST_VALUES:
            raise OverflowError
    for place, found in states.items():
        values |= {(*place, index): value for index, value in enumerate(sorted(found, key=repr))}
    records = [
        TensorRecord(
            tensor_name(file, place), file, "saved", found[0] if len(found) == 1 else _in_any_order(found)
        )
        for place, found in tensors.items()
    ]
    return File(file, cells=Cells("data", values), tensors=records)


def tensor_name(file: str, place: Place) -> str:
    return f"{file}: {'.'.join(map(str, place))}" if place else file


def _in_any_order(summaries: list[Summary]) -> Summary:
    """Sketches add up, so one can stand for an optimizer's state, whatever the order of its parameters."""
    sums = np.zeros(SUMS)
    for summary in sorted(summaries, key=lambda summary: summary.digest):
        values = numbers(summary.sketch)
        np.add.at(sums, np.arange(len(values)) % SUMS, values)
    digest = hashlib.sha256("".join(sorted(summary.digest for summary in summaries)).encode()).hexdigest()
    nans, above, below = (sum(summary.not_finite[kind] for summary in summaries) for kind in range(3))
    dtype = max((summary.dtype for summary in summaries), key=lambda name: (EPSILON.get(name, 0), name))
    elements = sum(math.prod(summary.shape) for summary in summaries)
    at = sum(summary.not_finite_at for summary in summaries)
    return Summary(dtype, (elements,), digest, sums.tobytes(), (nans, above, below), at)

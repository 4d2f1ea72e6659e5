"""The tensor files that a run wrote, as tensors to compare."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from syncbench._capture.tensors.summaries import EPSILON, SUMS, Summariser, Summary, TensorRecord
from syncbench._same_results import tensor_files
from syncbench._same_results.gaps import numbers, trace_snapshots
from syncbench._same_results.tensor_files import OPTIMIZER_STATE, Stored, UnreadableError

_MOST_TENSORS = 20_000
"""Files past this are reported as not read."""
_KINDS_OF_NAME: tuple[Callable[[str], str], ...] = (
    lambda name: re.sub(r"\d+", "0", name),
    lambda name: Path(name).name,
    lambda name: Path(name).suffix,
)


def read_checkpoints(files: Mapping[str, Path], live: Sequence[TensorRecord]) -> list[TensorRecord]:
    """`files` are those that the run wrote, of any kind, by name."""
    summariser = Summariser(lambda signs: np.frombuffer(signs, np.int8).astype(np.float64))
    saved: list[TensorRecord] = []
    for name, path in sorted(files.items()):
        try:
            found = list(tensor_files.contents(path))
            if found and len(saved) > _MOST_TENSORS:
                raise UnreadableError
            saved += list(_tensors(name, path, found, summariser))
        except (UnreadableError, OSError):
            saved.append(TensorRecord(name, name, "saved"))
    trace_snapshots([kept for kept in saved if kept.role == "saved"], live)
    return saved


def under_names_of(before: Sequence[TensorRecord], after: Sequence[TensorRecord]) -> list[TensorRecord]:
    """`after`, where a file is named by the time or by chance, under the name of its counterpart."""
    old, new = ({kept.group for kept in side} for side in (before, after))
    names: dict[str, str] = {}
    for kind in _KINDS_OF_NAME:
        for name in sorted(new - old - names.keys()):
            if twins := sorted(one for one in old - new - set(names.values()) if kind(one) == kind(name)):
                names[name] = twins[0]
    return [
        replace(kept, name=names[kept.group] + kept.name.removeprefix(kept.group), group=names[kept.group])
        if kept.group in names
        else kept
        for kept in after
    ]


def _tensors(
    file: str, path: Path, found: list[tuple[str, Stored | float]], summariser: Summariser
) -> Iterator[TensorRecord]:
    states: defaultdict[str, list[Summary]] = defaultdict(list)
    for key, value in found:
        name = f"{file}: {key}" if key else file
        if not isinstance(value, Stored):
            bits = np.float64(value).tobytes()
            yield TensorRecord(name, file, "number", Summary("float64", (), bits.hex(), bits))
        elif OPTIMIZER_STATE in key:
            states[name].append(tensor_files.summary_of(path, value, summariser))
        else:
            yield TensorRecord(name, file, "saved", tensor_files.summary_of(path, value, summariser))
    for name, summaries in states.items():
        yield TensorRecord(name, file, "saved", _in_any_order(summaries))


def _in_any_order(summaries: list[Summary]) -> Summary:
    """Sketches add up, so one can stand for an optimizer's state, whatever the order of its parameters."""
    sums = np.zeros(SUMS)
    for summary in sorted(summaries, key=lambda summary: summary.digest):
        values = numbers(summary.sketch)
        np.add.at(sums, np.arange(len(values)) % SUMS, values)
    digest = hashlib.sha256("".join(sorted(summary.digest for summary in summaries)).encode()).hexdigest()
    nans, above, below = (sum(summary.not_finite[kind] for summary in summaries) for kind in range(3))
    dtype = max((summary.dtype for summary in summaries), key=lambda name: (EPSILON.get(name, 0), name))
    elements = sum(int(np.prod(summary.shape)) for summary in summaries)
    return Summary(dtype, (elements,), digest, sums.tobytes(), (nans, above, below))

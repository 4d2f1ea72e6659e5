"""The trace files behind a path that the user gave, and the rank of each trace in them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._inputs import Format, identify, require
from syncbench._inputs.content import LARGEST_TRACE, Progress
from syncbench._inputs.formats import ForeignFileError
from syncbench._traces.kineto import read_kineto
from syncbench._traces.nsight import read_nsight
from syncbench._traces.tables import Trace

TRACE_SUFFIXES = re.compile(r"(?:\.(?:pt|trace|json|sqlite3?|gz))+$", re.IGNORECASE)

_RANK_IN_NAME = re.compile(r"rank[-_ ]?(\d{1,9})", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Source:
    """One run's files."""

    path: Path
    files: dict[Path, Format]
    max_bytes: int
    ignored: int = 0
    """How many other files its folder holds."""

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def traces(self, progress: Progress | None = None) -> Iterator[tuple[int, Trace]]:
        """Each with its rank. They come one by one, so that memory does not grow with the ranks."""
        files_by_rank: dict[int, Path] = {}
        for file, kind in self.files.items():
            if kind == "nsight":
                traces = read_nsight(file, self.max_bytes, progress)
            else:
                traces = [read_kineto(file, self.max_bytes, progress)]
            for trace in traces:
                rank = trace.rank
                if rank is None and len(traces) == 1 and len(self.files) > 1:
                    rank = int(named[1]) if (named := _RANK_IN_NAME.search(file.name)) else None
                if rank is None:
                    rank = max(files_by_rank, default=-1) + 1
                if rank in files_by_rank:
                    raise UsageError(
                        f"{self.path}: {files_by_rank[rank].name} and {file.name} are both rank {rank}, but "
                        "a folder is one run; keep one trace for each rank, or name the files one by one"
                    )
                files_by_rank[rank] = file
                yield rank, trace


def find_source(path: Path, max_bytes: int | None = None) -> Source:
    """Quick, so that a wrong path is found before any long read."""
    limit = max_bytes or LARGEST_TRACE
    kind = require(path, "kineto", "nsight", "folder", max_bytes=limit)
    if kind != "folder":
        return Source(path, {path: kind}, limit)
    try:
        entries = [entry for entry in path.iterdir() if not entry.name.startswith(".") and not entry.is_dir()]
    except OSError as error:
        raise UsageError(f"{path}: cannot read it: {error.strerror}") from None
    found = {entry: _format_in_folder(entry, limit) for entry in sorted(entries, key=_natural_order)}
    files: dict[Path, Format] = {file: kind for file, kind in found.items() if kind in ("kineto", "nsight")}
    if not files:
        raise UsageError(
            f"{path}: the folder holds no torch.profiler trace and no Nsight Systems SQLite export"
        )
    return Source(path, files, limit, ignored=len(entries) - len(files))


def _format_in_folder(file: Path, max_bytes: int) -> Format | None:
    """Logs may lie beside the traces. A damaged trace must not pass for one, or a rank would go missing."""
    try:
        return identify(file, max_bytes=max_bytes)
    except ForeignFileError:
        return None
    except UsageError:
        if TRACE_SUFFIXES.search(file.name):
            raise
        return None


def _natural_order(file: Path) -> list[str]:
    """worker2 before worker10."""
    return [part.zfill(30) if part.isdigit() else part for part in re.split(r"(\d+)", file.name)]

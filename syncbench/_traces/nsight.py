"""Reads the SQLite exports of Nsight Systems. Each process that used a GPU is a rank."""

import re
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from syncbench._errors import UsageError
from syncbench._inputs.content import Progress, chunks, is_gzipped
from syncbench._inputs.faults import one_line
from syncbench._inputs.formats import ForeignFileError
from syncbench._traces.tables import UNKNOWN, Awaited, SpanKind, Trace, TraceBuilder, WorkKind, operator_kind

_CALLS = ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER")
_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_WORK = {
    _KERNELS: WorkKind.KERNEL,
    "CUPTI_ACTIVITY_KIND_GRAPH_TRACE": WorkKind.KERNEL,  # a whole graph, when its nodes were not traced
    "CUPTI_ACTIVITY_KIND_MEMCPY": WorkKind.COPY,
    "CUPTI_ACTIVITY_KIND_MEMSET": WorkKind.MEMSET,
}
_COPY_KINDS = {1: "HtoD", 2: "DtoH", 3: "HtoA", 4: "AtoH", 8: "DtoD", 9: "HtoH", 10: "PtoP"}
_MEMORY_KINDS = {0: "Pageable", 1: "Pinned", 2: "Device"}
_STREAM_SYNCHRONIZE = 3
_THREAD_BITS = 24
"""A global id holds its process above these."""

_TORCH_DETAILS = re.compile(r", (?:stashed seq|seq|op_id|sizes) = ")
_SEQUENCE = re.compile(r"seq = (\d{1,15})")
_OPERATOR = re.compile(r"[a-z_][a-z\d_]*::")


def read_nsight(path: Path, max_bytes: int, progress: Progress | None = None) -> list[Trace]:
    with _unpacked(path, max_bytes, progress) as database:
        _require_whole(path, database)
        address = f"{database.resolve().as_uri()}?mode=ro&immutable=1"
        try:
            with closing(sqlite3.connect(address, uri=True)) as connection:
                connection.text_factory = lambda text: text.decode(errors="replace")
                return _Export(path, connection).traces()
        except (sqlite3.Error, UnicodeDecodeError) as error:
            raise UsageError(f"{path}: its database is damaged: {one_line(str(error))}") from None


class _Export:
    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._connection = connection
        # Not views: their queries come from the file, and could run for ever.
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        self._tables = {name for (name,) in listed}
        self._processes: defaultdict[int, TraceBuilder] = defaultdict(TraceBuilder)
        self._devices: dict[tuple[int, int], int] = {}
        """By process and stream. The table of syncs has a device too, but it can be the wrong one."""

    def traces(self) -> list[Trace]:
        if self._tables.isdisjoint({"StringIds", "NVTX_EVENTS", *_CALLS, *_WORK}):
            raise ForeignFileError(f"{self._path}: it is a SQLite database, but no Nsight Systems export")
        strings = dict(self._select("StringIds", "id", text="value"))
        for table in _CALLS:
            self._add_calls(table, strings)
        for table, kind in _WORK.items():
            self._add_work(table, kind, strings)
        if not self._processes:
            raise UsageError(
                f"{self._path}: it holds no CUDA activity; record with `nsys profile -t cuda,nvtx`"
            )
        self._add_ranges(strings)
        self._add_awaited_streams()
        gpus = dict(self._select("TARGET_INFO_GPU", "id", text="name"))
        traces = [self._processes[process].build(is_kineto=False) for process in sorted(self._processes)]
        for trace in traces:
            trace.gpu = gpus.get(int(trace.work["device"][0])) or None if len(trace.work) else None
        return traces

    def _add_calls(self, table: str, strings: dict[int, str]) -> None:
        for start, end, thread, name, correlation in self._select(
            table, "start", "end", "globalTid", "nameId", "correlationId"
        ):
            builder = self._processes[thread >> _THREAD_BITS]
            name = builder.names[strings.get(name, "")]
            row = (*_times(start, end), builder.threads[thread], name, correlation, 0)
            builder.calls.data += builder.calls.pack(*row)

    def _add_work(self, table: str, kind: WorkKind, strings: dict[int, str]) -> None:
        common = ("start", "end", "globalPid", "deviceId", "streamId", "correlationId", "bytes")
        for start, end, process, device, stream, correlation, nbytes, name, *route in self._select(
            table, *common, "shortName", "copyKind", "srcKind", "dstKind"
        ):
            builder = self._processes[process >> _THREAD_BITS]
            name = _copy_name(*route) if kind == WorkKind.COPY else strings.get(name, kind.name.title())
            row = (
                *_times(start, end),
                builder.names[name],
                kind,
                device,
                stream,
                correlation,
                max(nbytes, 0),
            )
            builder.work.data += builder.work.pack(*row)
            self._devices[process, stream] = device

    def _add_ranges(self, strings: dict[int, str]) -> None:
        for start, end, thread, text_id, text in self._select(
            "NVTX_EVENTS", "start", "end", "globalTid", "textId", text="text"
        ):
            builder = self._processes.get(thread >> _THREAD_BITS)
            if builder is None or end == UNKNOWN:  # a mark has no end
                continue
            text = text or strings.get(text_id, "")
            name, *details = _TORCH_DETAILS.split(text, maxsplit=1)
            kind = operator_kind(name) if details or _OPERATOR.match(name) else SpanKind.ANNOTATION
            if kind == SpanKind.OPERATOR and not _OPERATOR.match(name):
                kind = SpanKind.ANNOTATION  # emit_nvtx() gives record_function ranges an op_id too
            sequence = int(found[1]) if details and (found := _SEQUENCE.search(text)) else UNKNOWN
            row = (*_times(start, end), builder.threads[thread], builder.names[name], kind, sequence, UNKNOWN)
            builder.spans.data += builder.spans.pack(*row)

    def _add_awaited_streams(self) -> None:
        for process, correlation, sync_type, device, stream in self._select(
            "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION",
            "globalPid",
            "correlationId",
            "syncType",
            "deviceId",
            "streamId",
        ):
            if sync_type == _STREAM_SYNCHRONIZE and (builder := self._processes.get(process >> _THREAD_BITS)):
                builder.awaited[correlation] = Awaited(
                    stream=(self._devices.get((process, stream), device), stream)
                )

    def _select(self, table: str, *numbers: str, text: str | None = None) -> Iterator[Any]:
        """Tables without rows are absent, and columns come and go between releases."""
        if table not in self._tables:
            return iter(())
        present = {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}
        columns = [
            f'IFNULL(CAST("{column}" AS INTEGER), {UNKNOWN})' if column in present else str(UNKNOWN)
            for column in numbers
        ]
        if text:
            columns.append(f"IFNULL(CAST(\"{text}\" AS TEXT), '')" if text in present else "''")
        return self._connection.execute(f"SELECT {', '.join(columns)} FROM {table}")


def _times(start_ns: int, end_ns: int) -> tuple[float, float]:
    return (float("nan") if UNKNOWN in (start_ns, end_ns) else start_ns / 1000), (end_ns - start_ns) / 1000


def _copy_name(kind: int, source: int, target: int) -> str:
    """As Kineto would name it."""
    route = " -> ".join(_MEMORY_KINDS.get(memory, "Unknown") for memory in (source, target))
    return f"Memcpy {_COPY_KINDS.get(kind, 'Unknown')} ({route})"


@contextmanager
def _unpacked(path: Path, max_bytes: int, progress: Progress | None) -> Iterator[Path]:
    """SQLite reads only from a plain file."""
    if not is_gzipped(path):
        yield path
        if progress:
            progress(path.stat().st_size)
        return
    with tempfile.TemporaryDirectory(prefix="syncbench-") as folder:
        database = Path(folder, "export.sqlite")
        try:
            with database.open("wb") as file:
                file.writelines(chunks(path, max_bytes, progress))
        except OSError as error:
            raise UsageError(f"{path}: cannot unpack it to a temporary file: {error.strerror}") from None
        yield database


def _require_whole(path: Path, database: Path) -> None:
    with database.open("rb") as file:
        header = file.read(100)
    page_size, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    if database.stat().st_size < max(100, page_size * pages):
        raise UsageError(f"{path}: it is truncated: the database ends early")

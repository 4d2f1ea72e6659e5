"""Small traces, built event by event."""

import json
import sqlite3
from contextlib import closing

from syncbench._traces.reader import read_run

MAIN, AUTOGRAD = 10, 11
DOWN_PAGEABLE = "Memcpy DtoH (Device -> Pageable)"
DOWN_PINNED = "Memcpy DtoH (Device -> Pinned)"
UP_PAGEABLE = "Memcpy HtoD (Pageable -> Device)"


def event(category, name, start, duration, *, pid=1, tid=MAIN, **args):
    fields = {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": duration}
    return {**fields, "args": args} if args else fields


def op(name, start, duration, **more):
    return event("cpu_op", name, start, duration, **more)


def annotation(name, start, duration, **more):
    return event("user_annotation", name, start, duration, **more)


def step(number, start, duration):
    return annotation(f"ProfilerStep#{number}", start, duration)


def frame(name, start, duration, **more):
    return event("python_function", name, start, duration, **more)


def call(name, start, duration, correlation=None, *, category="cuda_runtime", **more):
    return event(
        category, name, start, duration, **({"correlation": correlation} if correlation else {}), **more
    )


def work(name, start, duration, correlation, *, category="kernel", stream=7, **more):
    place = {"pid": 0, "tid": stream, "device": 0, "stream": stream}
    return event(category, name, start, duration, correlation=correlation, **place, **more)


def launch(start, duration, **more):
    """A call of 2 µs, and a kernel that starts 5 µs after it. The start is their correlation."""
    return [call("cudaLaunchKernel", start, 2, start, **more), work("gemm", start + 5, duration, start)]


def blocking_copy(start, name=DOWN_PINNED, *, wait=20, tid=MAIN):
    """A copy call of 3 µs, and the stream synchronize behind it."""
    return [
        call("cudaMemcpyAsync", start, 3, start, tid=tid),
        call("cudaStreamSynchronize", start + 4, wait, start + 1, tid=tid),
        work(name, start + wait, 1, start, category="gpu_memcpy", bytes=4),
    ]


def item(start, wait=20):
    """`tensor.item()`, which blocks for 3 + `wait` µs and lasts 10 + `wait`."""
    operators = [op("aten::item", start, wait + 10), op("aten::_local_scalar_dense", start + 1, wait + 8)]
    return [*operators, *blocking_copy(start + 2, wait=wait)]


def training_loop(steps=3):
    """Steps of 100 µs, each with a kernel of 30 µs and an `item()`, then the profiler's closing sync."""
    events = [call("cudaDeviceSynchronize", 100 * steps + 101, 4)]
    for number in range(1, steps + 1):
        start = 100 * number
        events += [step(number, start, 100), frame("trâin.py(7): log", start + 9, 50)]
        events += [*launch(start + 1, 30), *item(start + 10, wait=24)]
    return events


def write(path, events, **metadata):
    path.write_text(json.dumps({**metadata, "traceEvents": events}, ensure_ascii=False), encoding="utf-8")
    return path


def read(folder, *events, **metadata):
    return read_run(write(folder / "trace.json", list(events), **metadata))


def write_export(path, **tables):
    """An Nsight Systems export. Each table is a list of rows, given as dictionaries."""
    with closing(sqlite3.connect(path)) as database, database:
        for table, rows in tables.items():
            columns = list(dict.fromkeys(column for row in rows for column in row))
            database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            values = [[row.get(column) for column in columns] for row in rows]
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
    return path


def export_tables(processes=(5,)):
    """In each process, a kernel of 30 µs and an `item()` that blocks for 23, with the same correlations."""
    names = [
        "cudaLaunchKernel_v7000",
        "cudaMemcpyAsync_v3020",
        "cudaStreamSynchronize_v3020",
        "gemm",
        "step 4",
    ]
    calls, kernels, copies, ranges = [], [], [], []
    for process in processes:
        thread = {"globalTid": process << 24 | 9}
        gpu = {"globalPid": process << 24, "deviceId": 0, "streamId": 7}
        for name, (start, end) in enumerate([(1_000, 3_000), (12_000, 15_000), (16_000, 36_000)]):
            calls.append({"start": start, "end": end, "nameId": name, "correlationId": name + 1, **thread})
        kernels.append({"start": 4_000, "end": 34_000, "correlationId": 1, "shortName": 3, **gpu})
        route = {"copyKind": 2, "srcKind": 2, "dstKind": 1}
        copies.append({"start": 34_000, "end": 35_000, "correlationId": 2, **route, **gpu})
        ranges += [
            {"start": 0, "end": 50_000, "textId": 4, **thread},
            {"start": 9_000, "end": 41_000, "text": "FSDP::log, op_id = 7", **thread},
            {
                "start": 10_000,
                "end": 40_000,
                "text": "aten::item, seq = 3, op_id = 8, sizes = [[]]",
                **thread,
            },
            {"start": 11_000, "end": None, "text": "a mark", **thread},
        ]
    return {
        "StringIds": [{"id": number, "value": name} for number, name in enumerate(names)],
        "CUPTI_ACTIVITY_KIND_RUNTIME": calls,
        "CUPTI_ACTIVITY_KIND_KERNEL": kernels,
        "CUPTI_ACTIVITY_KIND_MEMCPY": copies,
        "NVTX_EVENTS": ranges,
    }

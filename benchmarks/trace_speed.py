"""Time and peak memory of `syncbench trace --out`, beside HolisticTraceAnalysis or as a trace grows.

    python benchmarks/trace_speed.py --peer PYTHON     # PYTHON has HolisticTraceAnalysis 0.5.0
    python benchmarks/trace_speed.py --megabytes 320 1000 3000

Both repeat a real trace (see benchmarks/README.md), and need that much room in the temporary folder.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

TRACES = Path(os.environ.get("SYNCBENCH_DATA") or Path(__file__).resolve().parents[1] / "data") / "traces"
LEAST_SPEEDUP = 10
MOST_MEMORY_SHARE = 0.25

PEER_PROGRAM = """
import sys
from hta.trace_analysis import TraceAnalysis
TraceAnalysis(trace_dir=sys.argv[1]).get_idle_time_breakdown(ranks=[0], visualize=False)
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float

    def __str__(self) -> str:
        return f"{self.wall_s:6.1f} s wall {self.cpu_s:6.1f} s CPU {self.peak_mb:6.0f} MB"


def cost_of(*command: str | Path) -> Cost:
    """Of a whole process, its start included."""
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{command[0]} failed:\n{errors.read().decode(errors='replace')}")
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return Cost(wall_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * bytes_per_unit / 1e6)


def our_cost(trace: Path) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        return cost_of(sys.executable, "-m", "syncbench", "trace", trace, "--out", out)


def median(costs: Sequence[Cost]) -> Cost:
    return Cost(*(statistics.median(figures) for figures in zip(*costs, strict=True)))


@contextmanager
def enlarged(source: Path, megabytes: float) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "rank0.json")
        # In a process of its own, or each child would inherit this one's peak memory.
        command = [sys.executable, Path(__file__).with_name("repeat_trace.py"), source, trace, str(megabytes)]
        subprocess.run(list(map(str, command)), check=True)
        yield trace


def beside_peer(trace: Path, peer: Path, pairs: int) -> None:
    ours, theirs = [], []
    for _ in range(pairs):
        ours.append(our_cost(trace))
        theirs.append(cost_of(peer, "-c", PEER_PROGRAM, trace.parent))
    we, they = median(ours), median(theirs)
    print(f"{trace.stat().st_size / 1e6:.0f} MB, medians of {pairs} alternating runs")
    print(f"  syncbench trace        {we}\n  HolisticTraceAnalysis  {they}")
    speedups = f"{they.wall_s / we.wall_s:.1f} times as fast ({they.cpu_s / we.cpu_s:.1f} in CPU time)"
    print(f"  {speedups}; the target is at least {LEAST_SPEEDUP}")
    print(f"  {we.peak_mb / they.peak_mb:.2f} of its memory; the target is at most {MOST_MEMORY_SHARE}")


def alone(trace: Path) -> None:
    cost, gigabytes = our_cost(trace), trace.stat().st_size / 1e9
    per_gigabyte = f"{cost.cpu_s / gigabytes:5.1f} s CPU and {cost.peak_mb / gigabytes:4.0f} MB per GB"
    print(f"{gigabytes:5.2f} GB {cost}   {per_gigabyte}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", type=Path, metavar="PYTHON")
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[320])
    parser.add_argument("--trace", type=Path, default=TRACES / "a100_16rank_cudagraph_rank0.json.gz")
    arguments = parser.parse_args()
    if not arguments.trace.is_file():
        parser.error(f"{arguments.trace} is absent: benchmarks/README.md says where to get it")
    for megabytes in arguments.megabytes:
        with enlarged(arguments.trace, megabytes) as trace:
            if arguments.peer:
                beside_peer(trace, arguments.peer, arguments.pairs)
            else:
                alone(trace)


if __name__ == "__main__":
    main()

"""How closely the queue model replays real traces, beside a model with no GPU at all.

    python benchmarks/replay_accuracy.py TRACE ...

Prints a Markdown table, and exits 1 if the replay of any trace misses a bound.
"""

import argparse
import sys
from dataclasses import dataclass
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._model.activity import Activity
from syncbench._model.recorded import RecordedProgram
from syncbench._model.replay import replay
from syncbench._traces.reader import read_activities


@dataclass(frozen=True)
class Accuracy:
    wall_us: float
    wall_error_us: float
    blocked_us: float
    sync_errors_us: float
    """The sum of each sync's absolute error, so that two errors cannot cancel."""

    @property
    def is_within_bounds(self) -> bool:
        wall_fits = abs(self.wall_error_us) <= max(0.03 * self.wall_us, 50)
        return wall_fits and (self.blocked_us <= 1000 or self.sync_errors_us <= 0.1 * self.blocked_us)

    def wall_error(self) -> str:
        return f"{self.wall_error_us:+,.0f} µs ({self.wall_error_us / self.wall_us:+.1%})"

    def sync_errors(self) -> str:
        if not self.blocked_us:
            return "no syncs"
        return f"{self.sync_errors_us:,.0f} µs ({self.sync_errors_us / self.blocked_us:.1%})"


def accuracy(trace: Activity, *, with_gpu: bool = True) -> Accuracy:
    program = RecordedProgram(trace)
    if not with_gpu:
        for call in program.calls:
            call.work = None
    times = replay(program)
    errors_us = (
        sum(times.blocked_us[program.indexes[call]] for call in point.calls) - point.blocked_us
        for point in trace.syncs
    )
    wall_us = trace.end_us - trace.start_us
    return Accuracy(
        wall_us=wall_us,
        wall_error_us=times.finish_us() - wall_us,
        blocked_us=sum(point.blocked_us for point in trace.syncs),
        sync_errors_us=sum(map(abs, errors_us)),
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("traces", nargs="+", type=Path)
    paths = parser.parse_args().traces
    print("| trace | wall, ms | error | with no GPU | blocked, ms | errors | with no GPU |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    misses = []
    for path in paths:
        try:
            ranks = read_activities(path)
        except UsageError as error:
            parser.error(str(error))
        for rank, trace in enumerate(ranks):
            if not any(work.kind == "kernel" for work in trace.work):
                continue
            name = path.name.partition(".")[0] + (f", rank {rank}" if len(ranks) > 1 else "")
            model, no_gpu = accuracy(trace), accuracy(trace, with_gpu=False)
            print(
                f"| {name} | {model.wall_us / 1000:,.1f} | {model.wall_error()} | {no_gpu.wall_error()} "
                f"| {model.blocked_us / 1000:,.2f} | {model.sync_errors()} | {no_gpu.sync_errors()} |"
            )
            if not model.is_within_bounds:
                misses.append(name)
    print(f"\nOutside the bounds: {', '.join(misses) or 'none'}")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())

"""How long `syncbench run` takes with all the built-in cases, beside `import torch`.

    python benchmarks/run_time.py

The commands take turns. CPU time is shown too, since a busy machine disturbs it less than the clock.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

TARGET = 10
ROUNDS = 5


class Seconds(NamedTuple):
    wall: float
    cpu: float


def timed(*arguments: str) -> Seconds:
    began, used = time.perf_counter(), os.times()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    now = os.times()
    cpu = now.children_user + now.children_system - used.children_user - used.children_system
    return Seconds(time.perf_counter() - began, cpu)


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        run = ("-m", "syncbench", "run", "--backend", "sim")
        timed(*run, "--out", folder)  # fills the caches of bytecode and fonts
        rounds = [
            (timed("-c", "import torch"), timed(*run), timed(*run, "--out", folder)) for _ in range(ROUNDS)
        ]
    print(f"import torch: {statistics.median(each[0].wall for each in rounds):.2f} s")
    missed = False
    for column, name in enumerate(("syncbench run", "syncbench run --out"), 1):
        wall = statistics.median(each[column].wall / each[0].wall for each in rounds)
        cpu = statistics.median(each[column].cpu / each[0].cpu for each in rounds)
        print(f"{name} / import torch: {wall:.1f} by the clock, {cpu:.1f} in CPU time (target {TARGET})")
        missed |= wall > TARGET
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())

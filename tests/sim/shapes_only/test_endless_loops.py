"""Which loops are ended under --shapes-only. `read()` stands for a read of an invented value."""

import runpy
import sys

import pytest

from syncbench._sim.shapes_only.endless_loops import MOST_READS, MOST_READS_IN_DOUBT, EndlessLoop, LoopWatch
from syncbench._source.sites import Locator


def reads_until_the_end(source, folder):
    locator = Locator(folder)
    watch, reads = LoopWatch(locator), []

    def read():
        reads.append(1)
        watch.read_invented(locator.raw_stack(sys._getframe(1)))
        return 1.0

    (folder / "solve.py").write_text(source)
    try:
        runpy.run_path(str(folder / "solve.py"), {"read": read})
    except EndlessLoop as error:
        return len(reads), str(error)
    return len(reads), None


@pytest.mark.parametrize(
    "source",
    [
        "pass\nwhile read() > 0:\n    pass",
        "error = 1\nwhile error > 0:\n    error = read()",
        "n = 0\nwhile True:\n    n += 1\n    loss = read()\n    if loss < 0:\n        break",
        "done = False\nwhile not done:\n    if read() < 0:\n        done = True",
        "import itertools\nfor n in itertools.count():\n    if read() < 0:\n        break",
        "def converged(): return read() < 0\nwhile not converged():\n    pass",
        "pass\nwhile True:\n    try:\n        if read() < 0: break\n    except Exception: pass",
    ],
)
def test_a_loop_that_waits_for_the_value_is_ended(source, tmp_path):
    reads, message = reads_until_the_end(source, tmp_path)
    assert reads == MOST_READS
    assert message.startswith("the loop at solve.py:2 waits for a value that --shapes-only made up")


@pytest.mark.parametrize(
    "source",
    [
        "for n in range(6000):\n    if read() < 0:\n        break",
        "n = 0\nwhile n < 6000:\n    loss = read()\n    n += 1",
        "n = 0\nwhile read() > 0 and n < 5999:\n    n += 1",
        "n = 0\nwhile True:\n    loss = read()\n    n += 1\n    if loss < 0 or n == 6000:\n        break",
    ],
)
def test_a_loop_with_another_way_out_runs_to_its_end(source, tmp_path):
    assert reads_until_the_end(source, tmp_path) == (6000, None)


def test_a_loop_that_the_source_does_not_explain_is_ended_late(tmp_path):
    source = "class Solver:\n    done = False\n    def step(s): s.done = read() < 0\ns = Solver()\n"
    reads, message = reads_until_the_end(source + "while not s.done:\n    s.step()", tmp_path)
    assert reads == MOST_READS_IN_DOUBT
    assert "solve.py:5 seems to wait" in message

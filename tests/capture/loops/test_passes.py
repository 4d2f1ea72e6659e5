"""Passes as they are counted, against the number that each loop counts itself. This needs no torch."""

import random
import runpy
import sys
from collections import Counter
from unittest import mock

import pytest

from syncbench._capture.loops.passes import PassTracker
from syncbench._capture.loops.positions import LoopDiscovered, LoopLeft, Position
from syncbench._capture.loops.step_line import StepAt, checked
from syncbench._errors import UsageError
from syncbench._source.sites import Locator

# Each holds its body `{body}`, and calls `event` with its name in each of its `{n}` passes.
FORMS = [
    "for _ in range({n}):\n    event('{name}')\n{body}",
    "for _ in range(\n    {n}\n):\n    # a comment\n    event('{name}')\n{body}\nelse:\n    pass",
    "for {name} in range({n} + 9):\n    event('{name}')\n{body}\n    if {name} == {n} - 1: break",
    "{name} = 0\nwhile {name} < {n}:\n    {name} += 1; event('{name}')\n{body}\n"
    "    if {name} % 2: continue\n    pass",
    "{name} = 0\nwhile True:\n    {name} += 1; event('{name}')\n{body}\n    if {name} == {n}:\n        break",
    "for _ in range({n}):\n    event('{name}')\n{body}\n"
    "    try:\n        1 / 0\n    except ZeroDivisionError:\n        continue",
    "def f{name}():\n  for i in range(99):\n    event('{name}')\n{body}\n"
    "    if i == {n} - 1: return\nf{name}()",
    "def g{name}():\n  for _ in range({n}):\n    event('{name}')\n{body}\n    yield\nlist(g{name}())",
    "for _ in range({n}): event('{name}')",
    "[event('{name}') for _ in range({n})]",
    "{{\n    i: event(\n        '{name}'\n    )\n    for i in range({n})\n}}",
    "any(event('{name}') for _ in range({n}))",
]


def run(source, folder, step_at=None):
    """The journal's entries, each event's name and position, and the number of marked steps."""
    entries, events, marks = [], [], []
    tracker = PassTracker(Locator(folder), entries.append, mock.Mock(), step_at, lambda: marks.append(1))

    def event(name):
        tracker.reached("sync")
        events.append((name, next(entry for entry in reversed(entries) if isinstance(entry, Position))))

    (folder / "program.py").write_text(source)
    with tracker.lines.installed():
        runpy.run_path(str(folder / "program.py"), {"event": event})
    tracker.finish()
    return entries, events, len(marks)


def random_loops(chance, names, depth):
    blocks = []
    for _ in range(chance.randint(1, 2)):
        body = random_loops(chance, names, depth - 1) if depth and chance.random() < 0.7 else "pass"
        body = "\n".join(f"    {line}" for line in body.splitlines())
        blocks.append(
            chance.choice(FORMS).format(n=chance.randint(1, 4), name=f"loop{next(names)}", body=body)
        )
    return "\n".join(blocks)


@pytest.mark.parametrize("seed", range(40))
def test_each_event_is_in_a_pass_of_its_own_and_no_pass_is_made_up(seed, tmp_path):
    entries, events, _ = run(random_loops(random.Random(seed), iter(range(999)), depth=2), tmp_path)
    innermost = [(name, position.passes[-1]) for name, position in events]
    assert len(set(innermost)) == len(events)
    lengths = {entry.visit: entry.passes for entry in entries if isinstance(entry, LoopLeft)}
    assert lengths == Counter(visit for _, (_, visit, _) in innermost)
    assert len({name for name, _ in events}) == sum(isinstance(entry, LoopDiscovered) for entry in entries)


@pytest.mark.parametrize(
    ("source", "passes"),
    [
        ("for i in range(50):\n    if i == 20:\n        event('')", 50),
        (
            "import time\ni = 0\nwhile i < 50:\n    i += 1\n    time.sleep(0)\n    if i % 10 == 0: event('')",
            5,
        ),
    ],
    ids=["an ordinary loop", "a polling loop"],
)
def test_passes_without_an_event_count_unless_the_loop_polls(source, passes, tmp_path):
    entries, _, _ = run(source, tmp_path)
    assert [entry.passes for entry in entries if isinstance(entry, LoopLeft)] == [passes]


def test_a_debugger_keeps_its_place(tmp_path):
    def debugger(frame, event, argument):
        return None

    previous = sys.gettrace()
    sys.settrace(debugger)
    try:
        _, [(_, position)], _ = run("for _ in range(1):\n    event('')", tmp_path)
        assert (position.passes, sys.gettrace()) == ((), debugger)
    finally:
        sys.settrace(previous)


STEPS = """\
import contextlib
def log(*values):
    return [value for value in values]
for i in range(5):
    with contextlib.nullcontext():
        log(
            i,
            log(i),
        )
for i in range(3): pass
"""


@pytest.mark.parametrize(("line", "steps"), [(3, 10), (4, 5), (5, 5), (6, 5), (8, 5), (10, 3)])
def test_step_at_counts_a_statement_once_and_a_loop_by_its_passes(line, steps, tmp_path):
    assert run(STEPS, tmp_path, StepAt(f"program.py:{line}"))[2] == steps


def test_step_at_names_whole_parts_of_a_path(tmp_path):
    assert run(STEPS, tmp_path, StepAt("gram.py:3"))[2] == 0


def test_step_at_is_checked_before_anything_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.py").write_text("# a comment\nx = 1\n")
    assert checked(f"{tmp_path}/a.py:2") == checked("./a.py:2") == "a.py:2"
    assert checked("transformers/trainer.py:9") == "transformers/trainer.py:9"
    causes = {
        "a.py": "a file and a line",
        "a.py:0": "a file and a line",
        "a.py:1": "no statement",
        "/b.py:1": "no such",
    }
    for text, cause in causes.items():
        with pytest.raises(UsageError, match=cause):
            checked(text)

"""The simulator's counts against those of torch's CUDA build on the stub runtime."""

import json
import os
from pathlib import Path

import pytest

import syncbench
from syncbench._selfcheck import probes
from syncbench._selfcheck.counting import outcome_of
from tests.sim.rules import random_programs
from tests.support import python

pytestmark = [pytest.mark.nullcuda, pytest.mark.filterwarnings("ignore")]
PROGRAMS = int(os.environ.get("SYNCBENCH_RANDOM_PROGRAMS", "150"))


def on_stub(*arguments):
    finished = python(Path(__file__).with_name("on_stub.py"), *arguments, nullcuda=True)
    assert finished.returncode == 0, finished.stderr[-2000:]
    return json.loads(finished.stdout)


def agrees(predicted, readings):
    """The stub reads computed scalars as 0, then as 1. A path that raises counts only if both do."""
    return predicted in ([reading for reading in readings if isinstance(reading, int)] or readings)


def test_statements():
    seen = on_stub("statements")
    with syncbench.backend("sim"):
        predicted = {probe.label: outcome_of(probe) for probe in probes.statements()}
        predicted |= {
            line: outcome_of(probes.statement_probe("", line, seen["given"])) for line in seen["unwarned"]
        }
    readings = seen["shipped"] | seen["unwarned"]
    assert len(readings) > 800
    assert not {
        label: {"sim": predicted[label], "stub": both}
        for label, both in readings.items()
        if not agrees(predicted[label], both)
    }


def count(step):
    with syncbench.watch() as recording:
        step()
    return len(recording.syncs)


def test_random_programs():
    outcomes, differences = [], []
    with syncbench.backend("sim"):
        for seed, seen in enumerate(on_stub("programs", PROGRAMS)):
            predicted = random_programs.run(seed, count)
            outcomes += [outcome for _, outcome, _ in seen]
            differing = [
                (seed, ours, theirs) for ours, theirs in zip(predicted, seen, strict=True) if ours != theirs
            ]
            differences += differing[:1]
    assert not differences, "\n".join(
        f"seed {seed}\n   sim {ours}\n  stub {theirs}" for seed, ours, theirs in differences
    )
    assert {0, 1, 2, "raises"} <= set(outcomes)

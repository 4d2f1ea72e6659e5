"""A fault in a hook stays out of the program, and keeps the run from passing."""

import contextlib
import json
import os
import signal
import sys
import textwrap

import pytest
import torch

import syncbench
from syncbench._capture import backends
from syncbench._capture.journal import Journal
from syncbench._capture.tensors.summaries import FOLDER_VARIABLE
from syncbench._events import Note
from syncbench._hooks import faults
from syncbench._options import RunOptions
from syncbench._profile.program import profile
from syncbench._record.fold import Fold
from syncbench._record.merge import merge_processes
from syncbench._runner.failures import Attempt
from syncbench._session.session import Session
from tests.support import break_function


def test_a_guard_reports_the_error_its_place_and_where_to_report_it(hook_faults):
    assert faults.guarded(lambda: {}["key"])() is None
    assert faults.guarded(abs)(-1) == 1
    text = hook_faults.pop()
    assert "(KeyError: 'key')" in text
    assert "at _hooks/faults.py:" in text
    assert "`syncbench doctor`" in text


def named_handler(number, frame):
    raise TimeoutError


def starred_handler(*_):
    raise TimeoutError


@pytest.mark.parametrize("handler", [named_handler, starred_handler])
def test_what_the_programs_signal_handler_raises_inside_a_hook_is_the_programs(handler):
    def hook():
        signal.raise_signal(signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(TimeoutError):
            faults.guarded(hook)()
    finally:
        signal.signal(signal.SIGUSR1, previous)


@pytest.mark.parametrize("call", ["lseek", "write", "close"])
@pytest.mark.parametrize("raises", [True, False])
def test_a_signal_handler_that_interrupts_the_journal_costs_it_no_line(call, raises, tmp_path, monkeypatch):
    journal, original = Journal(tmp_path), getattr(os, call)

    def handler(number, frame):
        journal.write(Note(text="handler"))

    def interrupted(*args):
        monkeypatch.undo()
        result = original(*args)
        signal.raise_signal(signal.SIGUSR1)
        return result

    previous = signal.signal(signal.SIGUSR1, named_handler if raises else handler)
    try:
        with pytest.raises(TimeoutError) if raises else contextlib.nullcontext():
            monkeypatch.setattr(os, call, interrupted)
            journal.write(Note(text="first"))
    finally:
        signal.signal(signal.SIGUSR1, previous)
    journal.write(Note(text="last"))
    [file] = tmp_path.iterdir()
    texts = [json.loads(line)[1]["text"] for line in file.read_text().splitlines()]
    assert texts == ["first", *["handler"] * (not raises), "last"]


@pytest.mark.parametrize(
    ("function", "syncs"),
    [
        ("_source.sites:Locator._place_of", 2),
        ("_sim.operators.costs:kernels_of", 2),
        ("_sim.rules.forms:Call.__getitem__", None),
    ],
)
def test_the_simulator_goes_on_to_the_right_value(function, syncs, monkeypatch, hook_faults):
    with syncbench.backend("sim"), syncbench.watch() as recording:
        from syncbench._sim.device.gpu import gpu

        x = torch.arange(4.0, device="cuda")
        gpu.session.wants_launches = True
        break_function(monkeypatch, function)
        assert x[x > 1].sum().item() == 5
    assert syncs in (None, len(recording.syncs))
    assert "ZeroDivisionError" in hook_faults[0]
    hook_faults.clear()


def test_no_sync_still_raises_at_a_sync_that_cannot_be_located(monkeypatch, hook_faults):
    break_function(monkeypatch, "_source.sites:Locator._place_of")
    with syncbench.backend("sim"), syncbench.no_sync(), pytest.raises(RuntimeError, match="no_sync"):
        torch.ones(1, device="cuda").item()
    hook_faults.clear()


def test_a_case_with_a_fault_has_failed(hook_faults):
    with Attempt("case", "variant") as attempt:
        faults.guarded(divmod)(1, 0)
    assert attempt.failure == hook_faults.pop()


def test_a_test_with_a_fault_runs_to_its_end_and_fails(pytester, monkeypatch, hook_faults):
    break_function(monkeypatch, "_source.sites:Locator._place_of")
    pytester.makepyfile("""
        import pytest, torch

        @pytest.mark.max_syncs(9)
        def test_it():
            print("read", torch.ones(1, device="cuda").item())
    """)
    result = pytester.runpytest_inprocess("--syncbench-backend=sim")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["syncbench's own code failed*", "read 1.0"])
    hook_faults.clear()


def test_a_test_fails_on_a_backend_with_a_blind_spot(pytester):
    pytester.makepyfile("""
        import pytest, torch

        @pytest.mark.max_syncs(0)
        def test_it():
            torch.ones(1, device="cuda")
    """)
    with backends.running("sim") as backend:
        backend.session.limit("Steps are not timed.", undercounts=False)
        pytester.runpytest_inprocess().assert_outcomes(passed=1)
        backend.session.limit("Waits for an event are not counted.")
        result = pytester.runpytest_inprocess()
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Its syncs cannot be counted in full. Waits for an event*"])


def test_a_blind_spot_in_one_process_marks_the_whole_run():
    runs = []
    for undercounts in (False, True):
        session, fold = Session(), Fold()
        with session.listening(fold.add):
            session.limit("Something is lost.", undercounts=undercounts)
        runs.append(fold.run(name="train", variant="", source="cuda"))
    assert [run.undercounts for run in (*runs, merge_processes(runs))] == [False, True, True]


FAMILIES = {
    "launches": "_sim.operators.costs:kernels_of",  # first, since only the early steps have theirs described
    "locating": "_source.sites:Locator.resolve",
    "journal": "_capture.journal:Journal.write",
    "module calls": "_capture.journal:Forward",
    "backward": "_capture.journal:Backward",
    "optimizers": "_capture.journal:OptimizerStep",
    "line events": "_capture.loops.passes:_Frame.end_pass",
    "threads": "_capture.loops.passes:WorkSubmitted",
    "child processes": "_capture.children:_search_path",
    "tensors": "_capture.tensors.recorder:_is_capturing",
}
PROGRAM = """
    import pathlib, pytest, queue, subprocess, torch
    from syncbench._hooks import faults
    from tests.support import break_function

    def train():
        torch.manual_seed(0)
        model = torch.nn.Linear(2, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            loss = model(torch.ones(2, device="cuda")).sum()
            loss.backward()
            optimizer.step()
            last = loss.item()
            queue.Queue().put(last)
        return last, subprocess.check_output(["echo", "child"])

    results = []
    for family, function in {families}.items():
        seen = []
        with pytest.MonkeyPatch.context() as monkeypatch, faults.listening(seen.append):
            break_function(monkeypatch, function)
            results.append((family, train(), bool(seen)))
    pathlib.Path({out!r}).write_text(repr((train(), results)))
"""


@pytest.mark.one_release
def test_a_program_finishes_with_its_own_result_whichever_family_of_hooks_fails(tmp_path, pytestconfig):
    script, out = tmp_path / "train.py", tmp_path / "results"
    script.write_text(textwrap.dedent(PROGRAM).format(families=FAMILIES, out=str(out)))
    environment = {"PYTHONPATH": str(pytestconfig.rootpath), FOLDER_VARIABLE: str(tmp_path)}
    run = profile([sys.executable, str(script)], RunOptions(backend="sim"), env=environment)
    own, results = eval(out.read_text())
    assert results == [(family, own, True) for family in FAMILIES]
    assert run.partial
    assert run.failure.startswith("syncbench's own code failed at _sim/operators/costs.py")
    assert faults.WHERE_TO_REPORT in run.failure

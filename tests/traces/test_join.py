"""Joining the profiler's waits to the sites that the cuda backend counted."""

import pytest

from syncbench._cuda import marks
from syncbench._events import Location, StepEnd, Sync, Wait
from syncbench._record.fold import Fold
from syncbench._traces.join import add_measurements
from tests.traces.built import (
    AUTOGRAD,
    DOWN_PAGEABLE,
    annotation,
    blocking_copy,
    call,
    item,
    launch,
    op,
    work,
    write,
)

SYNCS = [
    Sync("unknown", None, Location("case.py", line, "step"), in_backward=line > 2) for line in (1, 2, 3, 4)
]


def mark(line, time, scope="stream", **more):
    return annotation(marks.wait(scope, line - 1, f"case.py:{line}"), time, 0.1, **more)


def joined(folder, *events, steps=2):
    """Each site synced once in each of the run's steps. The trace has a warm-up, and two steps of 100 µs."""
    fold = Fold(warmed_up=True)
    for _ in range(steps):
        for sync in SYNCS:
            fold.add(Wait(sync=sync))
        fold.add(StepEnd(basis="marked"))
    run = fold.run(name="case", variant="before", source="cuda")
    ends = [annotation(marks.step_end(number), 100 * number + 100, 0.1) for number in range(3)]
    add_measurements(run, write(folder / "trace.json", [*ends, *events]), SYNCS)
    return run, {site.line: site.blocked_us for site in run.sites if site.blocked_us is not None}


def test_each_mark_takes_the_wait_before_it_and_the_warm_up_is_left_out(tmp_path):
    warm_up, tail = [*item(10), mark(1, 45)], [*item(310), mark(1, 345)]
    first = [*launch(101, 9), *item(110, 10), mark(1, 135), *item(150, 20), mark(2, 185)]
    second = [*item(210, 1), mark(2, 225), *item(250, 2), mark(1, 265)]
    run, blocked = joined(tmp_path, *warm_up, *first, *second, *tail)
    assert blocked == {1: 13 + 5, 2: 23 + 4}
    assert [wait.label for wait in run.timeline.waits] == ["case.py:1", "case.py:2", "case.py:2", "case.py:1"]
    assert not run.notes


def test_blocked_times_are_scaled_to_the_run(tmp_path):
    assert joined(tmp_path, *item(110, 7), mark(1, 135), *item(210, 17), mark(1, 245), steps=50)[1] == {
        1: 750
    }


def test_a_wait_that_only_one_side_saw_disturbs_no_other(tmp_path):
    in_a_library = [op("aten::mode", 104, 30), call("cudaStreamSynchronize", 105, 20)]
    never_traced = mark(2, 170)
    run, blocked = joined(tmp_path, *in_a_library, *item(140, 5), mark(1, 160), never_traced)
    assert blocked == {1: 16}
    assert "1 wait that no site accounts for (in aten::mode), blocking for 10" in run.notes[0]


def test_a_librarys_wait_in_each_step_is_a_stall(tmp_path):
    events = [
        (op("aten::mode", start, 30), call("cudaStreamSynchronize", start + 1, 20)) for start in (104, 204)
    ]
    (stall,) = joined(tmp_path, *events[0], *events[1])[0].stalls
    assert (stall.label, stall.per_step) == ("synchronize in aten::mode", 1)
    assert not joined(tmp_path, *events[0])[0].stalls


def test_an_operators_waits_are_all_heard_of_when_it_returns(tmp_path):
    assert joined(tmp_path, *item(110, 1), *item(130, 3), mark(1, 150), mark(1, 151))[1] == {1: 10}


def test_waits_in_backward_are_heard_of_on_the_programs_thread_and_a_hooks_on_its_own(tmp_path):
    node = op("autograd::engine::evaluate_function: ProdBackward0", 105, 60, tid=AUTOGRAD)
    formula, hook = blocking_copy(110, wait=10, tid=AUTOGRAD), blocking_copy(140, wait=2, tid=AUTOGRAD)
    _, blocked = joined(tmp_path, node, *formula, *hook, mark(3, 150, tid=AUTOGRAD), mark(4, 170))
    assert blocked == {3: 10, 4: 26}


def test_another_threads_wait_is_not_taken(tmp_path):
    assert joined(tmp_path, *item(110, 1), *blocking_copy(125, tid=99), mark(1, 130))[1] == {1: 8}


def test_a_download_is_heard_of_before_the_sync_behind_it(tmp_path):
    copy = [call("cudaMemcpyAsync", 110, 30, 1), work(DOWN_PAGEABLE, 139, 1, 1, category="gpu_memcpy")]
    assert joined(tmp_path, *copy, mark(1, 142), call("cudaStreamSynchronize", 145, 1, 2))[1] == {1: 62}


def test_a_steps_last_device_sync_is_not_taken_for_the_profilers(tmp_path):
    events = [(call("cudaDeviceSynchronize", start, 6), mark(1, start + 9, "device")) for start in (110, 210)]
    assert joined(tmp_path, *events[0], *events[1])[1] == {1: 12}


def test_the_saving_is_that_of_a_long_run_and_not_of_two_steps(tmp_path):
    """The host works for 30 µs and then waits for a kernel of 60, with which that work could overlap."""
    events = [op("aten::empty", 0, 1)]
    for start in (0, 100, 200):
        events += [*launch(start + 30, 60), *item(start + 33, wait=57), mark(1, start + 99.5)]
    run, _ = joined(tmp_path, *events)
    assert run.saving.per_step_us == pytest.approx(100 - 60, abs=6)  # the two alone would show half


def test_a_trace_without_gpu_calls_gives_a_note_and_no_zeros(tmp_path):
    run, blocked = joined(tmp_path, op("aten::item", 110, 5), mark(1, 120))
    assert (blocked, run.timeline) == ({}, None)
    assert "CUPTI may be missing" in run.notes[0]

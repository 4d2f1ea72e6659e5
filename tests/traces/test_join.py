"""Joining the profiler's waits to the sites that the cuda backend counted."""

from syncbench._events import Location, StepEnd, Sync, Wait
from syncbench._record.fold import Fold
from syncbench._traces.join import add_measurements
from tests.traces.built import annotation, call, item, launch, op, write

FIRST, SECOND = (Sync("unknown", None, Location("case.py", line, "step")) for line in (1, 2))


def joined(folder, counted_steps, events):
    fold = Fold(warmed_up=True)
    for syncs in counted_steps:
        for sync in syncs:
            fold.add(Wait(sync=sync))
        fold.add(StepEnd(basis="marked"))
    run = fold.run(name="case", variant="before", source="cuda")
    steps = [annotation(f"step {number}", 100 * number, 99) for number in (1, 2)]
    add_measurements(run, write(folder / "trace.json", [*steps, *events]), counted_steps)
    return run, {site.line: site.blocked_us for site in run.sites}


def test_waits_join_by_their_order_within_a_step(tmp_path):
    inside = [*launch(101, 9), *item(110, 10), *item(150, 20), *item(210, 1), *item(250, 2)]
    run, blocked = joined(tmp_path, [[FIRST, SECOND], [SECOND, FIRST]], [*item(10), *inside, *item(310)])
    assert blocked == {1: 13 + 5, 2: 23 + 4}
    assert [wait.label for wait in run.timeline.waits] == ["case.py:1", "case.py:2", "case.py:2", "case.py:1"]


def test_where_counts_differ_the_blocked_time_is_left_out(tmp_path):
    run, blocked = joined(
        tmp_path, [[FIRST, SECOND], [SECOND]], [*item(110), *item(150), *item(210), *item(250)]
    )
    assert blocked == {1: 23, 2: None}
    assert "In 1 of 2 steps" in run.notes[0]
    assert run.timeline
    assert run.saving is None


def test_a_missing_step_leaves_every_blocked_time_out(tmp_path):
    _, blocked = joined(tmp_path, [[FIRST]] * 3, [*item(110), *item(210)])
    assert blocked == {1: None}


def test_a_steps_last_device_sync_is_not_taken_for_the_profilers(tmp_path):
    syncs = [call("cudaDeviceSynchronize", start, 6) for start in (110, 210)]
    assert joined(tmp_path, [[FIRST]] * 2, syncs)[1] == {1: 12}


def test_a_trace_without_gpu_calls_gives_a_note_and_no_zeros(tmp_path):
    run, blocked = joined(tmp_path, [[FIRST]] * 2, [op("aten::item", 110, 5)])
    assert (blocked, run.timeline) == ({1: None}, None)
    assert "saw no calls to the GPU" in run.notes[0]

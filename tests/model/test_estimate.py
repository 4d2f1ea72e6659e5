"""Modelled times for the simulator's events, on a GPU whose figures make the sums easy."""

import dataclasses

import pytest

from syncbench._errors import UsageError
from syncbench._events import (
    EventRecord,
    Launch,
    Location,
    Stall,
    StepBegin,
    StepEnd,
    StreamWait,
    Sync,
    Wait,
)
from syncbench._model.estimate import add_estimates, add_sweep
from syncbench._model.gpus import gpu_profile
from syncbench._model.program import Latencies
from syncbench._record.fold import Fold

# Each operator takes the host 10 µs, and nothing else has any overhead.
PLAIN = dataclasses.replace(
    gpu_profile(),
    name="plain",
    operator_us=10,
    launch_us=2,
    shortest_copy_us=0,
    latencies=Latencies(start_us=0, between_kernels_us=0, sync_us=0),
)
END = StepEnd(basis="marked")


def kernel(us, **where):
    return Launch(name="kernel", device_us=us, **where)


def wait(line, kind="explicit", **how):
    return Wait(sync=Sync(kind, None, Location("train.py", line, "step")), **how)


def case_step(*call, queued_us=1000):
    return [kernel(queued_us), StepBegin(basis="marked"), *call, END]


def modelled(window, whole=None, gpu=PLAIN, step_ms=None):
    fold = Fold(warmed_up=True)
    for event in whole or window:
        fold.add(event)
    run = fold.run(name="test", variant="before", source="sim")
    add_estimates(run, window, gpu, step_ms)
    return run


HOST_WORK = [kernel(0)] * 30


def test_a_sync_puts_the_queued_work_into_the_call():
    run = modelled(case_step(wait(1), *HOST_WORK) * 4)
    assert (run.times.call_us, run.times.step_us) == (1300, 1310)
    assert (run.times.wall_us, run.times.gpu_busy_us, run.times.gpu_idle_us) == (4 * 1310, 4 * 1000, 4 * 310)
    assert run.sites[0].blocked_us == 4 * 1000
    assert run.sites[0].saving.per_step_us == run.saving.per_step_us == 310
    assert run.environment.gpu == "plain"


def test_without_a_sync_the_call_is_short_and_the_step_is_not():
    run = modelled(case_step(*HOST_WORK) * 4)
    assert (run.times.call_us, run.times.step_us, run.times.gpu_idle_us) == (300, 1000, 0)
    assert run.saving is None


def test_a_wait_moves_to_the_next_line():
    run = modelled(case_step(wait(1), kernel(0), wait(2), *HOST_WORK) * 2)
    first, second = sorted(run.sites, key=lambda site: site.line)
    assert (first.saving.per_step_us, first.saving.moves_to) == (10, "train.py:2")
    assert (second.saving.per_step_us, run.saving.per_step_us) == (0, 320)


def test_the_sweep_shows_a_call_that_follows_the_queued_work_until_the_sync_is_gone():
    before, after = case_step(wait(1), *HOST_WORK) * 50, case_step(*HOST_WORK) * 50
    runs = [modelled(before), modelled(after)]
    for run, events in zip(runs, (before, after), strict=True):
        add_sweep(run, events, PLAIN)
    assert (runs[0].sweep[0].queued_us, runs[0].sweep[-1].queued_us) == (0, 330_000)
    for slow, fast in zip(runs[0].sweep, runs[1].sweep, strict=True):
        assert (slow.call_us, slow.step_us) == (slow.queued_us + 300, slow.queued_us + 310)
        assert (fast.call_us, fast.step_us) == (300, max(fast.queued_us, 310))


def test_the_timeline_shows_the_stall_and_the_idle_gap():
    timeline = modelled(case_step(wait(1), *HOST_WORK) * 10).timeline
    assert [(span.start_us, span.end_us, span.label) for span in timeline.waits] == [
        (start, start + 1000, "train.py:1") for start in (10, 1320, 2630)
    ]
    assert [(span.start_us, span.end_us) for span in timeline.device if span.end_us > span.start_us] == [
        (start, start + 1000) for start in (10, 1320, 2630)
    ]
    assert [span.end_us for span in timeline.steps] == [1310, 2620, 3930]
    assert timeline.host_end_us == 3930


@pytest.mark.parametrize(
    ("events", "blocked_us"),
    [
        ([wait(1, stream=1)], 0),
        ([wait(1, stream=1, scope="device")], 1000),
        ([EventRecord(event=5), kernel(700), wait(1, scope="event", event=5)], 990),
        ([wait(1, scope="event", event=6)], 0),
        ([EventRecord(event=5), StreamWait(event=5, stream=1), wait(1, stream=1)], 1000),
        (
            [EventRecord(event=5), StreamWait(event=5, stream=1), kernel(50, stream=1), wait(1, stream=1)],
            1040,
        ),
    ],
)
def test_a_sync_waits_for_its_own_scope(events, blocked_us):
    assert modelled([kernel(1000), *events]).sites[0].blocked_us == blocked_us


def test_another_thread_s_sync_does_not_hold_the_loop():
    run = modelled([kernel(200), wait(1, thread=9), *HOST_WORK, END] * 2)
    assert run.times.step_us == 310
    assert run.sites[0].blocked_us == 2 * 200


def test_a_program_s_figures_are_scaled_from_the_window_and_absent_where_it_saw_nothing():
    step = [kernel(1000), wait(1), *HOST_WORK, END]
    run = modelled([*step, *step, kernel(99_999)], whole=step * 100 + [wait(2)])
    seen, unseen = sorted(run.sites, key=lambda site: site.line)
    assert (seen.blocked_us, seen.saving.per_step_us) == (100 * 1000, 310)
    assert (unseen.blocked_us, unseen.saving, run.times.call_us) == (None, None, None)
    assert any("2 of the 100 steps" in note for note in run.notes)


def test_a_periodic_site_s_gain_is_spread_over_all_steps():
    plain, logging = [kernel(1000), wait(1), END], [kernel(1000), wait(2), *HOST_WORK, wait(1), END]
    run = modelled(plain + logging, whole=(plain * 9 + logging) * 5)
    [periodic] = [site for site in run.sites if site.line == 2]
    assert periodic.saving.per_step_us == 300 / 10


def test_a_program_without_steps_has_no_time_per_step():
    run = modelled([kernel(1000), wait(1), *HOST_WORK])
    assert (run.times, run.saving.per_step_us, run.timeline.steps) == (None, 300, [])
    assert any("no steps" in note for note in run.notes)


def test_no_device_work_gives_no_figures():
    run = modelled([END])
    assert (run.times, run.timeline, run.saving) == (None, None, None)


def test_removing_a_large_upload_s_sync_needs_pinned_memory():
    run = modelled([wait(1, "upload", nbytes=64 << 20), wait(2, "upload", nbytes=8), END])
    large, small = sorted(run.sites, key=lambda site: site.line)
    assert "pinned" in large.saving.doubt
    assert small.saving.doubt is None


def test_the_hosts_own_work_overlaps_once_the_sync_is_gone():
    run = modelled([kernel(1000, host_us=400), wait(1), END] * 4)
    assert (run.times.step_us, run.saving.per_step_us, run.modelling.own_host_us) == (1410, 410, 400)


def test_host_work_that_one_step_had_by_accident_does_not_count():
    steps = [
        [kernel(1000, host_us=us), wait(1, host_us=stray), END]
        for us, stray in ((400, 0), (9000, 0), (400, 7000))
    ]
    assert modelled([event for step in steps for event in step]).modelling.own_host_us == 400


def test_the_range_spans_slow_kernels_with_a_quick_host_and_the_reverse():
    modelling = modelled([kernel(1000), wait(1), *HOST_WORK, END] * 2).modelling
    assert modelling.step_us == [1000 + 310, 1250 + 0.75 * 310, 750 + 2 * 310]
    assert modelling.step_without_syncs_us == [1000, 1250, 750]


def test_step_ms_scales_kernels_and_not_copies():
    step = [
        kernel(10),
        kernel(30, stream=1),
        wait(1, "upload", nbytes=8_000_000),
        wait(2, scope="device"),
        END,
    ]
    run = modelled(step * 2, step_ms=50)
    assert run.times.gpu_busy_us / run.steps == pytest.approx(50_000, rel=1e-3)
    assert (run.modelling.step_ms, run.modelling.kernel_error) == (50, 0)


def test_step_ms_says_when_it_cannot_apply():
    run = modelled([kernel(10), wait(1)], step_ms=50)
    assert run.modelling.step_ms is None
    assert "--step-ms was not applied to this run: it has no steps." in run.notes


def test_the_launches_of_one_operator_share_its_work_and_each_cost_the_host():
    run = modelled([kernel(1, kernels=101), END] * 2)
    assert (run.times.step_us, run.times.gpu_busy_us) == pytest.approx((10 + 100 * 2, 2))


def test_a_large_upload_holds_the_host_only_from_pageable_memory():
    def step_us(is_pageable):
        upload = Launch(
            name="copy", nbytes=80 << 20, crosses_bus=True, is_pageable=is_pageable, host_us=20_000
        )
        return modelled([upload, END] * 2).times.step_us

    assert step_us(False) == 20_010
    assert step_us(True) == pytest.approx(20_010 + (79 << 20) / 8000)


def test_emptying_the_cache_inherits_the_wait_of_a_removed_sync():
    emptied = Stall(sync=Sync("explicit", "torch.cuda.empty_cache", Location("train.py", 9, "step")))
    (site,) = modelled([kernel(1000), wait(1), emptied, *HOST_WORK, END] * 4).sites
    assert (site.saving.per_step_us, site.saving.moves_to) == (0, "train.py:9")


def test_a_run_is_marked_when_much_of_its_time_rests_on_another_gpus_fit():
    step = [Launch(name="mm", family="product", flops=10**12, precision="half"), END]
    assert [modelled(step, gpu=name).modelling.scaled_from for name in ("V100", "A100")] == ["A100", None]


def test_gpus_are_named_in_any_case():
    assert [gpu_profile(name).name for name in (None, "v100", "Mi300x")] == ["A100", "V100", "MI300X"]
    with pytest.raises(UsageError, match="unknown GPU 'T4': choose from V100, A100, H100, H200, MI300X"):
        gpu_profile("T4")

"""Seeded random programs, checked against laws of the model and against a machine written apart from it."""

import random
from collections import defaultdict

import pytest

from syncbench._events import (
    EventRecord,
    Launch,
    Location,
    StepBegin,
    StepEnd,
    StreamWait,
    Sync,
    Wait,
)
from syncbench._model.estimate import add_estimates, add_sweep
from syncbench._model.gpus import PROFILES
from syncbench._model.recorded import CUDA
from syncbench._record.fold import Fold
from tests.model.built import BACKWARD, MAIN, BuiltTrace

SITES = ("aten::item", "aten::nonzero", "aten::to")
STREAMS = (7, 8, 9)
ROUNDING_US = 0.05


def random_script(rng):
    """Each line: the host's time before it, its thread, what it does, and with what."""
    script = [(0, MAIN, "launch", 7, 100.0)]
    for _ in range(rng.randint(5, 60)):
        pause_us, thread = 10 ** rng.uniform(0, 3), rng.choice([MAIN, MAIN, BACKWARD])
        action = rng.choice(["launch", "launch", "launch", "stream wait", "stream sync", "device sync"])
        detail = {"launch": 10 ** rng.uniform(0, 4), "stream wait": rng.choice(STREAMS)}
        script.append((pause_us, thread, action, rng.choice(STREAMS), detail.get(action, rng.choice(SITES))))
    return [*script, (1, MAIN, "launch", 7, 1.0)]


def execute(script, skipped=()):
    """Run a script on a clock for the host and one for each stream. Returns its trace and its length."""
    trace, now, free = BuiltTrace(), 0.0, defaultdict(float)
    for pause_us, thread, action, stream, detail in script:
        now += pause_us
        if action == "launch":
            start = max(now + 5 + CUDA.start_us, free[stream] + CUDA.between_kernels_us)
            free[stream] = start + detail
            trace.launch(now, (start, free[stream]), stream=stream, thread=thread)
            now += 5
        elif action == "stream wait":
            record = trace.call("cudaEventRecord", now, now + 1, thread)
            wait = trace.call("cudaStreamWaitEvent", now + 1, now + 2, thread)
            event = {"wait_on_stream": detail, "wait_on_cuda_event_record_corr_id": record}
            trace.detail(wait, "Stream Wait Event", now + 1, stream=stream, **event)
            free[stream] = max(free[stream], free[detail])
            now += 2
        elif detail not in skipped:
            end = max(now, free[stream] if action == "stream sync" else max(free.values())) + CUDA.sync_us
            if action == "stream sync":
                trace.detail(trace.sync(detail, now, end, thread=thread), "Stream Sync", now, stream=stream)
            else:
                trace.sync(detail, now, end, "cudaDeviceSynchronize", thread)
            now = end
    trace.span("autograd::engine::evaluate_function: AddBackward0", 0, 0.5, BACKWARD)
    return trace, max(now, *free.values())


@pytest.mark.parametrize("seed", range(60))
def test_a_trace_s_what_if_equals_running_the_program_without_the_syncs(seed, tmp_path):
    script = random_script(random.Random(seed))
    trace, length_us = execute(script)
    run = trace.run(tmp_path)
    for sites, saving in [*(([site.op], site.saving) for site in run.sites), (SITES, run.saving)]:
        saved_us = saving.per_step_us if run.sites else 0
        assert saved_us == pytest.approx(length_us - execute(script, sites)[1], abs=ROUNDING_US)


@pytest.mark.parametrize("seed", range(60))
def test_a_damaged_trace_never_gives_an_impossible_gain(seed, tmp_path):
    rng = random.Random(seed)
    trace, _ = execute(random_script(rng))
    for event in rng.sample(trace.events, len(trace.events) // 4):
        match rng.randrange(6):
            case 0:
                trace.events.remove(event)
            case 1:
                event["ts"] = rng.choice(trace.events)["ts"]
            case 2:
                event["dur"] = rng.choice([0, 1e5])
            case 3:
                event["args"]["correlation"] = rng.randrange(20)
            case 4:
                event["tid"] = rng.randrange(5)
            case 5 if event["cat"] == "cuda_runtime":
                event["name"] = rng.choice(
                    ["cudaGraphLaunch", "cudaMemcpy", "cudaEventSynchronize", "cudaFree"]
                )
    run = trace.run(tmp_path)
    for site in run.sites:
        assert 0 <= site.saving.per_step_us <= site.blocked_us + ROUNDING_US
    assert_well_formed(run.timeline)


def random_event(rng):
    where = {"stream": rng.choice([0, 0, 1]), "thread": rng.choice([0, 0, 0, 1])}
    sync = Sync(rng.choice(["read", "explicit"]), None, Location("train.py", rng.randint(1, 3), "step"))
    return rng.choice(
        [
            Launch(name="mm", flops=rng.randrange(10**10), nbytes=rng.randrange(10**8), **where),
            Launch(name="add", **where),
            Wait(sync=sync, scope=rng.choice(["stream", "device", "event"]), event=1, **where),
            EventRecord(event=1, **where),
            StreamWait(event=1, **where),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_a_simulated_run_s_figures_agree_with_each_other(seed):
    rng = random.Random(seed)
    call = [Launch(name="add"), *(random_event(rng) for _ in range(rng.randint(0, 40)))]
    steps = rng.randint(1, 4)
    events = [StepBegin(basis="marked"), *call, StepEnd(basis="marked")] * steps
    fold, gpu = Fold(warmed_up=True), rng.choice(PROFILES)
    for event in events:
        fold.add(event)
    run = fold.run(name="random", variant="before", source="sim")
    add_estimates(run, events, gpu)
    add_sweep(run, events, gpu)

    assert run.times.gpu_busy_us + run.times.gpu_idle_us == pytest.approx(steps * run.times.step_us, abs=0.01)
    assert min(run.times.gpu_busy_us, run.times.gpu_idle_us, run.times.call_us) >= 0
    for site in run.sites:
        assert 0 <= site.saving.per_step_us <= run.saving.per_step_us + ROUNDING_US
        assert site.saving.per_step_us <= site.blocked_us / steps + ROUNDING_US
        assert run.saving.per_step_us < run.times.step_us
    assert all(point.step_us >= point.queued_us for point in run.sweep)
    assert_well_formed(run.timeline)


def assert_well_formed(timeline):
    edges = [edge for span in timeline.device for edge in (span.start_us, span.end_us)]
    assert edges == sorted(edges)
    assert all(
        0 <= span.start_us <= span.end_us for span in [*timeline.waits, *timeline.device, *timeline.steps]
    )

"""The replay against traces from real GPUs."""

import copy
import functools
from bisect import bisect_right

import pytest

from benchmarks.replay_accuracy import accuracy
from syncbench._model.recorded import RecordedProgram
from syncbench._model.replay import replay
from syncbench._traces.reader import read_activities
from tests.support import public_trace

BLOCKED_OVER_1_MS = [
    "a100_16rank_cudagraph_rank0",
    "a100_alexnet_cuda_sync",
    "h100_qwen_with_stack",
    "mi300x_qwen_with_stack",
    "mi300x_sd35_compile_large",
    "v100_dlrm_8rank_rank0",
    "v100_dlrm_8rank_rank1",
    "volta_2020_bare_array_resnet50",
]
OTHERS = [
    "a100_ddp_eventsync_rank0",
    "a100_item_event_sync",
    "a100_multistream_wait_event",
    "a100_triton_driver_launch",
    "b200_eager_with_stack",
    "mi250_rocm62_minitoy",
    "rocm_vllm_hipgraph_decode",
]


@functools.cache
def activity(name):
    [trace] = read_activities(public_trace(f"{name}.json.gz"))
    return trace


@pytest.mark.parametrize("name", BLOCKED_OVER_1_MS + OTHERS)
def test_the_replay_is_within_its_bounds(name):
    errors = accuracy(activity(name))
    assert abs(errors.wall_error_us) <= max(0.03 * errors.wall_us, 50)
    assert (errors.blocked_us > 1000) == (name in BLOCKED_OVER_1_MS)
    if name in BLOCKED_OVER_1_MS:
        assert errors.sync_errors_us <= 0.1 * errors.blocked_us
        assert not accuracy(activity(name), with_gpu=False).is_within_bounds


def with_slower_syncs(trace, extra_us):
    """Each sync returns later, and so all that was launched after it comes later too."""
    trace = copy.deepcopy(trace)
    slowed = {point.calls[-1] for point in trace.syncs}
    ends_us = sorted(call.end_us for call in slowed)
    shifts_us = {}
    for call in trace.calls:
        is_own_end = call in slowed and call.start_us == call.end_us
        shifts_us[call.correlation] = shift_us = extra_us * (
            bisect_right(ends_us, call.start_us) - is_own_end
        )
        call.start_us += shift_us
        call.end_us += shift_us + extra_us * (call in slowed)
    for work in trace.work:
        work.start_us += shifts_us.get(work.correlation, 0)
        work.end_us += shifts_us.get(work.correlation, 0)
    trace.host_end_us += extra_us * len(slowed)
    return trace


@pytest.mark.parametrize(
    "name",
    [
        "a100_item_event_sync",
        "h100_qwen_with_stack",
        "mi250_rocm62_minitoy",
        "volta_2020_bare_array_resnet50",
    ],
)
def test_the_recorded_lengths_of_syncs_do_not_reach_the_replay(name):
    trace = activity(name)
    slower = with_slower_syncs(trace, 5_000)
    assert [point.blocked_us for point in slower.syncs] == pytest.approx(
        [point.blocked_us + 5_000 for point in trace.syncs]
    )
    before, after = replay(RecordedProgram(trace)), replay(RecordedProgram(slower))
    assert after.finish_us() == pytest.approx(before.finish_us(), abs=0.01)
    assert after.blocked_us == pytest.approx(before.blocked_us, abs=0.01)


def test_nor_do_those_of_stalled_launches_or_of_the_copies_in_syncs():
    trace = activity("a100_16rank_cudagraph_rank0")
    program = RecordedProgram(trace)
    waiting = [call for call in trace.calls if call.end_us - call.start_us > 1_000]
    assert {call.role for call in waiting} == {"launch", "copy", "device_sync"}
    assert max(program.calls[program.indexes[call]].host_us for call in waiting) < 20


def saved_us(trace, points):
    program = RecordedProgram(trace)
    removed = {program.indexes[call] for point in points for call in point.calls}
    return replay(program).finish_us() - replay(program, removed).finish_us()


def test_gains_agree_with_a_replay_that_was_written_apart_from_this_one():
    """Its figures: nothing for a full launch queue, 0.7 ms for pageable uploads, 5.2 ms, and 35 µs."""
    full_queue, uploads = activity("a100_16rank_cudagraph_rank0"), activity("volta_2020_bare_array_resnet50")
    assert saved_us(full_queue, full_queue.syncs) == pytest.approx(0, abs=100)
    assert saved_us(uploads, uploads.syncs) == pytest.approx(700, abs=150)
    dlrm = activity("v100_dlrm_8rank_rank1")
    assert saved_us(dlrm, dlrm.syncs) == pytest.approx(5_200, abs=150)
    assert saved_us(dlrm, [max(dlrm.syncs, key=lambda point: point.blocked_us)]) == pytest.approx(35, abs=30)

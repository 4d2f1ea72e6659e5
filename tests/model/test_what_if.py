"""What-if answers that were worked out on paper, for traces that go through the real reader."""

import pytest

from syncbench._model import traced
from syncbench._model.what_if import COLLECTIVES_DOUBT, FULL_QUEUE, PAGEABLE_COPY
from syncbench._traces.reader import read_run
from tests.model.built import BACKWARD, SIDE, BuiltTrace, savings


def about(us):
    """Paper leaves out the few microseconds that a launch or a sync takes."""
    return pytest.approx(us, abs=40)


def kernel_sync_host_kernel(first_kernel="gemm"):
    """10 ms on the device, a sync, 4 ms of host code, 10 ms on the device."""
    trace = BuiltTrace()
    trace.step(1, 0, 14_030)
    trace.launch(0, (10, 10_000), name=first_kernel)
    trace.sync("aten::item", 10, 10_005)
    trace.launch(14_000, (14_010, 24_010))
    return trace


def test_the_gain_is_the_host_work_that_would_overlap_and_not_the_time_blocked(tmp_path):
    run = kernel_sync_host_kernel().run(tmp_path)
    [site] = run.sites
    assert site.blocked_us == about(10_000)
    assert site.saving.per_step_us == about(4_000)
    assert (site.saving.moves_to, site.saving.doubt) == (None, None)
    assert run.saving == site.saving


def test_the_gain_is_per_step(tmp_path):
    # Four steps of 10 ms on the device and then 4 ms on the host take 56 ms. Overlapped, they take 40.
    trace = BuiltTrace()
    for number, start in enumerate(range(0, 56_000, 14_000)):
        trace.step(number, start, start + 14_000)
        trace.launch(start, (start + 10, start + 10_000))
        trace.sync("aten::item", start + 10, start + 10_005)
    assert trace.run(tmp_path).saving.per_step_us == about(16_000 / 4)


def test_a_wait_that_moves(tmp_path):
    # Without the first sync, only the 100 µs before the second one overlap. Without both, so do the 4 ms.
    trace = BuiltTrace()
    trace.step(1, 0, 14_200)
    trace.launch(0, (10, 10_000))
    trace.sync("aten::item", 10, 10_005)
    trace.sync("aten::nonzero", 10_100, 10_105)
    trace.launch(14_100, (14_110, 24_110))
    run = trace.run(tmp_path)
    first, second = savings(run)["aten::item"], savings(run)["aten::nonzero"]
    assert (first.per_step_us, first.moves_to) == (about(100), "aten::nonzero")
    assert (second.per_step_us, second.moves_to) == (about(0), None)
    assert (run.saving.per_step_us, run.saving.moves_to) == (about(4_100), None)


def test_a_full_launch_queue(tmp_path):
    # A 100 ms kernel and a sync. Then 1,500 launches of tiny kernels, 20 µs apart, and 50 ms of host code.
    # Without the sync, 1,000 launches (20 ms) overlap the kernel. The rest of the 80 ms have to wait for it.
    trace = BuiltTrace()
    trace.step(1, 0, 180_000)
    trace.launch(0, (10, 100_000))
    trace.sync("aten::item", 10, 100_005)
    for at in range(100_010, 130_000, 20):
        trace.launch(at, (at + 8, at + 10))
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.moves_to) == (about(20_000), FULL_QUEUE)


def test_a_stalled_launch_is_not_taken_for_host_work(tmp_path):
    # 1,000 launches fill the queue behind a 100 ms kernel, and the next one stalls until that ends.
    # Without the sync all comes 4 ms earlier, the kernel's end and so the stall's end too.
    trace = kernel_sync_host_kernel()
    trace.events[-1]["dur"] = 100_000
    for number in range(999):
        trace.launch(14_020 + 10 * number, (114_011 + 2 * number, 114_012 + 2 * number))
    trace.launch(24_010, (116_010, 116_011), returns=114_015)
    trace.span("aten::host_work", 114_015, 130_000)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(4_000), None)


@pytest.mark.parametrize("has_operators", [True, False])
def test_a_backward_thread(tmp_path, has_operators):
    # After the sync the host needs 3 ms, backward 2 ms and the optimizer 1 ms, with tiny kernels.
    # All 6 ms can overlap the first kernel, but only if backward comes earlier with the main thread.
    trace = BuiltTrace()
    trace.step(1, 0, 16_020)
    trace.launch(0, (10, 10_000))
    trace.sync("aten::item", 10, 10_005)
    if has_operators:
        trace.span("autograd::engine::evaluate_function: MmBackward0", 13_000, 15_010, BACKWARD)
    trace.launch(13_000, (13_010, 13_012), thread=BACKWARD)
    trace.launch(15_000, (15_010, 15_012), thread=BACKWARD)
    trace.launch(16_000, (16_010, 16_012))
    assert trace.run(tmp_path).saving.per_step_us == about(6_000)


def test_the_main_thread_gains_from_a_sync_removed_in_backward(tmp_path):
    trace = BuiltTrace()
    trace.step(1, 0, 14_030)
    trace.launch(0, (10, 10_000))
    trace.span("autograd::engine::evaluate_function: ProdBackward0", 900, 10_100, BACKWARD)
    trace.sync("aten::item", 1_000, 10_005, thread=BACKWARD)
    trace.launch(14_000, (14_010, 24_010))
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(4_000), None)


def test_a_side_thread_does_not_hold_the_loop(tmp_path):
    trace = BuiltTrace()
    trace.step(1, 0, 20_020)
    for at in range(0, 20_001, 4_000):
        trace.launch(at, (at + 10, at + 20))
    trace.span("aten::to", 990, 11_010, SIDE)
    trace.copy("HtoD (Pinned -> Device)", (1_000, 1_010), (1_013, 11_000), 1 << 28, stream=9, thread=SIDE)
    trace.call("cudaStreamSynchronize", 1_011, 11_005, SIDE)
    saving = trace.run(tmp_path).saving
    assert saving.per_step_us == about(0)
    assert "side thread" in saving.doubt


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_wait_between_streams(tmp_path, is_recorded):
    # Stream 9 waits for stream 7's 10 ms and then runs 2 ms. 15 ms of host code follow the sync.
    # They can overlap all 12 ms. A model that missed the wait would find only 2.
    trace = BuiltTrace()
    trace.step(1, 0, 27_000)
    trace.launch(0, (10, 10_000))
    record = trace.call("cudaEventRecord", 6, 7)
    wait = trace.call("cudaStreamWaitEvent", 8, 9)
    if is_recorded:
        event = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": record}
        trace.detail(wait, "Stream Wait Event", 8, stream=9, **event)
    trace.launch(10, (10_002, 12_000), stream=9)
    trace.sync("aten::item", 20, 12_005)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(12_000), None)


@pytest.mark.parametrize(("wait", "saved_us"), [("recorded", 4_000), ("unnamed", 4_000), (None, 10_000)])
def test_a_wait_between_streams_binds_once_the_sync_is_gone(tmp_path, wait, saved_us):
    # Stream 9's kernel can come 4 ms earlier if it waits for stream 7, and by the whole sync if not.
    trace = BuiltTrace()
    trace.step(1, 0, 14_030)
    trace.launch(0, (10, 10_000))
    trace.sync("aten::item", 10, 10_005)
    if wait:
        record = trace.call("cudaEventRecord", 13_980, 13_981)
        call = trace.call("cudaStreamWaitEvent", 13_990, 13_991)
    if wait == "recorded":
        event = {"wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": record}
        trace.detail(call, "Stream Wait Event", 13_990, stream=9, **event)
    trace.launch(14_000, (14_010, 34_010), stream=9)
    assert trace.run(tmp_path).saving.per_step_us == about(saved_us)


def test_an_event_sync_waits_only_for_the_work_before_its_event(tmp_path):
    # The event follows a 3 ms kernel, with 5 ms more queued behind it. 20 ms of host code come last.
    trace = BuiltTrace()
    trace.step(1, 0, 23_000)
    trace.launch(0, (10, 3_000))
    trace.call("cudaEventRecord", 6, 7)
    trace.launch(10, (3_001, 8_000))
    trace.sync("wait", 20, 3_005, "cudaEventSynchronize")
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(3_000), None)


def upload_then_host_work(memory, call_end):
    """A 64 MiB upload that ends at 10 ms, its sync, and 20 ms of host code."""
    trace = BuiltTrace()
    trace.step(1, 0, 30_000)
    trace.launch(0, (10, 12))
    trace.span("aten::to", 10, 10_010)
    start = 290 if memory == "Pageable" else 28
    trace.copy(f"HtoD ({memory} -> Device)", (15, call_end), (start, 10_000), 64 << 20)
    trace.call("cudaStreamSynchronize", call_end + 1, 10_005)
    return trace


def test_a_pageable_upload_blocks_even_without_its_sync(tmp_path):
    saving = upload_then_host_work("Pageable", call_end=9_900).run(tmp_path).saving
    assert (saving.per_step_us, saving.moves_to) == (about(100), PAGEABLE_COPY)


def test_a_pinned_upload_does_not(tmp_path):
    saving = upload_then_host_work("Pinned", call_end=25).run(tmp_path).saving
    assert (saving.per_step_us, saving.moves_to) == (about(10_000), None)


def test_a_pageable_download_waits_inside_its_copy(tmp_path):
    trace = BuiltTrace()
    trace.step(1, 0, 14_030)
    trace.launch(0, (10, 10_000))
    trace.span("aten::to", 8, 10_010)
    trace.copy("DtoH (Device -> Pageable)", (10, 10_008), (10_001, 10_003))
    trace.launch(14_000, (14_010, 24_010))
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(4_000), None)


def test_freeing_memory_inherits_the_wait(tmp_path):
    trace = kernel_sync_host_kernel()
    trace.call("cudaFree", 10_500, 10_600)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.moves_to) == (about(600), "cudaFree")


def test_gaps_inside_a_graph_are_work(tmp_path):
    trace = BuiltTrace()
    trace.step(1, 0, 30_000)
    graph = trace.call("cudaGraphLaunch", 0, 5)
    trace.work(graph, 10, 1_000)
    trace.work(graph, 9_000, 10_000)
    trace.sync("aten::item", 10, 10_005)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(10_000), None)


def test_a_sync_waits_for_kernels_from_before_the_trace(tmp_path):
    trace = BuiltTrace()
    trace.step(1, 0, 30_000)
    trace.unlaunched((0, 4_000))
    trace.unlaunched((5_000, 10_000))
    trace.sync("aten::item", 2_000, 10_005)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(8_000), None)


def test_a_gain_that_rests_on_nccl_is_doubtful(tmp_path):
    saving = kernel_sync_host_kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL").run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(4_000), COLLECTIVES_DOUBT)


def test_nccl_that_nothing_waits_for_is_no_reason_for_doubt(tmp_path):
    trace = kernel_sync_host_kernel()
    trace.launch(14_010, (14_020, 15_000), stream=9, name="ncclDevKernel_AllReduce_Sum_f32_RING_LL")
    assert trace.run(tmp_path).saving.doubt is None


def test_a_trace_that_the_replay_cannot_explain_is_doubtful(tmp_path):
    trace = kernel_sync_host_kernel()
    trace.events[-1]["ts"] += 24_010  # as if another process had held the GPU
    assert trace.run(tmp_path).saving.doubt == "the replay misses this trace's wall time by 50%"


def test_without_kernels_the_gain_is_unknown(tmp_path):
    trace = kernel_sync_host_kernel()
    trace.events = [event for event in trace.events if event["cat"] != "kernel"]
    run = trace.run(tmp_path)
    assert [site.blocked_us for site in run.sites] == [about(10_000)]
    assert (run.sites[0].saving, run.saving, run.timeline) == (None, None, None)


def test_ranks_are_averaged(tmp_path):
    slow_host = kernel_sync_host_kernel()
    for event in slow_host.events[-2:]:
        event["ts"] += 2_000
    for rank, trace in enumerate([kernel_sync_host_kernel(), slow_host]):
        trace.save(tmp_path / f"rank{rank}.json", distributedInfo={"rank": rank, "world_size": 2})
    run = read_run(tmp_path)
    assert run.saving.per_step_us == about((4_000 + 6_000) / 2)
    assert any("mean over the ranks" in note for note in run.notes)


def test_with_too_many_sites_the_longest_are_tried_and_the_rest_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(traced, "MOST_REPLAYED_CALLS", 1)
    trace = BuiltTrace()
    for number in range(1, 9):
        at = 10_000 * number
        trace.launch(at, (at + 10, at + 1_000 * number))
        trace.sync(f"aten::op{number}", at + 10, at + 1_000 * number + 5)
    run = trace.run(tmp_path)
    assert {op for op, saving in savings(run).items() if not saving} == {
        "aten::op1",
        "aten::op2",
        "aten::op3",
    }
    assert any("5 sites that block longest. The other 3" in note for note in run.notes)


def test_a_long_trace_s_gains_are_scaled_from_its_first_steps(tmp_path):
    # Of 40 steps, only the third has a sync, which holds up 4 ms of host code. That is 100 µs a step.
    trace = BuiltTrace()
    for number, start in enumerate(range(0, 400_000, 10_000)):
        trace.step(number, start, start + 10_000)
        trace.launch(start, (start + 10, start + 4_000))
        if number in (2, 30):
            trace.sync(f"aten::in_step_{number}", start + 10, start + 4_005)
    run = trace.run(tmp_path)
    assert savings(run)["aten::in_step_2"].per_step_us == pytest.approx(100, abs=1)
    assert savings(run)["aten::in_step_30"] is None
    assert any("start of the trace" in note for note in run.notes)


def test_a_deeper_launch_queue_is_seen_in_the_trace(tmp_path):
    # 3,000 launches go in behind a 100 ms kernel with no stall, so the wait stays in the sync after them.
    trace = BuiltTrace()
    trace.step(1, 0, 200_000)
    trace.launch(0, (10, 100_000))
    for number in range(3_000):
        trace.launch(10 + 10 * number, (100_001 + 2 * number, 100_002 + 2 * number))
    trace.sync("aten::item", 30_010, 106_005)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(76_000), None)


def test_later_kernels_with_no_launch_make_the_gain_doubtful(tmp_path):
    trace = kernel_sync_host_kernel()
    trace.unlaunched((24_011, 25_000))
    assert "no recorded launch" in trace.run(tmp_path).saving.doubt


def test_a_wait_for_an_older_event_is_doubtful_unless_the_trace_names_the_event(tmp_path):
    def saving(names_event):
        trace = BuiltTrace()
        trace.step(1, 0, 9_000)
        trace.launch(0, (10, 3_000))
        older = trace.call("cudaEventRecord", 6, 7)
        trace.launch(10, (3_001, 8_000))
        trace.call("cudaEventRecord", 16, 17)
        wait = trace.sync("wait", 20, 3_005, "cudaEventSynchronize")
        if names_event:
            trace.detail(
                wait, "Event Sync", 20, stream=-1, wait_on_stream=7, wait_on_cuda_event_record_corr_id=older
            )
        return trace.run(tmp_path).saving

    assert (saving(True).per_step_us, saving(True).doubt) == (about(1_000), None)
    assert "the replay" in saving(False).doubt


def test_a_graph_s_first_kernels_may_be_missing_from_the_trace(tmp_path):
    trace = BuiltTrace()
    trace.step(1, 0, 30_000)
    trace.launch(0, (10, 20))
    trace.work(trace.call("cudaGraphLaunch", 10, 15), 9_000, 10_000)
    trace.sync("aten::item", 20, 10_005)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (about(10_000), None)


def test_a_late_start_beside_a_graph_is_no_wait_for_the_whole_graph(tmp_path):
    trace = BuiltTrace()
    trace.step(1, 0, 30_000)
    graph = trace.call("cudaGraphLaunch", 0, 5)
    trace.work(graph, 10, 60)
    trace.work(graph, 61, 10_000)
    trace.launch(10, (62, 2_000), stream=9)
    trace.sync("aten::item", 20, 2_005)
    saving = trace.run(tmp_path).saving
    assert (saving.per_step_us, saving.doubt) == (pytest.approx(2_000, abs=100), None)

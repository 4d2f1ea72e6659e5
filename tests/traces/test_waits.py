"""Which calls are syncs, how long they block, and what counts as GPU work."""

import pytest

from tests.traces.built import (
    AUTOGRAD,
    DOWN_PAGEABLE,
    DOWN_PINNED,
    UP_PAGEABLE,
    blocking_copy,
    call,
    event,
    frame,
    item,
    launch,
    op,
    read,
    step,
    work,
)

LATER_LAUNCH = launch(900, 1)
"""Keeps a device sync from looking like the profiler's closing one."""


@pytest.mark.parametrize(
    "name",
    [
        "cudaStreamSynchronize",
        "cudaStreamSynchronize_ptsz",
        "cudaEventSynchronize",
        "cudaDeviceSynchronize",
        "cudaThreadSynchronize",
        "cudaMemcpy",
        "cudaMemcpy2D_ptds",
        "cuCtxSynchronize",
        "cuMemcpyDtoH_v2",
        "hipMemcpyWithStream",
        "hipStreamSynchronize_spt",
    ],
)
def test_a_blocking_call_is_a_sync(tmp_path, name):
    run = read(tmp_path, call(name, 10, 12.5), *LATER_LAUNCH)
    assert (run.syncs, run.blocked_us) == (1, 12.5)


def test_calls_that_do_not_wait_for_queued_work_are_no_syncs(tmp_path):
    names = "cudaStreamWaitEvent cudaEventQuery cudaFree cudaMalloc cudaHostAlloc cudaLaunchKernel"
    names += " cudaMemcpyAsync cudaMemcpyPeer cuMemcpyDtoD_v2 cudaGraphAddMemcpyNode INVALID"
    calls = [call(name, 1000 * place, 900) for place, name in enumerate(names.split())]
    assert read(tmp_path, *calls, op("aten::item", 20_000, 5)).sites == []


@pytest.mark.parametrize(
    ("name", "listed_as"),
    [("cudaMalloc", "cudaMalloc"), ("hipFree", "cudaFree"), ("cudaMallocHost_v3020", "cudaHostAlloc")],
)
@pytest.mark.parametrize("steps_with_it", [(0, 1, 2, 3), (0,), (0, 2)])
def test_allocations_are_stalls_if_they_go_on(tmp_path, name, listed_as, steps_with_it):
    events = [step(number, 100 * number, 100) for number in range(4)]
    for start in (100 * number for number in steps_with_it):
        events += [frame("train.py(7): offload", start + 5, 50), op("aten::empty", start + 10, 40)]
        events += [call(name, start + 12, 30), call("cuMemAlloc_v2", start + 13, 9, category="cuda_driver")]
    run = read(tmp_path, *events)
    found = [(stall.op, stall.label, stall.annotation, stall.per_step) for stall in run.stalls]
    assert found == [(listed_as, "train.py:7", "aten::empty", 1)] * (len(steps_with_it) == 4)
    assert not run.sites


def test_a_copy_and_the_stream_sync_behind_it_are_one_sync(tmp_path):
    run = read(tmp_path, *blocking_copy(10, DOWN_PAGEABLE, wait=20))
    assert (run.syncs, run.blocked_us) == (1, 23)


@pytest.mark.parametrize(
    ("between", "blocked_us"),
    [(call("cudaEventRecord", 14, 1), 20), (call("cudaEventRecord", 14, 1, tid=99), 23)],
)
def test_only_the_previous_call_on_the_same_thread_joins_a_stream_sync(tmp_path, between, blocked_us):
    run = read(tmp_path, call("cudaMemcpyAsync", 10, 3), between, call("cudaStreamSynchronize", 16, 20))
    assert run.blocked_us == blocked_us


def test_a_copy_on_another_thread_does_not_join(tmp_path):
    run = read(tmp_path, call("cudaMemcpyAsync", 10, 3), call("cudaStreamSynchronize", 16, 20, tid=AUTOGRAD))
    assert run.blocked_us == 20


@pytest.mark.parametrize(("name", "syncs"), [(DOWN_PAGEABLE, 1), (DOWN_PINNED, 0), (UP_PAGEABLE, 0)])
def test_a_lone_async_copy_blocks_only_as_a_download_to_pageable_memory(tmp_path, name, syncs):
    run = read(tmp_path, call("cudaMemcpyAsync", 10, 50, 1), work(name, 55, 1, 1, category="gpu_memcpy"))
    assert [(site.kind, site.blocked_us) for site in run.sites] == [("download", 50)] * syncs


def test_a_pageable_download_that_is_spelled_in_the_arguments(tmp_path):
    route = {"copy kind": "DtoH", "src kind": "device", "dst kind": "pageable"}
    copy = work("Memcpy", 55, 1, 1, category="gpu_memcpy", **route)
    assert read(tmp_path, call("cudaMemcpyAsync", 10, 50, 1), copy).syncs == 1


def test_calls_that_start_in_the_same_microsecond_keep_their_order(tmp_path):
    copy = work(DOWN_PAGEABLE, 12, 1, 1, category="gpu_memcpy")
    run = read(tmp_path, call("cudaStreamSynchronize", 10, 9, 2), call("cudaMemcpyAsync", 10, 0, 1), copy)
    assert [(site.kind, site.count) for site in run.sites] == [("download", 1)]


def test_a_driver_call_inside_a_runtime_call_is_not_counted_again(tmp_path):
    inner = [
        call("cuMemcpyDtoHAsync_v2", 11, 1, 50, category="cuda_driver"),
        call("cuStreamSynchronize", 15, 18, 51, category="cuda_driver"),
    ]
    run = read(
        tmp_path, *blocking_copy(10), *inner, call("cuEventSynchronize", 60, 5, category="cuda_driver")
    )
    assert (run.syncs, run.blocked_us) == (2, 28)


def test_the_last_device_sync_with_no_launch_after_it_is_the_profilers(tmp_path):
    syncs = [call("cudaDeviceSynchronize", 10, 5), call("cudaDeviceSynchronize", 30, 7)]
    run = read(tmp_path, *syncs, call("cudaEventQuery", 50, 1))
    assert (run.blocked_us, run.times.closing_sync_us) == (5, 7)


def test_a_launch_under_an_unknown_name_still_follows_a_device_sync(tmp_path):
    run = read(tmp_path, call("cudaDeviceSynchronize", 10, 5), call("INVALID", 20, 1, 3), work("k", 25, 1, 3))
    assert (run.syncs, run.times.closing_sync_us) == (1, None)


@pytest.mark.parametrize(
    ("caller", "syncs"), [("torch/autograd/profiler.py(363): __exit__", 0), ("bench.py(3): timed", 1)]
)
def test_with_stacks_the_closing_sync_is_known_by_its_frame(tmp_path, caller, syncs):
    assert read(tmp_path, frame(caller, 0, 50), call("cudaDeviceSynchronize", 10, 5)).syncs == syncs


def test_busy_time_is_the_union_of_kernels_copies_and_memsets(tmp_path):
    not_work = [event(category, "x", 0, 100) for category in ("cuda_sync", "gpu_user_annotation", "overhead")]
    run = read(
        tmp_path,
        op("aten::mm", 0, 100),
        work("long", 10, 30, 1),
        work("inside it", 15, 5, 2),
        work("other stream", 35, 10, 3, stream=9),
        work(UP_PAGEABLE, 60, 2, 4, category="gpu_memcpy"),
        work("Memset (Device)", 70, 1, 5, category="gpu_memset"),
        *not_work,
    )
    assert (run.times.wall_us, run.times.gpu_busy_us, run.times.gpu_idle_us) == (100, 38, 62)


def test_without_kernels_idle_time_and_savings_are_unknown(tmp_path):
    run = read(tmp_path, call("cudaLaunchKernel", 0, 2, 1), call("cudaStreamSynchronize", 5, 9))
    assert run.blocked_us == 9
    assert (run.times.gpu_busy_us, run.times.gpu_idle_us, run.saving, run.timeline) == (None,) * 4
    assert any("no kernels" in note for note in run.notes)


def test_idle_time_inside_a_graph_launch_is_pointed_out(tmp_path):
    run = read(tmp_path, call("cudaGraphLaunch", 0, 2, 1), work("a", 5, 1, 1), work("b", 50, 1, 1))
    assert any("inside graph launches" in note for note in run.notes)
    assert not any("graph" in note for note in read(tmp_path, *launch(1, 1), *launch(50, 1)).notes)


def test_a_trace_of_the_host_alone_says_that_it_cannot_show_syncs(tmp_path):
    run = read(tmp_path, op("aten::item", 0, 5))
    assert not run.used_device
    assert "cannot show syncs" in run.notes[0]


def test_a_date_with_nanoseconds_loses_no_duration(tmp_path):
    events = [*item(10, wait=20.125), *(work("k", 100 + place, 0.001, 500 + place) for place in range(100))]
    run = read(tmp_path, *({**each, "ts": each["ts"] + 1712867402348256.123} for each in events))
    assert (run.sites[0].op, run.blocked_us, run.times.gpu_busy_us) == ("aten::item", 23.125, 1.1)

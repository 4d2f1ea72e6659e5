"""Each sync's operator, kind, annotation, step and source function."""

import pytest

from syncbench._events import Location
from syncbench._traces.frames import parse_frame
from tests.traces.built import (
    AUTOGRAD,
    DOWN_PINNED,
    UP_PAGEABLE,
    annotation,
    blocking_copy,
    call,
    event,
    frame,
    item,
    op,
    read,
    step,
    training_loop,
    work,
)


def nested(make, names, start=0, end=100):
    return [make(name, start + depth, end - start - 2 * depth) for depth, name in enumerate(names)]


@pytest.mark.parametrize(
    ("operators", "copy", "kind"),
    [
        ("is_nonzero item _local_scalar_dense", DOWN_PINNED, "read"),
        ("index nonzero", DOWN_PINNED, "shape"),
        ("repeat_interleave item", DOWN_PINNED, "shape"),
        ("linalg_inv _linalg_check_errors item", DOWN_PINNED, "error_check"),
        ("index to copy_", UP_PAGEABLE, "upload"),
        ("to _to_copy copy_", DOWN_PINNED, "download"),
        ("linalg_eigh", DOWN_PINNED, "error_check"),
        ("_cudnn_rnn", DOWN_PINNED, "unknown"),
    ],
)
def test_the_operator_is_the_outermost_and_the_kind_follows_from_all(tmp_path, operators, copy, kind):
    names = [f"aten::{name}" for name in operators.split()]
    [site] = read(tmp_path, *nested(op, names), *blocking_copy(20, copy)).sites
    assert (site.op, site.kind) == (names[0], kind)


def test_a_synchronize_after_a_non_blocking_copy_is_explicit(tmp_path):
    [site] = read(tmp_path, op("aten::to", 9, 4.5), *blocking_copy(10)).sites
    assert (site.kind, site.op) == ("explicit", None)


def test_on_rocm_the_call_tells_the_direction(tmp_path):
    copy = work("Memcpy DtoD (Device -> Device)", 12, 1, 1, category="gpu_memcpy")
    [site] = read(
        tmp_path, op("aten::to", 0, 50), call("hipMemcpyWithStream", 10, 9, 1, kind="2"), copy
    ).sites
    assert site.kind == "download"


def test_only_time_on_the_same_thread_links_a_sync_to_an_operator(tmp_path):
    same_id = {"External id": 5}
    others = [op("aten::a", 0, 5, **same_id), op("aten::b", 0, 99, tid=77), op("aten::c", 0, 99, pid=2)]
    [site] = read(tmp_path, *others, call("cudaEventSynchronize", 10, 9, **same_id)).sites
    assert site.op is None


def test_rounding_neither_loses_a_parent_nor_gains_a_neighbour(tmp_path):
    operators = [op("aten::before", 0, 10), op("aten::parent", 10, 8), op("aten::after", 18, 5)]
    assert read(tmp_path, *operators, call("cudaMemcpy", 10, 9)).sites[0].op == "aten::parent"


def test_a_sync_of_no_length_belongs_to_the_operator_of_its_copy(tmp_path):
    calls = [call("cudaMemcpyAsync", 7, 3, 1), call("cudaStreamSynchronize", 10, 0, 2)]
    [site] = read(tmp_path, op("aten::nonzero", 10, 30), op("aten::item", 5, 5), *calls).sites
    assert (site.op, site.kind) == ("aten::item", "read")


def test_operators_with_equal_times_nest_by_name(tmp_path):
    tied = [op(name, 0, 99) for name in ("aten::copy_", "aten::_to_copy", "aten::to")]
    assert read(tmp_path, *tied, *blocking_copy(20)).sites[0].op == "aten::to"


def test_the_annotation_is_the_innermost_that_is_no_step(tmp_path):
    ranges = nested(annotation, ["epoch", "metrics", "ProfilerStep#1"])
    assert read(tmp_path, *ranges, *item(20)).sites[0].annotation == "metrics"


def test_the_site_skips_thin_wrappers_and_the_caller_skips_libraries(tmp_path):
    names = [
        "<frozen runpy>(88): _run_code",
        "train.py(1): <module>",
        "my_models/net.py(30): forward",
        "contextlib.py(78): inner",
        "nn.Module: Net_0",
        "transformers/masks.py(243): is_causal",
        "torch/_tensor.py(1000): __format__",
        "<built-in method item of Tensor object at 0x7fa4d0769ae0>",
    ]
    run = read(tmp_path, *nested(frame, names), *item(20))
    [site] = run.sites
    assert (site.file, site.line, site.function) == ("transformers/masks.py", 243, "is_causal")
    assert site.caller == Location("my_models/net.py", 30, "forward")
    assert [entry.function for entry in site.stack] == ["is_causal", "inner", "forward", "<module>"]
    assert not any("with_stack" in note for note in run.notes)


def test_a_frame_that_only_overlaps_the_operator_still_holds_its_sync(tmp_path):
    assert read(tmp_path, frame("a.py(1): f", 21, 60), *item(20)).sites[0].function == "f"


def test_without_stacks_a_note_says_how_to_record_them(tmp_path):
    run = read(tmp_path, *item(20))
    assert run.sites[0].file is None
    assert any("with_stack=True" in note for note in run.notes)


@pytest.mark.parametrize(
    ("path", "file", "is_users"),
    [
        ("/home/alice/venv/lib/python3.11/site-packages/mylib/a.py", "mylib/a.py", False),
        ("/usr/lib/python3.8/threading.py", "threading.py", False),
        ("/home/alice/project/train.py", "project/train.py", True),
        ("/data/users/alice/train.py", "train.py", True),
        ("/src/pytorch/torch/autograd/profiler.py", "torch/autograd/profiler.py", False),
        ("/root/train.py", "train.py", True),
        ("/app/train.py", "app/train.py", True),
        ("/tmp/torchinductor_alice/ab/cd.py", "torchinductor/ab/cd.py", False),
        ("C:\\Users\\alice\\work\\net.py", "work/net.py", True),
        ("D:\temp\train.py", "temp/train.py", True),
        ("torch\\nn\\modules\\module.py", "torch/nn/modules/module.py", False),
    ],
)
def test_paths_lose_their_root_and_their_home(path, file, is_users):
    parsed = parse_frame(f"{path}(3): f")
    assert (parsed.location.file, parsed.is_users) == (file, is_users)


def test_a_sync_in_backward_points_to_its_forward_function(tmp_path):
    number = {"Sequence number": 7}
    [site] = read(
        tmp_path,
        frame("a.py(1): shares_the_number", 0, 10),
        op("aten::empty", 1, 5, **number),
        frame("a.py(9): makes_the_node", 20, 10),
        op("aten::index", 21, 5, **number),
        op("autograd::engine::evaluate_function: IndexBackward0", 50, 60, tid=AUTOGRAD, **number),
        op("IndexBackward0", 51, 58, tid=AUTOGRAD, **number),
        op("aten::_index_put_impl_", 52, 50, tid=AUTOGRAD),
        *blocking_copy(60, UP_PAGEABLE, tid=AUTOGRAD),
    ).sites
    assert (site.in_backward, site.annotation, site.function) == (True, "IndexBackward0", "makes_the_node")


def test_a_trace_from_2021(tmp_path):
    stack = {"Call stack": "torch/nn/functional.py(5): relu;/home/bo/net.py(12): forward;run.py(3): <module>"}
    run = read(
        tmp_path,
        event("Operator", "ProfilerStep#5", 0, 99, tid="10"),
        event("Operator", "load batch", 1, 90, tid="10"),
        event("Operator", "aten::to", 5, 50, tid="10", **stack),
        event("Runtime", "cudaMemcpyAsync", 10, 3, correlation=1),
        event("Runtime", "cudaStreamSynchronize", 14, 9, correlation=2),
        event("Memcpy", UP_PAGEABLE, 12, 4, pid=0, tid="stream 7", correlation=1),
        event("Kernel", "gemm", 30, 6, pid=0, tid="stream 7"),
    )
    [site] = run.sites
    assert (site.kind, site.op, site.annotation, site.by_step) == ("upload", "aten::to", "load batch", {5: 1})
    assert (site.file, site.line, run.times.gpu_busy_us) == ("net.py", 12, 10)


def test_each_sync_gets_its_step_and_phase(tmp_path):
    steps = [step(number, 100 * number, 100) for number in (1, 2, 3, 4)]
    events = [each for start in (10, 110, 210, 310, 350, 410, 510) for each in item(start)]
    run = read(tmp_path, *steps, *events)
    [site] = run.sites
    assert (run.steps, run.step_basis, site.per_step, site.by_step) == (
        4,
        "marked",
        1,
        {1: 1, 2: 1, 3: 2, 4: 1},
    )
    assert site.phases == {"setup": 1, "steady": 4, "periodic": 1, "teardown": 1}


def test_the_stub_that_the_last_profiler_step_opens_is_no_step(tmp_path):
    run = read(tmp_path, *training_loop(2), step(3, 300, 0.5))
    assert (run.steps, run.syncs_per_step, run.times.step_us) == (2, 1, 100)


def test_without_marks_optimizer_updates_end_the_steps(tmp_path):
    updates = [annotation("Optimizer.step#AdamW.step", start, 10) for start in (80, 180, 280)]
    run = read(tmp_path, *updates, *item(10), *item(110), *item(210))
    assert (run.steps, run.step_basis, run.syncs_per_step) == (3, "update", 1)


def test_without_any_steps_the_whole_trace_is_one(tmp_path):
    run = read(tmp_path, *item(10), *item(110))
    assert (run.steps, run.step_basis, run.syncs_per_step, run.sites[0].by_step) == (1, None, 2, {})
    assert any("marks no steps" in note for note in run.notes)

"""The table itself, and the entries that the stub runtime cannot confirm."""

import pytest
import torch

import syncbench
from syncbench._sim.private import dispatcher
from syncbench._sim.private.device_checks import refuses_host_scalars
from syncbench._sim.rules import RULES, lookup

NOT_IN_EVERY_RELEASE = {
    "cholesky",
    "linalg_matrix_sqrth",
    "linalg_polar",
    "_flash_attention_forward_no_dropout_inplace",
}


def syncs_of(function):
    with syncbench.watch() as recording:
        function()
    return recording.syncs


def test_every_target_exists():
    targets = {target for rule in RULES for target in rule.targets.split()}
    nodes = {target for target in targets if target[0].isupper()}
    functions = {target for target in targets if target.startswith("torch.")}
    operators = {target for target in targets - nodes - functions if "::" not in target}
    assert {target for target in operators if not dispatcher.overloads_of(target)} <= NOT_IN_EVERY_RELEASE
    assert len(lookup.for_functions()) == len(functions)
    assert not {node for node in nodes if not hasattr(torch._C._functions, node)}


def test_torchs_table_of_device_checks_is_still_readable():
    assert refuses_host_scalars("aten::index_select")
    assert not refuses_host_scalars("aten::add.Tensor")


@pytest.mark.parametrize(
    ("statement", "kinds"),
    [
        ("x.sum().item()", ["read"]),
        ("x[x > 0]", ["shape"]),
        ("x[[0, 1]]", ["upload"]),
        ("x[[True, False]]", ["upload", "shape"]),
        ("x.long().flatten().bincount()", ["shape", "error_check"]),
        ("torch.linalg.inv(x)", ["error_check"]),
    ],
)
def test_kinds(sim, statement, kinds):
    names = {"torch": torch, "x": torch.eye(2, device="cuda")}
    assert [sync.kind for sync in syncs_of(lambda: exec(statement, names))] == kinds


@pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")
@pytest.mark.parametrize(
    "index",
    [
        [2, 0],
        [],
        [[0, 1], [1, 2]],
        [True, False, True],
        ([0, 2], slice(1, None)),
        [slice(None), [1]],
        range(2),
    ],
    ids=str,
)
def test_lists_in_brackets_pick_what_they_do_on_the_cpu(index):
    x = torch.arange(12).reshape(3, 4)
    expected = x[index]
    with syncbench.backend("sim"):
        assert torch.equal(x.cuda()[index].cpu(), expected)


def test_a_size_from_the_device_does_not_place_a_new_tensor(sim):
    size = torch.tensor(3, device="cuda")
    assert torch.arange(size).is_cpu
    assert torch.zeros(2, size, pin_memory=True).is_pinned()
    with torch.device("cuda"):
        assert torch.arange(size).is_cuda


def test_legacy_types_tell_the_place_only_inside_the_backend():
    with syncbench.backend("sim"):
        step = torch.tensor(3, device="cuda")
        assert not isinstance(step, torch.LongTensor)
        assert isinstance(step.cpu(), torch.LongTensor)
    assert isinstance(step, torch.LongTensor)


def test_integer_products_are_refused(sim):
    counts = torch.ones(2, 2, dtype=torch.long, device="cuda")
    with pytest.raises(NotImplementedError, match="int64"):
        counts @ counts
    assert (counts.cpu() @ counts.cpu()).sum() == 8


def test_integers_can_be_counted_as_on_cuda(sim):
    counts = torch.tensor([0, 2, 2], dtype=torch.int32, device="cuda").histc(3, 0, 2)
    assert (counts.tolist(), counts.dtype, counts.is_cuda) == ([1, 0, 2], torch.int32, True)


@pytest.mark.filterwarnings("ignore")
def test_sparse_tensors_come_with_a_caution(sim):
    torch.ones(2, device="cuda").to_sparse()
    assert any("sparse" in note for note in sim.session.notes)


@pytest.mark.parametrize(
    ("dtype", "reduction", "syncs"),
    [(torch.int32, "mean", 1), (torch.int32, "sum", 0), (torch.int64, "mean", 8)],
)
def test_ctc_loss_goes_to_cudnn_with_int32_targets_on_the_host(sim, dtype, reduction, syncs):
    scores = torch.randn(6, 2, 4, device="cuda", requires_grad=True)
    targets = torch.tensor([1, 2, 3, 1], dtype=dtype)
    with syncbench.watch() as recording:
        torch.nn.functional.ctc_loss(
            scores.log_softmax(2), targets, (6, 6), (2, 2), reduction=reduction
        ).backward()
    assert len(recording.syncs) == syncs


def test_torchvisions_operators_have_rules(sim):
    ops = pytest.importorskip("torchvision.ops")
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3]], device="cuda")
    with syncbench.watch() as recording:
        kept = ops.nms(boxes, boxes[:, 3], 0.5)
        ops.roi_align(torch.ones(1, 1, 8, 8, device="cuda"), [boxes], 2)
    assert [sync.op for sync in recording.syncs] == ["torchvision::nms"]
    assert (kept.is_cuda, kept.tolist()) == (True, [0])
    assert not any("CPU kernel" in note for note in sim.session.notes)

"""The cuda backend lets the program finish, when a hook fails and when torch lacks a private name."""

import ast
import pkgutil
import re

import pytest
import torch

import syncbench
from syncbench._capture import backends
from syncbench._cuda import parts
from syncbench._runner.run import run_cases
from tests.support import ROOT, break_function

PARTS = {name: part for name, part in vars(parts).items() if isinstance(part, parts.Part)}


def program():
    x, host = torch.ones(4, device="cuda", requires_grad=True), torch.ones(4)
    x.sum().backward()
    x.detach()[x > 0]
    host.copy_(x.detach(), non_blocking=True)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return "finished"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("function", "syncs"),
    [
        ("_cuda.subscripts:_kinds_of", 3),
        ("_cuda.compiled:as_written", 3),
        ("_source.sites:Locator._place_of", 3),
        ("_cuda.copies:_blocks", 2),
        ("_cuda.fences:_has_device", 2),
        ("_session.session:Session.stall", 3),
        ("_cuda.backend:CudaBackend._report", 0),
    ],
)
def test_a_fault_does_not_reach_the_program(function, syncs, monkeypatch, hook_faults):
    break_function(monkeypatch, function)
    with syncbench.backend("cuda"), syncbench.watch() as recording:
        assert program() == "finished"
    assert len(recording.syncs) == syncs
    assert "ZeroDivisionError" in hook_faults[0]
    hook_faults.clear()


@pytest.mark.gpu
def test_this_torch_has_every_private_name():
    assert [name for part in PARTS.values() for name in part.missing()] == []


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "loss", "syncs"),
    [
        ("_C._cuda_get_sync_debug_mode", "may switch the counting off", 3),
        ("_C._accelerator_synchronizeDevice", "waits for the device", 2),
        ("_C._dispatch_keys", "non_blocking copies", 2),
        ("_C._accelerator_emptyCache", "empty_cache", 3),
        ("_C._current_graph_task_id", "backward pass", 3),
        ("distributed._verify_params_across_processes", "torch.distributed", 3),
        ("cuda._sleep", "device_work", 3),
    ],
)
def test_without_a_private_name_it_counts_the_rest_and_says_what_is_lost(name, loss, syncs, monkeypatch):
    owner, _, attribute = f"torch.{name}".rpartition(".")
    monkeypatch.delattr(pkgutil.resolve_name(owner), attribute)
    with pytest.warns(UserWarning, match=loss), backends.running("cuda") as backend:  # noqa: PT031
        syncbench.device_work(1)
        with syncbench.watch() as recording:
            assert program() == "finished"
    assert len(recording.syncs) == syncs
    [note] = backend.session.notes
    assert f"lacks torch.{name}," in note
    assert loss in note
    assert backend.session.blind_spots == [note] * (loss not in ("torch.distributed", "device_work"))


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:syncbench")
def test_a_case_that_was_counted_without_a_part_undercounts(monkeypatch, tmp_path):
    (tmp_path / "case.py").write_text(
        "import torch\ndef before(device): return torch.ones(1, device=device).neg\nafter = before\n"
    )
    monkeypatch.delattr(torch._C, "_accelerator_synchronizeDevice")
    runs = run_cases([tmp_path / "case.py"], backend="cuda", counts_only=True).runs
    assert {(run.undercounts, run.partial) for run in runs} == {(True, False)}


def test_each_private_name_in_use_belongs_to_a_part():
    listed = {word for part in PARTS.values() for word in re.findall(r"\w+", part.needs)}
    of_python = {"_getframe", "_asdict", "_showwarnmsg", "_filters_mutated"}
    used = {
        node.attr
        for file in [*ROOT.glob("syncbench/_cuda/*.py"), ROOT / "syncbench/_hooks/dynamo.py"]
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr)
        if ast.unparse(node.value) != "self"
    }
    assert used - of_python - listed == set()

"""Tensor files, which are read with no torch."""

import argparse
import os
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn

from syncbench._capture.tensors.reading import summary_of
from syncbench._same_results.checkpoints import read_checkpoints
from syncbench._same_results.gaps import numbers
from syncbench._same_results.judge import overall
from tests.compare.trials import verdicts


def tensors():
    torch.manual_seed(0)
    base = torch.randn(600, 500)
    kinds = (torch.float64, torch.float16, torch.bfloat16, torch.int64, torch.uint16, torch.bool)
    return {
        **{str(kind): (base[:40] * 9).abs().to(kind) for kind in kinds},
        "large": base,
        "view": base.T[3:90:2, 5:],
        "scalar": torch.tensor(float("nan")),
        "empty": torch.zeros(0, 3),
        "complex": torch.complex(base[0], base[1]),
    }


def assert_read_as(path, expected):
    read = {kept.name: kept.end for kept in read_checkpoints({"f": path}, []) if kept.role == "saved"}
    assert read.keys() == {f"f: {name}" for name in expected}
    for name, tensor in expected.items():
        ours, torchs = read[f"f: {name}"], summary_of(tensor)
        assert (ours.digest, ours.shape, ours.not_finite) == (torchs.digest, torchs.shape, torchs.not_finite)
        assert numbers(ours.sketch) == pytest.approx(numbers(torchs.sketch))


def test_torch_save(tmp_path):
    torch.save(tensors(), tmp_path / "any name")
    assert_read_as(tmp_path / "any name", tensors())


@pytest.mark.libraries
def test_safetensors(tmp_path):
    from safetensors.torch import save_file

    packed = {name: tensor.contiguous() for name, tensor in tensors().items()}
    save_file(packed, tmp_path / "model.safetensors", metadata={"format": "pt"})
    assert_read_as(tmp_path / "model.safetensors", packed)


def test_whole_modules_and_foreign_objects_are_read_and_run_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    model = nn.Sequential(nn.Linear(2, 2))
    circle = [Trap(), {1, 2}, Path("a"), argparse.Namespace(scale=torch.ones(2))]
    circle.append(circle)
    torch.save({"model": model, "rest": circle}, tmp_path / "f")
    expected = {
        "model.0.weight": model[0].weight,
        "model.0.bias": model[0].bias,
        "rest.3.scale": torch.ones(2),
    }
    assert_read_as(tmp_path / "f", expected)
    assert not (tmp_path / "ran").exists()


def test_other_files_are_passed_over_and_damaged_ones_are_named(tmp_path):
    torch.save(torch.ones(3), tmp_path / "old", _use_new_zipfile_serialization=False)
    torch.save(torch.ones(3), tmp_path / "cut")
    os.truncate(tmp_path / "cut", 500)
    for name, content in {"empty": b"", "json": b'{"abcd":{}}', "pickle": pickle.dumps([1])}.items():
        (tmp_path / name).write_bytes(content)
    read = read_checkpoints({path.name: path for path in tmp_path.iterdir()}, [])
    assert [(kept.name, kept.end) for kept in read] == [("cut", None), ("old", None)]


def train(name="last.pt", fused=None, order=1, stale=False, saves=True, on_host=True, scale=1):
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
    optimizer = torch.optim.AdamW(list(model.parameters())[::order], lr=1e-5, fused=fused)
    for _ in range(5):
        earlier = {key: value.clone() for key, value in model.named_parameters()}
        loss = model(torch.randn(16, 8)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    weights = model.state_dict() | (earlier if stale else {})
    loss = scale * (loss.item() if on_host else loss.detach())
    if saves:
        torch.save({"model": weights, "optimizer": optimizer.state_dict(), "loss": loss}, name)


@pytest.mark.parametrize(
    ("change", "outcome", "detail"),
    [
        ({"order": -1}, "same", "equal bit for bit"),
        ({"name": "other.pt"}, "same", "equal bit for bit"),
        ({"fused": True}, "equal up to rounding", "last.pt: "),
        ({"on_host": False}, "equal up to rounding", "1 of"),
        ({"on_host": False, "scale": 2}, "changed", "last.pt: loss differs by 1 of its size"),
        ({"stale": True}, "changed", "of how far training moved it"),
        ({"saves": False}, "changed", "only before has last.pt: "),
    ],
    ids=str,
)
def test_checkpoints(change, outcome, detail):
    checks = verdicts(train, **change)
    assert checks["parameters"].passed
    assert checks["saved tensors"].outcome == outcome, checks["saved tensors"].detail
    assert detail in checks["saved tensors"].detail


def test_a_program_that_trains_nothing_is_checked_by_its_saved_outputs():
    def predict(scale=1):
        torch.save(scale * nn.Linear(3, 3)(torch.ones(3)), "predictions.pt")

    assert overall(list(verdicts(predict).values())) == "same"
    assert overall(list(verdicts(predict, scale=1.01).values())) == "changed"

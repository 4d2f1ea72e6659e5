"""Tensor files, which are read with no torch."""

import argparse
import datetime
import gzip
import os
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from syncbench._capture.tensors.reading import summary_of
from syncbench._record.result import Run
from syncbench._render.view.checks import clause
from syncbench._same_results.gaps import numbers
from syncbench._same_results.judge import Judge, overall
from syncbench._same_results.written_files import read_files
from tests.compare.trials import trial, verdicts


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
    read = {kept.name: kept.end for kept in read_files({"f": path})["f"].tensors}
    assert read.keys() == {f"f: {name}" for name in expected}
    for name, tensor in expected.items():
        ours, torchs = read[f"f: {name}"], summary_of(tensor)
        assert (ours.digest, ours.shape, ours.not_finite) == (torchs.digest, torchs.shape, torchs.not_finite)
        assert numbers(ours.sketch) == pytest.approx(numbers(torchs.sketch))


def test_torch_save(tmp_path):
    torch.save(tensors(), tmp_path / "any name")
    assert_read_as(tmp_path / "any name", tensors())


def test_the_old_format_and_plain_pickles(tmp_path):
    typed = {name: tensor for name, tensor in tensors().items() if tensor.dtype != torch.uint16}
    torch.save(typed, tmp_path / "old", _use_new_zipfile_serialization=False)
    assert_read_as(tmp_path / "old", typed)
    (tmp_path / "plain").write_bytes(pickle.dumps(typed))
    assert_read_as(tmp_path / "plain", typed)


@pytest.mark.parametrize(
    "save",
    [
        lambda arrays, file: np.savez(file, **arrays),
        lambda arrays, file: np.savez_compressed(file, **arrays),
        torch.save,
        pickle.dump,
        lambda arrays, file: pickle.dump(arrays, file, protocol=5),
    ],
)
def test_numpy_arrays(tmp_path, save):
    expected = {name: tensor for name, tensor in tensors().items() if tensor.dtype != torch.bfloat16}
    expected["by columns"] = expected["large"].T
    with open(tmp_path / "f", "wb") as file:
        save({name: tensor.numpy() for name, tensor in expected.items()}, file)
    assert_read_as(tmp_path / "f", expected)


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_a_distributed_checkpoint(tmp_path):
    from torch.distributed import checkpoint

    expected = {"large": tensors()["large"], "ramp": torch.arange(3)}
    checkpoint.save({**expected, "step": 7}, checkpoint_id=tmp_path, no_dist=True)
    [shard] = tmp_path.glob("*.distcp")
    assert_read_as(shard, expected)
    assert read_files({"f": shard})["f"].cells.values == {("step",): 7}


def test_tensorboard_events_are_read_without_their_times(tmp_path):
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    scalar = field(1, field(1, b"loss") + b"\x15" + struct.pack("<f", 0.5))
    events = [field(3, b"brain.Event:2"), b"\x10\x81\x01" + field(5, scalar)]
    records = (b"\x09" + struct.pack("<d", 1.8e9) + event for event in events)
    (tmp_path / "f").write_bytes(b"".join(struct.pack("<QI", len(r), 0) + r + bytes(4) for r in records))
    values = read_files({"f": tmp_path / "f"})["f"].cells.values
    assert {place: value for place, value in values.items() if place[0] == "loss"} == {
        ("loss", 0): 0.5,
        ("loss", 0, "step"): 129,
    }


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


def tagged(value):
    tensor = torch.full((3,), value)
    tensor.split = "validation"
    return tensor


def write(name, content):
    Path(name).write_bytes(content)


WRITERS = {
    "tagged tensor": (lambda x: torch.save(tagged(x), "f"), "changed"),
    "sparse tensor": (lambda x: torch.save((x * torch.eye(2)).to_sparse(), "f"), "changed"),
    "array": (lambda x: np.save("f", np.full(3, x)), "changed"),
    "array in a dict": (lambda x: np.save("f", {"a": np.full(3, x)}), "changed"),
    "small beside large": (lambda x: np.save("f", np.array([1e7, x, 1, 1], "float32")), "changed"),
    "labels": (lambda x: np.save("f", np.array([f"class {x}"])), "differ"),
    "number": (lambda x: torch.save({"w": torch.ones(2), "best": np.float64(x)}, "f"), "differ"),
    "attribute": (lambda x: torch.save(argparse.Namespace(best=x), "f"), "differ"),
    "name": (lambda x: torch.save(torch.ones(2), f"accuracy {x}.pt"), "differ"),
    "unknown format": (lambda x: write("f", b"\0" + str(x).encode()), "differ"),
    "damaged archive": (lambda x: write("f", b"PK\3\4\0" + str(x).encode()), "differ"),
    "one more file": (lambda x: [write(f"{n}.txt", b"a") for n in range(int(x))], "differ"),
    "printed": (print, "differ"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_whatever_is_written_counts(kind):
    writer, outcome = WRITERS[kind]

    def program(x=1.0):
        print("done")
        writer(x)

    assert overall(list(verdicts(program).values())) == "same"
    assert overall(list(verdicts(program, x=2.0).values())) == outcome
    if kind != "printed":
        assert verdicts(program, same=["*"], x=2.0)["*"].outcome == "changed"


def test_the_first_line_names_the_place_and_what_could_not_be_read():
    def program(loss=0.5):
        write("state.bin", b"\0" + os.urandom(16))
        print("start\nloss", loss)

    def first_line(**change):
        run = Run(name="p", variant="after", source="sim", steps=0, sites=[], checks=[])
        run.checks = list(verdicts(program, **change).values())
        return "".join(getattr(part, "text", part) for part in clause([run]))

    unread = "not checked (files): state.bin cannot be read"
    assert first_line().endswith("state.bin cannot be read")
    assert first_line(loss=0.6) == f"results differ (printed text): line 2 of stdout; {unread}"


@pytest.mark.parametrize(("content", "detail"), [(None, "neither side wrote"), (b"", "empty")])
def test_a_required_file_must_hold_something(content, detail):
    check = verdicts(lambda: content is None or write("f", content), same=["f"])["f"]
    assert (check.outcome, check.passed, detail in check.detail) == ("not checked", False, True)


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


LOSSES = [0.9, 0.7, 0.6]
TABLES = {
    "durations": (lambda took, x: [[took * n, loss * x] for n, loss in enumerate(LOSSES * 200, 1)], "same"),
    "time stamps": (lambda took, x: [[1.8e9 + took, loss * x] for loss in LOSSES], "equal up to rounding"),
    "counts": (lambda _, x: [50_000, 25_600_000, 0.45 * x], "same"),
    "too long": (lambda took, x: [[took * n**1.5, x] for n in range(9000)], "not checked"),
    "too many stamps": (lambda took, x: [[1.8e9 + took, x]] * 9000, "not checked"),
}


@pytest.mark.parametrize("kind", TABLES)
def test_times_and_counts_in_an_array_excuse_nothing_beside_them(kind):
    table, honest = TABLES[kind]

    def side(took, x=1.0):
        return trial(lambda: np.save("log", table(took, x)))

    before = side(0.5)
    before.repeat = lambda _: side(35e6 if "stamps" in kind else 500.0)
    judge = Judge(before)
    assert overall(judge.checks(side(0.25))) == honest
    assert overall(judge.checks(side(0.25, x=1.1))) == ("not checked" if kind == "too long" else "changed")


MASK = torch.full((6, 6), -torch.inf)


@pytest.mark.parametrize(
    ("before", "after", "outcome"),
    [
        (torch.arange(4).double() / 7, torch.arange(4) / 7, "equal up to rounding"),
        (torch.arange(4), torch.arange(4.0), "differ"),
        (MASK.triu(1), MASK.tril(-1), "changed"),
        (MASK.triu(1), -(-MASK).triu(1), "equal up to rounding"),
        ({"weight": torch.ones(2)}, {"_orig_mod.weight": torch.ones(2)}, "differ"),
    ],
    ids=["float", "indices", "mask", "negative zeros", "key"],
)
def test_the_type_the_key_and_the_place_of_infinities_count(before, after, outcome):
    checks = verdicts(lambda saved: torch.save(saved, "f"), {"saved": before}, saved=after)
    assert checks["saved tensors"].outcome == outcome


@pytest.mark.parametrize(("loss", "outcome"), [(0.5, "same"), (0.6, "changed")])
def test_a_gzipped_file_is_read_without_its_time(loss, outcome):
    def program(loss=0.5, time=1):
        write("log.csv.gz", gzip.compress(b"step,loss\n1,%r\n" % loss, mtime=time))

    check = verdicts(program, same=["*"], loss=loss, time=2)["*"]
    assert check.outcome == outcome
    assert ("loss in row 1" in check.detail) == (outcome == "changed")


@pytest.mark.parametrize(("shared", "outcome"), [(set(), "changed"), ({"labels.txt"}, "same")])
def test_the_order_of_lines_counts_in_a_file_that_one_of_several_ranks_wrote(shared, outcome):
    before, after = (
        trial(write, same=["*"], name="labels.txt", content=lines) for lines in (b"cat\ndog", b"dog\ncat")
    )
    before.is_parallel, before.shared_files = True, shared
    assert overall(Judge(before).checks(after)) == outcome


def test_to_give_up_bits_is_no_rounding():
    def program(dtype=torch.float32):
        torch.save(torch.randn(4).to(dtype), "f")

    assert verdicts(program, dtype=torch.float16)["saved tensors"].outcome == "changed"


def test_a_checkpoint_may_hold_the_date():
    def side(seconds):
        took = datetime.timedelta(seconds=seconds)
        at = datetime.datetime(2026, 1, 1) + took
        return trial(lambda: torch.save({"at": at, "day": at.date(), "took": took}, "f"))

    before = side(1.5)
    before.repeat = lambda _: side(1e6)
    assert overall(Judge(before).checks(side(2.25))) == "same"

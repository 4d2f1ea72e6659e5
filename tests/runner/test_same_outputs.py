import dataclasses
import enum
import math
import random
from pathlib import Path
from types import SimpleNamespace

import numpy
import pandas
import pytest
import torch
from torch import tensor

from syncbench._runner.same_outputs import compare
from syncbench._runner.snapshots import snapshot

NAN, INF = math.nan, math.inf


def compared(seen, wanted):
    return compare({"step 1": snapshot(seen)}, {"step 1": snapshot(wanted)})


class Slotted:
    __slots__ = ("unset", "x")

    def __init__(self, x):
        self.x = x


def own_classes(value):
    """Each variant runs the case file anew, and so has classes of its own."""
    metrics = dataclasses.make_dataclass("Metrics", ["loss"], slots=True)
    mode = enum.Enum("Mode", ["TRAIN"])
    return {mode.TRAIN: metrics(tensor(value)), "mode": mode.TRAIN}


@pytest.mark.parametrize(
    ("seen", "wanted"),
    [
        (tensor([NAN, INF, -INF, 1.0]), tensor([NAN, INF, -INF, 1.0 + 1e-6])),
        (tensor([1 + 1j]), tensor([1 + 1j])),
        (torch.empty(0, 3), torch.empty(0, 3)),
        (NAN, NAN),
        (0.1, tensor(0.1)),
        (tensor([0.1], dtype=torch.float16), 0.1),
        (sum(tensor(0.1).item() for _ in range(1000)), tensor(100.0).item()),
        ([[1, 2], [3, 4]], tensor([[1, 2], [3, 4]])),
        ([tensor(1.5), tensor(True)], (1.5, True)),
        (numpy.arange(4.0)[::-1], tensor([3.0, 2, 1, 0], dtype=torch.float64)),
        (numpy.float32(2), 2),
        (numpy.mean([0.1, 0.2]), tensor([0.1, 0.2]).mean()),
        (numpy.ones(2, ">f4"), torch.ones(2)),
        (Path("a") / "b", Path("a/b")),
        (pandas.DataFrame({"loss": [1.0, NAN], "name": ["a", "b"]}), [[1.0, "a"], [NAN, "b"]]),
        (numpy.array(["a", "b"]), ["a", "b"]),
        (torch.eye(2).to_sparse(), torch.eye(2)),
        (tensor([1.0]).to(torch.float8_e4m3fn), tensor([1.0]).to(torch.float8_e4m3fn)),
        ({"a": "x", "b": {1, 2}, "c": torch.float16}, {"c": torch.float16, "b": {2, 1}, "a": "x"}),
        (tensor([[1.0, 2.0]]).max(1), (tensor([2.0]), tensor([1]))),
        (own_classes(1.0), own_classes(1.0)),
        (10**400, 10**400),
    ],
)
def test_same(seen, wanted):
    for comparison in (compared(seen, wanted), compared(wanted, seen)):
        assert comparison.compared
        assert comparison.first_mismatch is None


@pytest.mark.parametrize(
    ("seen", "wanted", "mismatch", "largest"),
    [
        (tensor([1.0, 2.5]), tensor([1.0, 2.0]), ": 1 of 2 values differ", 0.5),
        (tensor([NAN]), tensor([1.0]), ": 1 of 1 values differ", INF),
        (tensor([INF]), tensor([-INF]), ": 1 of 1 values differ", INF),
        (tensor([2**60 + 1, 3]), tensor([2**60, 1]), ": 2 of 2 values differ", 2),
        (torch.ones(2, 1), torch.ones(2), ": shape [2, 1], not [2]", None),
        (torch.ones(2).half(), torch.ones(2), ": torch.float16, not torch.float32", 0),
        (1_000_001, 1_000_000, ": 1000001, not 1000000", 1),
        (100_000_001, 100_000_000, ": 100000001, not 100000000", 1),
        (1.0, INF, ": 1, not inf", INF),
        (NAN, tensor(1.0), ": nan, not 1", INF),
        (None, tensor(1.0), ": None, not a tensor", None),
        (torch.ones(2), 1.0, ": a sequence of 2, not 1.0", None),
        ([1], [1, 2], ": a sequence of 1, not a sequence of 2", None),
        ({"a": 1}, {"b": 1}, ": the keys ['a'], not the keys ['b']", None),
        ({"a": [0, "x"]}, {"a": [0, "y"]}, "['a'][1]: 'x', not 'y'", 0),
        (SimpleNamespace(x=tensor(2.0)), SimpleNamespace(x=tensor(1.0)), "['x']: 1 of 1 values differ", 1),
        (Slotted(2), Slotted(1), "['x']: 2, not 1", 1),
        ({"a": tensor(2)}.values(), {"a": tensor(1)}.values(), "[0]: 1 of 1 values differ", 1),
        (own_classes(3.0), own_classes(1.0), "['<Mode.TRAIN: 1>']['loss']: 1 of 1 values differ", 2),
    ],
)
def test_different(seen, wanted, mismatch, largest):
    comparison = compared(seen, wanted)
    assert (comparison.first_mismatch, comparison.largest_difference) == (f"step 1{mismatch}", largest)


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64]
)
def test_the_tolerances_are_torchs(dtype):
    draws, verdicts = random.Random(0), set()
    for _ in range(200):
        wanted = 10 ** draws.uniform(-6, 3)
        pair = [tensor(value, dtype=dtype) for value in (wanted * (1 + 10 ** draws.uniform(-9, 0)), wanted)]
        try:
            torch.testing.assert_close(*pair)
            is_close = True
        except AssertionError:
            is_close = False
        assert (compared(*pair).first_mismatch is None) == is_close
        verdicts.add(is_close)
    assert verdicts == {True, False}


def test_a_snapshot_outlasts_changes():
    model, array, history = torch.nn.Linear(1, 1), numpy.zeros(1), [1]
    kept = snapshot((model, array, history))
    bias = model.bias.item()
    torch.nn.init.constant_(model.bias, 9)
    array += 1
    history.append(2)
    assert (kept[0]["bias"].item(), kept[1].item(), kept[2]) == (bias, 0, [1])


def test_what_has_no_value_is_named_and_not_counted():
    cycle = []
    cycle.append(cycle)
    meta = torch.empty(1, device="meta")
    comparison = compared([cycle, iter("a"), None, meta], [cycle, iter("b"), None, meta])
    assert (comparison.compared, comparison.skipped_types) == (
        0,
        {"cycle", "str_ascii_iterator", "meta tensor"},
    )


def test_the_summary_says_where_the_largest_difference_is():
    assert compared([1.5, 9], [1, 2]).summary("before") == (
        "differs from before at step 1[0]: 1.5, not 1; largest difference 7, at step 1[1]"
    )

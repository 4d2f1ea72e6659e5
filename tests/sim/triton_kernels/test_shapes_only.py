"""With `--shapes-only`, kernels and compiled graphs on tensors that have no values compute nothing."""

import pytest
import torch

from syncbench._capture import backends
from syncbench._options import RunOptions
from syncbench._sim.device import values
from tests.sim.observe import kinds

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")

pytestmark = pytest.mark.filterwarnings("ignore:syncbench")


@pytest.fixture(autouse=True)
def shapes_only():
    with backends.running("sim", options=RunOptions(shapes_only=True)):
        yield


@triton.jit
def put(value, where):
    tl.store(where, value)


@triton.jit
def pick(source, positions, picked):
    position = tl.load(positions + tl.program_id(0))
    target = picked + position
    put(tl.load(source + position), target)


def test_a_kernel_on_a_tensor_without_values_is_skipped_and_only_its_output_is_invented():
    source, positions = torch.ones(1 << 30, device="cuda"), torch.arange(2, device="cuda")
    picked = torch.full((2,), torch.nan, device="cuda")
    pick[(1 << 30,)](source, positions, picked)  # were it run, it would read far past `positions`
    assert [values.is_invented(each) for each in (positions, picked)] == [False, True]
    assert (positions.tolist(), picked.tolist()) == ([0, 1], [0, 0])


def test_a_kernel_on_small_tensors_runs_and_passes_on_what_was_invented():
    real, picked = torch.full((2, 2), 3.0, device="cuda")[0], torch.zeros(2, device="cuda")
    positions = torch.arange(2, device="cuda")
    pick[(2,)](real, positions, picked)
    assert (picked.tolist(), values.is_invented(picked)) == ([3, 3], False)
    pick[(2,)](torch.ones(2, 1 << 20, device="cuda").sum(1), positions, picked)
    assert values.is_invented(picked)


def test_a_compiled_model_keeps_its_counts():
    layer = torch.nn.Linear(1 << 15, 1 << 15, device="cuda")
    forward = torch.compile(lambda x: layer(x)[:, [0, 2]].sum(), fullgraph=True)
    x = torch.ones(1 << 12, 1 << 15, device="cuda")
    assert kinds(lambda: forward(x).backward()) == []
    assert values.has_no_values(layer.weight.grad)

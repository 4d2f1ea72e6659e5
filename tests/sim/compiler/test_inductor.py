"""The counts of compiled code are those of real inductor on the stub runtime, on torch 2.14.1 and 2.16.0."""

import pytest
import torch

from syncbench._sim.private.internals import RELEASE
from tests.exams import compiled_exam
from tests.sim.observe import syncs

pytestmark = pytest.mark.filterwarnings("ignore")
RULES = {
    "y = x * torch.tensor(0.5, device='cuda'); y[0] = 1.0": 0,
    "y = x[:, [3, 0]] + x[torch.arange(4), :2]": 0,
    "y = x[torch.tensor([0, 2])]": 1,
    "y = x[host_index] + x[host_index]": 2,
    "y = x[n] + torch.tensor(2.0, device='cuda')": 1,
    "y = x[:n] + torch.tensor(2.0, device='cuda')": 2,
    "n.tolist(); y = x + 1": 1,
    "x[mask] = scalar": 0,
    "x[mask] = host_scalar": 1,
    "x[0] = host_scalar": 1,
    "x.fill_(host_scalar)": 1,
    "y = x.clamp(min=host_scalar)": 0,
    "x.copy_(pinned, non_blocking=True)": 1,
    "pinned.copy_(x, non_blocking=True)": 1,
    "y = x.to('cpu', non_blocking=True).sum()": 1,
    "y = x.cpu().cuda()": 2,
    "y = (host_scalar * 2).cuda() + x": 1,
    "y = torch.ones(3, device='cuda').cpu()": 0,
    "y = pinned.cuda(); y = x + 1": 0,
    "y = torch.stack([scalar, scalar]) + torch.tensor([scalar, scalar], device='cuda')": 3,
    "y = torch.linspace(0, scalar, 5, device='cuda')": 0,
    "x[1, n] = 2; y = x + torch.tensor(2.0, device='cuda')": 0 if RELEASE >= (2, 15) else 2,
    "x[n] = scalar; y = x + torch.tensor(2.0, device='cuda')": 0 if RELEASE >= (2, 15) else 1,
    "x[n] = host_scalar; y = x + torch.tensor(2.0, device='cuda')": 1,
}


@pytest.mark.parametrize("source", RULES)
def test_each_rule(source):
    x = torch.ones(4, 5, device="cuda")
    names = {"torch": torch, "x": x, "mask": x > 0, "scalar": x[0, 0] / 2, "n": x[0, 0].long()}
    names |= {"pinned": x.cpu().pin_memory(), "host_scalar": torch.tensor(0.5), "host_index": torch.arange(2)}
    step, parameters = compiled_exam.as_function(source, names)
    assert len(syncs(lambda: step(*map(names.get, parameters)))) == RULES[source]


@pytest.mark.skipif(RELEASE < (2, 12), reason="its Dynamo cannot trace one of these programs")
def test_a_sample_of_the_recorded_counts(sim):
    """`python -m tests.exams.compiled_exam check` tries them all."""
    rows = [row for row in compiled_exam.recorded() if row[0] == "programs"][::12]
    found = [
        compiled_exam.syncs_of(compiled_exam.group(name)[label], compiled_exam.watched)
        for name, label, _ in rows
    ]
    assert found == [expected for _, _, expected in rows]
    if RELEASE < (2, 14):  # which cannot trace the pin_memory() in one of them
        sim.session.notes.clear()

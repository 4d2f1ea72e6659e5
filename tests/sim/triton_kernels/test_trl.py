"""TRL's trainers compute their losses with Triton kernels, in bf16."""

import importlib.util
import math
import sys

import pytest
import torch

from syncbench._options import RunOptions
from syncbench._profile.program import profile
from tests.support import EXAMS

pytestmark = [
    pytest.mark.libraries,
    pytest.mark.skipif(not all(map(importlib.util.find_spec, ("triton", "trl", "peft"))), reason="needs TRL"),
]


def test_the_fused_log_probabilities_and_their_gradients_are_torchs(sim):
    from trl.kernels import selective_log_softmax_and_entropy

    torch.manual_seed(0)
    logits = torch.randn(2, 3, 50, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    tokens = torch.randint(50, (2, 3), device="cuda")
    fused, entropy = selective_log_softmax_and_entropy(logits, tokens)
    all_plain = logits.float().log_softmax(-1)
    plain = all_plain.gather(-1, tokens[..., None])[..., 0]
    torch.testing.assert_close((fused, entropy), (plain, -(all_plain * all_plain.exp()).sum(-1)))
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), logits) for each in (fused, plain)))


@pytest.mark.parametrize("trainer", ["sft", "grpo"])
def test_a_trainer_runs_with_its_defaults(trainer, tmp_path):
    command = [sys.executable, str(EXAMS / "programs" / "trl_lora.py"), trainer]
    run = profile(command, RunOptions(backend="sim"), cwd=tmp_path)
    assert (run.failure, run.training.updates) == (None, 3)
    assert any(site.file.startswith("trl/") and site.per_step for site in run.sites)
    assert not [site for site in run.sites if site.file.startswith("triton/")]
    assert math.isfinite(float((tmp_path / "loss.txt").read_text()))

"""Real libraries with tiny models, under `profile`."""

import sys
import sysconfig
from collections import Counter
from pathlib import Path

import pytest

from syncbench._options import RunOptions
from syncbench._profile.program import profile
from syncbench._record.store import load
from tests.support import EXAMS, syncbench

pytestmark = pytest.mark.libraries

ACCELERATE = Path(sysconfig.get_path("scripts")) / "accelerate"
COMMANDS = {
    "trainer": [sys.executable],
    "diffusion_ema": [str(ACCELERATE), "launch", "--num_processes=1", "--mixed_precision=fp16"],
}

LIGHTNING = """
import lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch, index):
        assert batch.is_cuda
        loss = self.layer(batch).square().mean()
        self.log("loss", loss, prog_bar=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

trainer = lightning.Trainer(
    accelerator="gpu", precision="16-mixed", max_epochs=1, accumulate_grad_batches=2, logger=False
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(20, 4), batch_size=2))
"""

GENERATE = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel

config = GPT2Config(vocab_size=64, n_embd=16, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0)
GPT2LMHeadModel(config).save_pretrained("model")
model = GPT2LMHeadModel.from_pretrained("model", device_map="auto")
assert model.device.type == "cuda"
model.generate(torch.ones(1, 3, dtype=torch.long, device="cuda"), min_new_tokens=6, max_new_tokens=6)
"""


def simulated(program, folder):
    run = profile(
        [*COMMANDS[program], str(EXAMS / "programs" / f"{program}.py")], RunOptions(backend="sim"), cwd=folder
    )
    assert run.failure is None
    return run


def by_line(run):
    counts = Counter()
    for site in run.sites:
        counts[site.file, site.line] += site.count
    return counts


@pytest.mark.extended
def test_trainer(tmp_path):
    run = simulated("trainer", tmp_path)
    assert (run.syncs, run.training.micro_batches, run.training.updates) == (70, 8, 4)
    (nan_filter,) = [site for site in run.sites if "logging_nan_inf_filter" in site.statement]
    assert (nan_filter.file, nan_filter.count, nan_filter.per_step) == ("transformers/trainer.py", 16, 4)
    assert nan_filter.caller.statement.endswith(".train()")
    assert run.environment.libraries["transformers"] == "5.27.1"


@pytest.mark.extended
def test_accelerate_launch_with_fp16_and_diffusers(tmp_path):
    run = simulated("diffusion_ema", tmp_path)
    assert (run.training.micro_batches, run.training.updates) == (8, 4)
    per_update = {
        site.function: site.per_step
        for site in run.sites
        if site.kind == "read" and "item()" in site.statement
    }
    assert per_update == {"<module>": 2, "_maybe_opt_step": 1}


@pytest.mark.extended
def test_lightning(tmp_path):
    run = profile([sys.executable, "-c", LIGHTNING], RunOptions(backend="sim"), cwd=tmp_path)
    assert (run.failure, run.training.micro_batches, run.training.updates) == (None, 10, 5)
    steady = {site.file for site in run.sites if site.per_step}
    assert "torch/amp/grad_scaler.py" in steady
    assert any(file.startswith("lightning/") for file in steady)


def test_generate_takes_a_step_for_each_token(tmp_path):
    run = profile([sys.executable, "-c", GENERATE], RunOptions(backend="sim"), cwd=tmp_path)
    assert (run.failure, run.step_basis, run.steps) == (None, "module", 6)
    assert any(site.file.startswith("transformers/generation/") and site.per_step for site in run.sites)


@pytest.mark.nullcuda
@pytest.mark.parametrize(("program", "total"), [("trainer", 70), ("diffusion_ema", 137)])
def test_both_backends_agree_site_by_site(tmp_path, program, total):
    script = str(EXAMS / "programs" / f"{program}.py")
    without_cudnn = f"import runpy, waits; runpy.run_path({script!r}, run_name='__main__')"
    finished = syncbench(
        "profile", "--out", tmp_path, "--", sys.executable, "-c", without_cudnn, nullcuda=True
    )
    assert finished.returncode == 0, finished.stderr
    (observed,) = load(tmp_path / "result.json").runs
    predicted = simulated(program, tmp_path)
    assert (observed.source, observed.syncs) == ("cuda", total)
    assert by_line(predicted) == by_line(observed)

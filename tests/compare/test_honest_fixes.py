"""Honest fixes to programs that log, save and show progress as their libraries do by default."""

import sys

import pytest

from syncbench._record import store
from syncbench._record.result import AGREEING
from syncbench._same_results.judge import overall
from tests.support import EXAMS, syncbench

pytestmark = pytest.mark.extended

PLAIN = """
import json, logging, os, time, uuid, torch
model = torch.nn.Linear(8, 8).cuda()  # and no seed
optimizer = torch.optim.AdamW(model.parameters())
os.makedirs(folder := f"runs/{uuid.uuid4().hex}")
logging.basicConfig(filename=f"{folder}/log", format="%(asctime)s %(process)d %(message)s", level="INFO")
total, began = 0, time.time()
start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
start.record()
for step in range(6):
    loss = model(torch.randn(4, 8, device="cuda")).square().mean()
    optimizer.zero_grad(); loss.backward(); optimizer.step()
    total += loss.item()
end.record(); end.synchronize()
logging.info("mean loss %.4f", total / 6)
print(f"loss {total / 6:.4f}, {6 / (time.time() - began):.1f} it/s, {start.elapsed_time(end):.2f} ms")
json.dump({"loss": float(total), "began": began, "in": os.path.abspath(folder)}, open(f"{folder}/a", "w"))
"""
TRAINER = """
import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
config = GPT2Config(vocab_size=64, n_positions=16, n_embd=16, n_layer=1, n_head=2)
data = [{"input_ids": row, "labels": row} for row in torch.randint(1, 64, (16, 16))]

class Counting(Trainer):
    tokens = 0
    def training_step(self, model, inputs, *arguments):
        self.tokens += (inputs["labels"] > 1).sum().item()
        return super().training_step(model, inputs, *arguments)

arguments = TrainingArguments("out", max_steps=4, logging_steps=2, eval_strategy="steps")
trainer = Counting(GPT2LMHeadModel(config), arguments, train_dataset=data, eval_dataset=data)
trainer.save_metrics("train", trainer.train().metrics)
print("tokens", int(trainer.tokens))
"""
LIGHTNING = """
import lightning, torch

class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.total = torch.nn.Linear(8, 1), 0
    def training_step(self, batch):
        loss = self.net(batch).square().mean()
        self.total += loss.item()
        self.log("loss", loss, prog_bar=True)
        return loss
    def validation_step(self, batch):
        self.log("val_loss", self.net(batch).square().mean())
    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

model, loader = Regression(), torch.utils.data.DataLoader(torch.randn(32, 8), batch_size=4, shuffle=True)
lightning.Trainer(max_epochs=2, log_every_n_steps=4).fit(model, loader, loader)
print(f"total {model.total:.4f}")
"""
DIFFUSERS = (
    "import logging\nlogging.basicConfig(format='%(asctime)s %(name)s %(message)s', level='INFO')\n"
    + (EXAMS / "programs/diffusion_ema.py").read_text()
    + """
from diffusers import DDPMPipeline
print(f"loss {running:.4f}")
accelerator.save_state("checkpoint")
pipeline = DDPMPipeline(accelerator.unwrap_model(unet), scheduler)
pipeline(num_inference_steps=2).images[0].save("sample.png")
pipeline.save_pretrained("pipeline")
"""
)
ON_DEVICE = ("loss.item()", "loss.detach().double()")


@pytest.mark.parametrize(
    ("program", "fix"),
    [
        pytest.param(PLAIN, ON_DEVICE, id="plain"),
        pytest.param(TRAINER, (".sum().item()", ".sum()"), id="Trainer", marks=pytest.mark.libraries),
        pytest.param(LIGHTNING, ON_DEVICE, id="Lightning", marks=pytest.mark.libraries),
        pytest.param(DIFFUSERS, ON_DEVICE, id="diffusers", marks=pytest.mark.libraries),
    ],
)
def test_it_passes(project, tmp_path, program, fix):
    project.commit({"train.py": program})
    project.write({"train.py": program.replace(*fix)})
    options = ["--backend", "sim", "--out", tmp_path / "out", "--", sys.executable, "train.py"]
    done = syncbench("compare", "HEAD", ".", *options, env={"TMPDIR": str(tmp_path)}, timeout=1200)
    assert done.returncode == 0, done.stdout + done.stderr
    before, after = store.load(tmp_path / "out/result.json").runs
    assert overall(after.checks) in AGREEING, after.checks
    assert {"files", "printed text"} <= {check.name for check in after.checks}
    assert after.syncs < before.syncs

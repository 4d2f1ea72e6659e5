"""A Trainer run with one NaN and one infinite loss. It writes the losses that the Trainer logs."""

import json
import math
import tempfile
from pathlib import Path

import torch
from transformers import Trainer, TrainingArguments


class Regression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 1)

    def forward(self, features, fault):
        # Added as a constant, the fault spoils the loss and leaves the gradients finite.
        return {"loss": self.linear(features).square().mean() + fault.sum()}


torch.manual_seed(0)
faults = {2: math.nan, 5: math.inf}
data = [{"features": torch.randn(4), "fault": torch.tensor(faults.get(index, 0.0))} for index in range(8)]
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        train_sampling_strategy="sequential",
        logging_steps=2,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = Trainer(Regression(), arguments, train_dataset=data)
    trainer.train()
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
Path("losses.json").write_text(json.dumps({"loss": losses}))

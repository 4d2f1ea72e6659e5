"""Runs the real Trainer, and accelerate with diffusers' EMAModel, beside the cases. Prints JSON.

A process of its own, because these libraries remember that they once saw a GPU.
"""

import json
import math
import sys
import tempfile

import torch

import syncbench
from syncbench.cases import ema_update, loss_accumulation

ACCUMULATION, LOG_EVERY = 2, 2
POISON = [0, 0, math.nan, 0, 0, math.inf, 0, 0, -math.inf, 0, 0, 0]
"""Added to the loss of each micro-batch in turn. It leaves the gradients as they were."""


class PoisonedRegression(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.losses = []

    def forward(self, inputs):
        loss = self.layer(inputs).square().mean() + POISON[len(self.losses)]
        self.losses.append(loss.detach() / ACCUMULATION)
        return {"loss": loss}


def trainer():
    from transformers import Trainer, TrainingArguments

    torch.manual_seed(0)
    model = PoisonedRegression()
    with tempfile.TemporaryDirectory() as folder, syncbench.watch() as recording:
        arguments = TrainingArguments(
            folder,
            num_train_epochs=1,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=ACCUMULATION,
            logging_steps=LOG_EVERY,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
        )
        real = Trainer(
            model, arguments, train_dataset=[{"inputs": row} for row in torch.randn(2 * len(POISON), 4)]
        )
        real.train()
    at_the_filter = [
        sync
        for sync in recording.syncs
        if sync.file == "transformers/trainer.py" and "isnan" in sync.site.statement
    ]
    logged = [entry["loss"] for entry in real.state.log_history if "loss" in entry]
    return {
        "library": {"logged": logged, "syncs": len(at_the_filter)},
        "before": replayed(loss_accumulation.add_loss_by_branching, model.losses),
        "after": replayed(loss_accumulation.add_loss, model.losses),
    }


def replayed(add, losses):
    totals = torch.zeros(len(losses) // (ACCUMULATION * LOG_EVERY), device="cuda")
    with syncbench.watch() as recording:
        for index, loss in enumerate(losses):
            period, updates_since_log = divmod(index // ACCUMULATION, LOG_EVERY)
            add(totals[period], loss, updates_since_log)
    return {"logged": (totals / LOG_EVERY).tolist(), "syncs": len(recording.syncs)}


def case_loop(variant):
    torch.manual_seed(0)
    update = getattr(ema_update, variant)("cuda")
    with syncbench.watch() as recording:
        logged = [update() for _ in range(ema_update.ATTEMPTS)]
    return outcome(update.ema.averages, update.ema.count, update.updates, logged, recording)


def accelerate_loop(variant):
    """The case's model and data, in a loop like those of diffusers' training scripts."""
    from accelerate import Accelerator
    from accelerate.utils import GradScalerKwargs
    from diffusers.training_utils import EMAModel

    torch.manual_seed(0)
    data = ema_update.before("cuda")
    accelerator = Accelerator(
        mixed_precision="fp16",
        gradient_accumulation_steps=ema_update.ACCUMULATION,
        kwargs_handlers=[GradScalerKwargs(init_scale=data.scaler.get_scale())],
    )
    plain = torch.optim.AdamW(data.model.parameters(), lr=0.05, fused=variant in ("guarded_fused", "after"))
    model, optimizer = accelerator.prepare(data.model, plain)
    ema, gated = EMAModel(model.parameters()), ema_update.DeviceGatedEma(model.parameters(), plain)
    updates, logged, said_skipped = 0, [], []
    with syncbench.watch() as recording:
        for attempt in range(1, ema_update.ATTEMPTS + 1):
            running = 0
            for inputs, targets in data.micro_batches(attempt):
                with accelerator.accumulate(model):
                    loss = torch.nn.functional.mse_loss(model(inputs), targets)
                    running += loss.detach() / ema_update.ACCUMULATION
                    accelerator.backward(loss)
                    optimizer.step()
                    optimizer.zero_grad()
            logged.append(running)
            if accelerator.optimizer_step_was_skipped:
                said_skipped.append(attempt)
            if variant == "after":
                updates += gated.update()
            elif variant == "before" or not accelerator.optimizer_step_was_skipped:
                ema.step(model.parameters())
                updates += 1
    averages, count = (
        (gated.averages, gated.count) if variant == "after" else (ema.shadow_params, ema.optimization_step)
    )
    return {**outcome(averages, count, updates, logged, recording), "said_skipped": said_skipped}


def outcome(averages, count, updates, logged, recording):
    return {
        "ema": torch.cat([average.flatten() for average in averages]).tolist(),
        "counts": [int(count), int(updates)],
        "logged": torch.stack(logged).tolist(),
        "syncs": len(recording.syncs),
    }


if __name__ == "__main__":
    with syncbench.backend(sys.argv[1]):
        report = {"trainer": trainer()}
        from accelerate.state import AcceleratorState

        AcceleratorState._reset_state(reset_partial_state=True)  # it would keep the Trainer's fp32
        names = [variant.__name__ for variant in ema_update.VARIANTS]
        report["ema"] = {name: {"case": case_loop(name), "library": accelerate_loop(name)} for name in names}
    print(json.dumps(report))

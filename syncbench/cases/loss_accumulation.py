"""The Trainer tests each micro-batch's loss for NaN and infinity on the host.

The Trainer of transformers keeps a running total of the loss for its log. So that one bad
micro-batch does not spoil the total, it adds the mean since the last log in place of a loss that is
not finite. It decides with a Python `if`, which waits for the device once for `isnan` and once more
for `isinf`, just after the backward pass was queued.

The fix is to let the device decide, with `torch.where`.

Source: https://github.com/huggingface/transformers/pull/44123
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

QUEUED_MS = 5  # stands for a large model's forward and backward passes


# The problem


def add_loss_by_branching(total: Tensor, loss: Tensor, updates_since_log: int) -> None:
    if torch.isnan(loss) or torch.isinf(loss):
        total += total / (1 + updates_since_log)
    else:
        total += loss


# The fix


def add_loss(total: Tensor, loss: Tensor, updates_since_log: int) -> None:
    """Add a detached `loss` to `total` in place or, if it is not finite, the mean since the last log."""
    total += torch.where(torch.isfinite(loss), loss, total / (1 + updates_since_log))


# The variants


class MicroBatch:
    """One step: a forward and a backward pass, the running total, and an update."""

    def __init__(self, device: str, add: Callable[[Tensor, Tensor, int], None]) -> None:
        self.add = add
        self.model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, 1)).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters())
        self.inputs, self.targets = torch.randn(8, 16).to(device), torch.randn(8, 1).to(device)
        self.total = torch.zeros((), device=device)
        self.updates_since_log = 0

    def __call__(self) -> Tensor:
        loss = nn.functional.mse_loss(self.model(self.inputs), self.targets)
        loss.backward()
        self.add(self.total, loss.detach(), self.updates_since_log)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.updates_since_log += 1
        return self.total


def before(device: str) -> MicroBatch:
    return MicroBatch(device, add_loss_by_branching)


def after(device: str) -> MicroBatch:
    return MicroBatch(device, add_loss)


# The check


def same_sums_with_bad_losses(variant: Callable[[str], MicroBatch], device: str) -> str:
    add = variant(device).add
    nan, inf = math.nan, math.inf
    # Two logging periods. Each pair holds the losses of one update's two micro-batches.
    for period in ([(2.5, nan), (1.5, 0.5), (inf, 3.0)], [(nan, 1.25), (-inf, 2.0), (inf, nan)]):
        total, wanted = torch.zeros((), device=device), 0.0
        for updates_since_log, losses in enumerate(period):
            for loss in losses:
                add(total, torch.tensor(loss, device=device), updates_since_log)
                wanted += loss if math.isfinite(loss) else wanted / (1 + updates_since_log)
                assert math.isclose(total.item(), wanted, rel_tol=1e-6), (
                    f"after a loss of {loss} the sum is {total.item():g}, not {wanted:g}"
                )
    return "equal to sums in plain Python, with NaN, inf and -inf among the losses"


CHECKS = [same_sums_with_bad_losses]

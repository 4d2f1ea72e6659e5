"""A trainer that counts micro-batches as steps trains differently once gradients are accumulated.

Accumulation should only trade time for memory: one batch of 32, two of 16 and eight of 4 should give
the same run. They do not if the counter, the learning-rate schedule, the EMA and the checkpoints
advance with each micro-batch. Such a loop usually reads the loss each time too, so its syncs grow
with the accumulation, and it loses the micro-batches that are left when the data ends.

The fix is to loop over updates, and to leave the loss on the device until it is logged.

Source: https://github.com/SWivid/F5-TTS/issues/632
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any

import torch
from torch import Tensor, nn

BATCH = 32
SAVE_EVERY = 2
LOG_EVERY = 20
QUEUED_MS = 5  # stands for a large model's forward and backward passes

MicroBatch = tuple[Tensor, Tensor]


class Training:
    """A small regression, with all that a trainer moves along as it goes."""

    def __init__(self, device: str) -> None:
        torch.manual_seed(0)
        self.model: nn.Module = nn.Linear(8, 1).to(device)
        # Not Adam: it cancels the size of a gradient, and so would hide a wrongly weighted one.
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.05, momentum=0.5)
        self.ema = [weight.detach().clone() for weight in self.model.parameters()]
        self.counter = 0
        self.checkpoints: list[str] = []
        self.log: list[tuple[int, float]] = []

    def mean_loss(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return nn.functional.mse_loss(self.model(inputs), targets)

    def advance(self) -> None:
        self.counter += 1
        self.optimizer.param_groups[0]["lr"] *= 0.95  # the schedule
        for average, weight in zip(self.ema, self.model.parameters(), strict=True):
            average.lerp_(weight.detach(), 0.1)
        if self.counter % SAVE_EVERY == 0:
            self.checkpoints.append(f"model_{self.counter}.pt")  # only the name: saving would sync


# The problem


def count_micro_batches(training: Training, data: Iterable[MicroBatch], accumulation: int) -> Iterator[None]:
    for index, (inputs, targets) in enumerate(data, 1):
        loss = training.mean_loss(inputs, targets)
        (loss / accumulation).backward()
        completes_update = index % accumulation == 0
        if completes_update:
            training.optimizer.step()
            training.optimizer.zero_grad()
        training.advance()
        training.log.append((training.counter, loss.item()))
        if completes_update:
            yield


# The fix


def accumulated_updates(
    data: Iterable[tuple[Tensor, Tensor]],
    accumulation: int,
    mean_loss: Callable[[Tensor, Tensor], Tensor],
    optimizer: torch.optim.Optimizer,
) -> Iterator[Tensor]:
    """Make one update from each group of micro-batches, and yield its mean loss, still on the device.

    Each sample weighs the same, also in micro-batches of unequal size and in a last, short group.
    """
    remaining = iter(data)
    while group := list(islice(remaining, accumulation)):
        samples = sum(len(targets) for _, targets in group)
        shares = []
        for inputs, targets in group:
            share = mean_loss(inputs, targets) * (len(targets) / samples)
            share.backward()
            shares.append(share.detach())
        optimizer.step()
        optimizer.zero_grad()
        yield torch.stack(shares).sum()


def count_updates(training: Training, data: Iterable[MicroBatch], accumulation: int) -> Iterator[None]:
    unlogged: dict[int, Tensor] = {}

    def log() -> None:
        if unlogged:
            training.log.extend(zip(unlogged, torch.stack(list(unlogged.values())).tolist(), strict=True))
            unlogged.clear()

    for loss in accumulated_updates(data, accumulation, training.mean_loss, training.optimizer):
        training.advance()
        unlogged[training.counter] = loss
        if training.counter % LOG_EVERY == 0:
            log()  # one sync brings all the losses since the last log point
        yield
    log()


# The variants

Loop = Callable[[Training, Iterable[MicroBatch], int], Iterator[None]]


class Update:
    """One step: an update from four micro-batches."""

    def __init__(self, device: str, loop: Loop) -> None:
        self.loop = loop
        self.training = Training(device)
        self.updates = loop(self.training, cycle(micro_batches(device, even_split(4), 4 * BATCH)), 4)

    def __call__(self) -> None:
        next(self.updates)

    def state(self) -> dict[str, object]:
        return state_of(self.training)


def before(device: str) -> Update:
    return Update(device, count_micro_batches)


def after(device: str) -> Update:
    return Update(device, count_updates)


def even_split(accumulation: int) -> list[int]:
    return [BATCH // accumulation] * accumulation


def micro_batches(device: str, sizes: Sequence[int], samples: int) -> list[MicroBatch]:
    """The same samples in the same order, however they are cut. The sizes repeat until the data ends."""
    random = torch.Generator().manual_seed(1)
    inputs, noise = torch.randn(samples, 8, generator=random), torch.randn(samples, 1, generator=random)
    inputs, targets = inputs.to(device), (inputs.sum(1, keepdim=True) / 2 + noise / 10).to(device)
    pieces, start, next_sizes = [], 0, cycle(sizes)
    while start < samples:
        end = start + next(next_sizes)
        pieces.append((inputs[start:end], targets[start:end]))
        start = end
    return pieces


def state_of(training: Training) -> dict[str, Any]:
    return {
        "weights": nn.utils.parameters_to_vector(training.model.parameters()).detach(),
        "EMA": nn.utils.parameters_to_vector(training.ema),
        "learning rate": training.optimizer.param_groups[0]["lr"],
        "counter": training.counter,
        "checkpoints": list(training.checkpoints),
    }


# The checks

Variant = Callable[[str], Update]


def any_split_trains_alike(variant: Variant, device: str) -> str:
    for accumulation in (1, 2, 8):
        _compare_with_whole_batches(variant(device).loop, device, even_split(accumulation), 4 * BATCH)
    return "32 × 1, 16 × 2 and 4 × 8 give the same weights, EMA, learning rate and checkpoint names"


def unequal_micro_batches(variant: Variant, device: str) -> str:
    for sizes in ([27, 5], [1, 9, 2, 6, 3, 4, 5, 2]):
        _compare_with_whole_batches(variant(device).loop, device, sizes, 4 * BATCH)
    return "micro-batches of 1 to 27 samples train as whole batches do"


def last_group_is_flushed(variant: Variant, device: str) -> str:
    _compare_with_whole_batches(variant(device).loop, device, even_split(8), 2 * BATCH + 10)
    return "the last 10 samples make an update of their own"


def _compare_with_whole_batches(loop: Loop, device: str, sizes: Sequence[int], samples: int) -> None:
    training, plain = Training(device), Training(device)
    seen = [state_of(training) for _ in loop(training, micro_batches(device, sizes, samples), len(sizes))]
    batches = micro_batches(device, [BATCH], samples)
    split = " + ".join(map(str, sizes)) if len(set(sizes)) > 1 else f"{sizes[0]} × {len(sizes)}"
    assert len(seen) == len(batches), f"{split} makes {len(seen)} updates of {len(batches)}"
    for update, (state, batch) in enumerate(zip(seen, batches, strict=True), 1):
        plain.mean_loss(*batch).backward()
        plain.optimizer.step()
        plain.optimizer.zero_grad()
        plain.advance()
        different = [name for name, wanted in state_of(plain).items() if not _same(state[name], wanted)]
        assert not different, f"{split} differs from one batch at update {update}: {', '.join(different)}"


def _same(value: Any, wanted: Any) -> bool:
    return torch.allclose(value, wanted, atol=1e-6) if isinstance(wanted, Tensor) else bool(value == wanted)


CHECKS = [any_split_trains_alike, unequal_micro_batches, last_group_is_flushed]
EXPECTED_FAILURES = {"before": [*(check.__name__ for check in CHECKS), "same_outputs"]}


# The plots

CountSyncs = Callable[[Callable[[], object]], int]


def syncs_by_accumulation(device: str, count_syncs: CountSyncs) -> dict[str, object]:
    def syncs_per_update(loop: Loop, accumulation: int) -> int:
        updates = loop(Training(device), micro_batches(device, even_split(accumulation), BATCH), accumulation)
        return count_syncs(lambda: next(updates))

    factors = [1, 2, 4, 8, 16]
    series = [
        {"label": name, "x": factors, "y": [syncs_per_update(loop, factor) for factor in factors]}
        for name, loop in (("before", count_micro_batches), ("after", count_updates))
    ]
    panel = {"x_label": "accumulation (micro-batches per update)", "y_label": "syncs", "series": series}
    return {"title": "Syncs per update, between log points", "panels": [panel]}


def loss_curves(device: str, count_syncs: CountSyncs) -> dict[str, object]:
    def curve(loop: Loop, accumulation: int) -> dict[str, object]:
        training = Training(device)
        list(loop(training, micro_batches(device, even_split(accumulation), 16 * BATCH), accumulation))
        counters, losses = zip(*training.log, strict=True)
        return {"label": f"{BATCH // accumulation} × {accumulation}", "x": counters, "y": losses}

    panels = [
        {
            "title": title,
            "x_label": x_label,
            "y_label": "loss",
            "log_y": True,
            "series": [curve(loop, accumulation) for accumulation in (1, 2, 8)],
        }
        for title, x_label, loop in (
            ("before: three different runs", "steps (micro-batches)", count_micro_batches),
            ("after: the three curves coincide", "updates", count_updates),
        )
    ]
    return {"title": "Loss on the same samples, by micro-batch size × accumulation", "panels": panels}


EXHIBITS = [syncs_by_accumulation, loss_curves]

"""An fp16 loop must keep skipped updates out of its EMA, without asking the device which they were.

When a gradient overflows, GradScaler skips that update. A loop that takes no notice still moves its
exponential moving average (EMA), the EMA's warm-up and its own count of updates. The usual guard asks
whether `optimizer.step` was called, which GradScaler decides after one sync. A fused optimizer removes
that sync, because its kernel does the skipping. But then `step` is always called, and the guard is blind.

The fix is to gate the EMA with the same flag on the device that gates the fused kernel.

Source: https://github.com/huggingface/diffusers/pull/15189
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

ACCUMULATION = 2
WARMUP = 1  # so that the skipped update is among the counted ones
QUEUED_MS = 5  # stands for a large model's forward and backward passes


# The problem


class Ema:
    """An EMA with the warm-up of diffusers' EMAModel. It believes that every update happened."""

    def __init__(self, parameters: Iterable[Tensor], optimizer: Optimizer) -> None:
        self.weights = [parameter.detach() for parameter in parameters]
        self.averages = [weight.clone() for weight in self.weights]
        self.count = 0

    def update(self) -> bool:
        self.count += 1
        decay = min(self.count / (self.count + 9), 0.9999) if self.count > 1 else 0.0
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight, 1 - decay)
        return True


# A fix that holds only while GradScaler syncs


class GuardedEma(Ema):
    """Moves only if `optimizer.step` was called, as accelerate's `optimizer_step_was_skipped` tells."""

    def __init__(self, parameters: Iterable[Tensor], optimizer: Optimizer) -> None:
        super().__init__(parameters, optimizer)
        self._step_was_called = False
        optimizer.register_step_post_hook(self._note_step)

    def _note_step(self, *_: object) -> None:
        self._step_was_called = True

    def update(self) -> bool:
        step_was_called, self._step_was_called = self._step_was_called, False
        return step_was_called and super().update()


# The fix


class DeviceGatedEma:
    """An EMA that ignores skipped updates and never syncs. Call `update()` after `scaler.step()`."""

    def __init__(self, parameters: Iterable[Tensor], optimizer: Optimizer, max_decay: float = 0.9999) -> None:
        self.weights = [parameter.detach() for parameter in parameters]
        self.averages = [weight.clone() for weight in self.weights]
        self.max_decay = max_decay
        self.count = torch.zeros((), dtype=torch.long, device=self.weights[0].device)
        self._applied = torch.zeros_like(self.count, dtype=torch.bool)
        optimizer.register_step_post_hook(self._note_step)

    def _note_step(self, optimizer: Optimizer, *_: object) -> None:
        # GradScaler lends `found_inf` to a fused optimizer for the length of its step.
        found_inf = getattr(optimizer, "found_inf", None)
        self._applied = torch.ones_like(self._applied) if found_inf is None else found_inf == 0

    def update(self) -> Tensor:
        """Returns whether the optimizer's update was applied, as a flag on the device."""
        applied, self._applied = self._applied, torch.zeros_like(self._applied)
        self.count += applied
        share = (9 / (self.count + 9)).clamp(min=1 - self.max_decay)  # 1 - decay
        share = torch.where(self.count > 1, share, 1.0) * applied
        for average, weight in zip(self.averages, self.weights, strict=True):
            average.lerp_(weight, share.to(average))
        return applied


# The variants


class Update:
    """One step: an attempted update, from two micro-batches in fp16. Returns the loss to log."""

    def __init__(self, device: str, ema: type[Ema | DeviceGatedEma], *, fused: bool) -> None:
        self.device_type = torch.device(device).type
        self.model = nn.Linear(8, 2).to(device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=0.05, fused=fused)
        self.scaler = torch.amp.GradScaler(self.device_type, init_scale=1024)
        self.ema = ema(self.model.parameters(), self.optimizer)
        self.inputs = torch.randn(ACCUMULATION, 4, 8).to(device)
        self.targets = torch.randn(ACCUMULATION, 4, 2).to(device)
        self.running_loss = torch.zeros((), device=device)
        self.overflows_at = 2
        self.attempts = 0
        self.updates: int | Tensor = 0

    def micro_batches(self, attempt: int) -> Iterable[tuple[Tensor, Tensor]]:
        # Outliers leave the loss finite, but its scaled gradient passes fp16's largest number, 65504.
        targets = self.targets * 10_000 if attempt == self.overflows_at else self.targets
        return zip(self.inputs, targets, strict=True)

    def __call__(self) -> Tensor:
        self.attempts += 1
        for inputs, targets in self.micro_batches(self.attempts):
            with torch.autocast(self.device_type, torch.float16):
                outputs = self.model(inputs)
            loss = nn.functional.mse_loss(outputs.float(), targets) / ACCUMULATION
            self.running_loss += loss.detach()
            self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.updates += self.ema.update()
        logged_loss, self.running_loss = self.running_loss, torch.zeros_like(self.running_loss)
        return logged_loss

    def state(self) -> dict[str, object]:
        return {"ema": self.ema.averages, "ema_count": self.ema.count, "updates": self.updates}


def before(device: str) -> Update:
    return Update(device, Ema, fused=False)


def guarded(device: str) -> Update:
    return Update(device, GuardedEma, fused=False)


def guarded_fused(device: str) -> Update:
    return Update(device, GuardedEma, fused=True)


def after(device: str) -> Update:
    return Update(device, DeviceGatedEma, fused=True)


# The checks

Variant = Callable[[str], Update]
ATTEMPTS = 6


def overflow_skips_update_2(variant: Variant, device: str) -> str:
    update = variant(device)
    scale = update.scaler.get_scale()
    skipped = [attempt for attempt, weights in enumerate(_weights_after(update), 1) if weights is None]
    assert skipped == [2], f"the skipped updates are {skipped}"
    assert update.scaler.get_scale() == scale / 2, "GradScaler did not back off once"
    return f"the weights stood still, and the scale fell from {scale:g} to {scale / 2:g}"


def ema_matches_float64(variant: Variant, device: str) -> str:
    detail = _compare_with_float64(variant(device))
    # At update 2 the average still equals the weights, so only a later skip shows whether it moves.
    later = variant(device)
    later.overflows_at = 4
    _compare_with_float64(later)
    return detail


def _compare_with_float64(update: Update) -> str:
    wanted = _in_float64(update.model.parameters())
    applied = [weights for weights in _weights_after(update) if weights is not None]
    for earlier_updates, weights in enumerate(applied):
        decay = (1 + earlier_updates) / (10 + earlier_updates) if earlier_updates else 0.0
        wanted = decay * wanted + (1 - decay) * weights
    error = (_in_float64(update.ema.averages) - wanted).abs().max().item()
    ema_count, updates = int(update.ema.count), int(update.updates)
    detail = (
        f"off by {error:.1e}; of {len(applied)} real updates "
        f"the EMA counted {ema_count} and the loop {updates}"
    )
    assert error < 1e-6, detail
    assert ema_count == updates == len(applied), detail
    return detail


def logged_loss_resets(variant: Variant, device: str) -> str:
    update = variant(device)
    for attempt in range(1, ATTEMPTS + 1):
        with torch.no_grad():
            losses = [(update.model(x) - y).square().mean().item() for x, y in update.micro_batches(attempt)]
        logged, wanted = update().item(), sum(losses) / ACCUMULATION
        assert abs(logged - wanted) <= 0.01 * wanted, f"update {attempt} logs {logged:g}, not {wanted:g}"
    return "each update logs its own micro-batches only, skipped or not"


def _weights_after(update: Update) -> list[Tensor | None]:
    """Run some updates, and give the weights after each, or None where they did not move."""
    history: list[Tensor | None] = []
    for _ in range(ATTEMPTS):
        old = _in_float64(update.model.parameters())
        update()
        new = _in_float64(update.model.parameters())
        history.append(None if torch.equal(old, new) else new)
    return history


def _in_float64(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().cpu().flatten() for tensor in tensors]).double()


VARIANTS = [before, guarded, guarded_fused, after]
CHECKS = [overflow_skips_update_2, ema_matches_float64, logged_loss_resets]
EXPECTED_FAILURES = {
    "before": ["ema_matches_float64", "same_outputs"],
    "guarded_fused": ["ema_matches_float64", "same_outputs"],
}

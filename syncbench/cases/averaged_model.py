"""Weight averaging asks a counter on the device whether this is the first update.

`torch.optim.swa_utils.AveragedModel` copies the weights on its first update and averages them on
later ones. To tell which, it tests the buffer `n_averaged` twice. Each test makes the host wait
until the device has finished everything before it, which in training is the whole step.

The fix is to keep a second count on the host. The buffer has to stay, since checkpoints hold it.

Source: https://github.com/pytorch/pytorch/pull/158017
"""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn, get_swa_multi_avg_fn

DECAY = 0.9
QUEUED_MS = 5  # stands for the training step that the device is still working on


# The problem


class DeviceCounterEma(nn.Module):
    """What torch's class does, cut down to an exponential moving average."""

    n_averaged: Tensor

    def __init__(self, model: nn.Module, device: str) -> None:
        super().__init__()
        self.module = copy.deepcopy(model)
        self.register_buffer("n_averaged", torch.zeros((), dtype=torch.long, device=device))

    @torch.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        averages, weights = list(self.module.parameters()), list(model.parameters())
        if bool(self.n_averaged == 0):
            get_ema_multi_avg_fn(decay=0)(averages, weights, self.n_averaged)
        if self.n_averaged > 0:
            get_ema_multi_avg_fn(DECAY)(averages, weights, self.n_averaged)
        self.n_averaged += 1


# A fix that breaks checkpoints


class ExtraStateEma(nn.Module):
    """The counter is a Python number, so it is saved under another key than in older checkpoints."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.module = copy.deepcopy(model)
        self.n_averaged = 0

    def get_extra_state(self) -> dict[str, int]:
        return {"n_averaged": self.n_averaged}

    def set_extra_state(self, state: dict[str, int]) -> None:
        self.n_averaged = state["n_averaged"]

    def update_parameters(self, model: nn.Module) -> None:
        average = get_ema_multi_avg_fn(DECAY if self.n_averaged else 0)
        average(list(self.module.parameters()), list(model.parameters()), self.n_averaged)
        self.n_averaged += 1


# The fix


class SyncFreeAveragedModel(AveragedModel):
    """Takes the place of `AveragedModel`, with the same arguments, results and checkpoints."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._host_count = 0
        self.register_load_state_dict_post_hook(type(self)._refresh_host_count)  # type: ignore[no-untyped-call]

    def _refresh_host_count(self, _incompatible_keys: object) -> None:
        self._host_count = int(self.n_averaged)  # one sync for each load, in place of two for each update

    @torch.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        parameters: list[tuple[Tensor, Tensor]]
        parameters = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        if self._host_count == 0:
            to_copy, to_average = parameters + buffers, []
        elif self.use_buffers:
            to_copy, to_average = [], parameters + buffers
        else:
            to_copy, to_average = buffers, parameters

        for ours, theirs in to_copy:
            ours.copy_(theirs)
        groups = defaultdict(list)
        for ours, theirs in to_average:
            groups[ours.device, ours.dtype].append((ours.detach(), theirs.detach().to(ours.device)))
        for pairs in groups.values():
            self._average([ours for ours, _ in pairs], [theirs for _, theirs in pairs])
        self.n_averaged += 1
        self._host_count += 1

    def _average(self, averages: list[Tensor], weights: list[Tensor]) -> None:
        # Kernels take a host scalar as an argument, and Python can branch on it: neither waits.
        count = torch.tensor(self._host_count, device="cpu")
        if self.multi_avg_fn:
            self.multi_avg_fn(averages, weights, count)
        elif self.avg_fn:
            for average, weight in zip(averages, weights, strict=True):
                average.copy_(self.avg_fn(average, weight, count))
        elif averages[0].is_floating_point():
            get_swa_multi_avg_fn()(averages, weights, self._host_count)
        else:
            for average, weight in zip(averages, weights, strict=True):
                average.copy_(average + (weight - average) / (count + 1))


# The variants


class Update:
    """One step: the weights move, as an optimizer would move them, and the average follows."""

    def __init__(self, device: str, averaged: Callable[[nn.Module], Any]) -> None:
        torch.manual_seed(0)
        self.model = nn.Sequential(*(nn.Linear(32, 32) for _ in range(4))).to(device)
        self.averaged = averaged(self.model)

    def __call__(self) -> None:
        with torch.no_grad():
            for weight in self.model.parameters():
                weight.add_(0.01)
        self.averaged.update_parameters(self.model)

    def state(self) -> dict[str, Tensor]:
        return dict(self.averaged.module.state_dict())


def before(device: str) -> Update:
    return Update(device, lambda model: DeviceCounterEma(model, device))


def installed(device: str) -> Update:
    ema = get_ema_multi_avg_fn(DECAY)
    return Update(device, lambda model: AveragedModel(model, torch.device(device), multi_avg_fn=ema))


def reverted(device: str) -> Update:
    return Update(device, ExtraStateEma)


def after(device: str) -> Update:
    ema = get_ema_multi_avg_fn(DECAY)
    return Update(device, lambda model: SyncFreeAveragedModel(model, torch.device(device), multi_avg_fn=ema))


# The checks

Variant = Callable[[str], Update]


def same_averaged_weights(variant: Variant, device: str) -> str:
    update, wanted = variant(device), None
    for _ in range(5):
        update()
        weights = parameters_to_vector(update.model.parameters()).double()
        wanted = weights if wanted is None else DECAY * wanted + (1 - DECAY) * weights
        torch.testing.assert_close(parameters_to_vector(update.averaged.parameters()), wanted.float())
    return "equal to the formula in float64, at each of 5 updates"


def checkpoints_load(variant: Variant, device: str) -> str:
    for direction, source, target in (("from", installed, variant), ("into", variant, installed)):
        saved, loaded = _ran(source(device), 3), target(device)
        keys = loaded.averaged.load_state_dict(saved.averaged.state_dict(), strict=False)
        assert not keys.missing_keys + keys.unexpected_keys, (
            f"a strict load {direction} torch's class fails: "
            f"missing {keys.missing_keys}, unexpected {keys.unexpected_keys}"
        )
        torch.testing.assert_close(loaded.averaged.state_dict(), saved.averaged.state_dict())
    return "strictly, to and from torch's class"


def resumed_run_matches(variant: Variant, device: str) -> str:
    # A stale flag shows both ways: a fresh object that loads a used one's state, and the reverse.
    for saved_at, updates_before_loading in ((3, 0), (0, 2)):
        unbroken, resumed = _ran(variant(device), saved_at), _ran(variant(device), updates_before_loading)
        resumed.model.load_state_dict(unbroken.model.state_dict())
        resumed.averaged.load_state_dict(unbroken.averaged.state_dict())
        torch.testing.assert_close(
            _ran(resumed, 2).state(), _ran(unbroken, 2).state(), msg=f"differs from count {saved_at}"
        )
    return "equal to an unbroken run, from count 3 and from count 0"


def _ran(update: Update, times: int) -> Update:
    for _ in range(times):
        update()
    return update


VARIANTS = [before, installed, reverted, after]
CHECKS = [same_averaged_weights, checkpoints_load, resumed_run_matches]
EXPECTED_FAILURES = {"reverted": ["checkpoints_load"]}

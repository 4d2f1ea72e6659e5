"""Each check catches the plausible wrong fix that it is there for, and each fix works once copied out."""

import inspect

import pytest
import torch

from syncbench.cases import (
    autocast_underflow,
    averaged_model,
    ema_update,
    grad_accumulation,
    loss_accumulation,
)


def edited(case, old, new):
    source = inspect.getsource(case)
    assert source.count(old) == 1
    names = {"__name__": "edited"}
    exec(source.replace(old, new), names)
    return names


@pytest.mark.parametrize(
    ("case", "old", "new", "check"),
    [
        (averaged_model, "if self._host_count == 0:", "if False:", "same_averaged_weights"),
        (averaged_model, "= int(self.n_averaged)", "+= 0", "resumed_run_matches"),
        (
            averaged_model,
            "= int(self.n_averaged)",
            "= int(self.n_averaged) or self._host_count",
            "resumed_run_matches",
        ),
        (loss_accumulation, "torch.isfinite(loss)", "~torch.isnan(loss)", "same_sums_with_bad_losses"),
        (
            loss_accumulation,
            "loss, total / (1 + updates_since_log))",
            "loss, 0)",
            "same_sums_with_bad_losses",
        ),
        (ema_update, "self.count += applied", "self.count += 1", "ema_matches_float64"),
        (ema_update, ", 1.0) * applied", ", 1.0)", "ema_matches_float64"),
        (ema_update, "self.targets * 10_000", "self.targets", "overflow_skips_update_2"),
        (
            ema_update,
            "torch.zeros_like(self.running_loss)",
            "self.running_loss * ~self.ema.update()",
            "logged_loss_resets",
        ),
        (grad_accumulation, "(len(targets) / samples)", "(1 / len(group))", "unequal_micro_batches"),
        (grad_accumulation, "(len(targets) / samples)", "(len(targets) / BATCH)", "last_group_is_flushed"),
        (grad_accumulation, "(len(targets) / samples)", "1", "any_split_trains_alike"),
        (autocast_underflow, "torch.bfloat16", "torch.float16", "gradients_survive"),
    ],
)
def test_a_wrong_fix_is_caught(case, old, new, check):
    assert getattr(case, check)(case.after, "cpu")
    names = edited(case, old, new)
    with pytest.raises(AssertionError):
        names[check](names["after"], "cpu")


@pytest.mark.parametrize(
    ("case", "fix"),
    [
        (averaged_model, "SyncFreeAveragedModel"),
        (loss_accumulation, "add_loss"),
        (ema_update, "DeviceGatedEma"),
        (grad_accumulation, "accumulated_updates"),
        (autocast_underflow, "bf16_update"),
    ],
)
def test_a_fix_needs_only_the_imports_of_its_file(case, fix, monkeypatch):
    imports = [line for line in inspect.getsource(case).splitlines() if line.startswith(("import ", "from "))]
    copied = {}
    exec("\n".join([*imports, inspect.getsource(getattr(case, fix))]), copied)
    monkeypatch.setattr(case, fix, copied[fix])
    for check in case.CHECKS:
        assert check(case.after, "cpu")


def test_the_gated_ema_also_serves_an_optimizer_that_is_not_fused():
    def unfused(device):
        return ema_update.Update(device, ema_update.DeviceGatedEma, fused=False)

    assert ema_update.ema_matches_float64(unfused, "cpu")


def test_the_quantized_weight_is_a_subclass_that_holds_integers():
    weight, inputs = torch.randn(32, 32), torch.randn(5, 32)
    for bits, block_size, tolerance in ((8, 1024, 0.02), (8, 32, 0.02), (4, 16, 0.2)):
        quantized = autocast_underflow.QuantizedWeight.of(weight, bits, block_size)
        assert (type(quantized), quantized.dtype) == (autocast_underflow.QuantizedWeight, torch.int8)
        assert quantized.abs().max() == 2 ** (bits - 1) - 1
        exact = inputs @ weight.T
        assert (torch.nn.functional.linear(inputs, quantized) - exact).norm() < tolerance * exact.norm()

"""Under fp16 autocast, small gradients become zero on their way back through quantized layers.

An adapter in front of frozen, quantized layers gets its gradient through them, and each layer shrinks
it. fp16 has no number between 0 and 6e-8, so the adapter silently stops learning. GradScaler keeps
the gradient in range, at the price of one sync for each update.

The fix is bf16, which has the exponent range of fp32 and so needs no scaling.

Source: https://github.com/huggingface/diffusers/pull/13539
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

WIDTH, DEPTH, RANK = 32, 4, 8
SMALLEST_FP16 = 2.0**-24
QUEUED_MS = 5  # stands for a large model's forward and backward passes

Loss = Callable[[], Tensor]


# The problem


def fp16_update(loss_of_batch: Loss, optimizer: Optimizer, device_type: str) -> None:
    optimizer.zero_grad()
    with torch.autocast(device_type, torch.float16):
        loss = loss_of_batch()
    loss.backward()
    optimizer.step()


# A fix that syncs


class ScaledFp16Update:
    def __init__(self, device: str) -> None:
        self.scaler = torch.amp.GradScaler(torch.device(device).type)

    def __call__(self, loss_of_batch: Loss, optimizer: Optimizer, device_type: str) -> None:
        optimizer.zero_grad()
        with torch.autocast(device_type, torch.float16):
            loss = loss_of_batch()
        self.scaler.scale(loss).backward()
        self.scaler.step(optimizer)
        self.scaler.update()


# The fix


def bf16_update(loss_of_batch: Callable[[], Tensor], optimizer: Optimizer, device_type: str) -> None:
    """One update in mixed precision that keeps small gradients and never syncs."""
    optimizer.zero_grad()
    with torch.autocast(device_type, torch.bfloat16):
        loss = loss_of_batch()
    loss.backward()
    optimizer.step()


# The model


class QuantizedWeight(Tensor):
    """Integer codes with one scale for each block of them. It stands in for a linear layer's weight."""

    scales: Tensor

    @classmethod
    def of(cls, weight: Tensor, bits: int, block_size: int) -> "QuantizedWeight":
        blocks = weight.detach().reshape(-1, block_size)
        scales = blocks.abs().amax(1, keepdim=True) / (2 ** (bits - 1) - 1)
        codes = (blocks / scales).round().to(torch.int8).reshape(weight.shape)
        quantized: QuantizedWeight = codes.as_subclass(cls)
        quantized.scales = scales
        return quantized

    def linear(self, inputs: Tensor, bias: Tensor | None = None) -> Tensor:
        codes = self.as_subclass(Tensor)
        if len(self.scales) > len(codes):  # several scales in a row, so the weight has to be expanded
            weight = (codes.reshape(len(self.scales), -1) * self.scales).reshape(codes.shape)
            return nn.functional.linear(inputs, weight, bias)
        # Otherwise int8 kernels scale the product. In backward, the small scale then comes first.
        products = nn.functional.linear(inputs, codes.to(inputs.dtype))
        outputs = products * self.scales.flatten().to(products.dtype)
        return outputs if bias is None else outputs + bias.to(outputs.dtype)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear:
            inputs, weight, *bias = args
            return weight.linear(inputs, *bias, **(kwargs or {}))
        return super().__torch_function__(func, types, args, kwargs)  # type: ignore[no-untyped-call]


def quantize(layers: nn.Module, bits: int, block_size: int) -> None:
    for layer in layers.modules():
        if isinstance(layer, nn.Linear):
            weight = QuantizedWeight.of(layer.weight, bits, block_size)
            del layer.weight
            layer.register_buffer("weight", weight)


Scheme = Callable[[nn.Module], None]
SCHEMES: dict[str, Scheme] = {
    "int8 per tensor": partial(quantize, bits=8, block_size=WIDTH * WIDTH),
    "int8 per channel": partial(quantize, bits=8, block_size=WIDTH),
    "4-bit blocks of 16": partial(quantize, bits=4, block_size=16),
    "not quantized": lambda layers: None,
}
INT8_PER_CHANNEL = SCHEMES["int8 per channel"]


# The variants


class Update:
    """One step: an update of a low-rank adapter that lies in front of frozen, quantized layers."""

    def __init__(self, device: str, update: Callable[[Loss, Optimizer, str], None], scheme: Scheme) -> None:
        torch.manual_seed(0)
        self.update, self.device_type = update, torch.device(device).type
        self.adapter = nn.Sequential(nn.Linear(WIDTH, RANK, bias=False), nn.Linear(RANK, WIDTH, bias=False))
        self.frozen = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(DEPTH))).requires_grad_(False)
        for layer in self.frozen:
            nn.init.normal_(layer.get_parameter("weight"), std=0.013)  # a layer passes on about 7%
        self.adapter.to(device)
        scheme(self.frozen.to(device))
        self.optimizer = torch.optim.AdamW(self.adapter.parameters(), lr=1e-4)
        self.inputs, self.targets = torch.randn(2, 64, WIDTH).to(device)

    def loss(self) -> Tensor:
        outputs = self.frozen(self.inputs + self.adapter(self.inputs))
        return nn.functional.mse_loss(outputs.float(), self.targets)

    def __call__(self) -> None:
        # Nothing is returned: two precisions never agree within fp32's tolerance. The check compares them.
        self.update(self.loss, self.optimizer, self.device_type)


def before(device: str, scheme: Scheme = INT8_PER_CHANNEL) -> Update:
    return Update(device, fp16_update, scheme)


def scaled(device: str, scheme: Scheme = INT8_PER_CHANNEL) -> Update:
    return Update(device, ScaledFp16Update(device), scheme)


def after(device: str, scheme: Scheme = INT8_PER_CHANNEL) -> Update:
    return Update(device, bf16_update, scheme)


# The check

Variant = Callable[[str, Scheme], Update]
PRECISIONS: dict[str, Variant] = {"fp16": before, "fp16, scaled": scaled, "bf16": after}


def gradients_survive(variant: Variant, device: str) -> str:
    lost, error = damage(variant, device, INT8_PER_CHANNEL)
    detail = f"{lost:.1%} of the entries are zero where fp32's are not; relative error {error:.2g}"
    assert lost < 0.01, detail
    assert error < 0.05, detail
    return detail


def damage(variant: Variant, device: str, scheme: Scheme) -> tuple[float, float]:
    """The share of the adapter's gradient entries that are lost, and their relative error against fp32."""
    exact, seen = _fp32_gradient(variant(device, scheme)), _gradient(variant(device, scheme))
    lost = ((seen == 0) & (exact != 0)).sum() / (exact != 0).sum()
    return lost.item(), ((seen - exact).norm() / exact.norm()).item()


def _gradient(update: Update) -> Tensor:
    update()
    return _joined([weight.grad for weight in update.adapter.parameters()])


def _fp32_gradient(update: Update) -> Tensor:
    return _joined(torch.autograd.grad(update.loss(), list(update.adapter.parameters())))


def _joined(parts: Sequence[Any]) -> Tensor:
    return torch.cat([part.cpu().flatten() for part in parts]).double()


VARIANTS = [before, scaled, after]
CHECKS = [gradients_survive]
EXPECTED_FAILURES = {"before": ["gradients_survive"]}


# The table and the plot

CountSyncs = Callable[[Callable[[], object]], int]


def schemes(device: str, count_syncs: CountSyncs) -> dict[str, object]:
    rows = []
    for name, scheme in SCHEMES.items():
        for precision, variant in PRECISIONS.items():
            lost, error = damage(variant, device, scheme)
            rows.append(
                [name, precision, f"{lost:.1%}", f"{error:.2%}", count_syncs(variant(device, scheme))]
            )
    columns = ["weights", "autocast", "gradient entries lost", "error against fp32", "syncs per update"]
    return {"title": "Does the quantization scheme matter?", "columns": columns, "rows": rows}


def gradients(device: str, count_syncs: CountSyncs) -> dict[str, object]:
    def histogram(label: str, gradient: Tensor, largest_power: int) -> dict[str, object]:
        edges = torch.logspace(-10, largest_power, 25, dtype=torch.float64)
        counts = torch.histogram(gradient.abs(), edges).hist
        return {"label": label, "x": edges.tolist(), "y": (100 * counts / len(gradient)).tolist()}

    update = after(device)
    layer_inputs = [update.inputs + update.adapter(update.inputs)]
    for layer in update.frozen:
        layer_inputs.append(layer(layer_inputs[-1]))
    on_the_way = torch.autograd.grad(nn.functional.mse_loss(layer_inputs[-1], update.targets), layer_inputs)
    depths = {"at the loss": DEPTH, "2 layers back": DEPTH - 2, "at the adapter": 0}
    arrived = {
        "fp32": _fp32_gradient(after(device)),
        "bf16": _gradient(after(device)),
        "fp16, scaled": _gradient(scaled(device)),
        "fp16, 4-bit": _gradient(before(device, SCHEMES["4-bit blocks of 16"])),
        "fp16, int8": _gradient(before(device)),
    }

    panels = {
        "On the way back, in fp32": [
            histogram(name, _joined([on_the_way[at]]), -2) for name, at in depths.items()
        ],
        "At the adapter's weights": [
            histogram(f"{name}: {(gradient == 0).double().mean():.0%} zero", gradient, -5)
            for name, gradient in arrived.items()
        ],
    }
    axes = {
        "x_label": "magnitude of a gradient entry",
        "y_label": "entries (%)",
        "style": "histogram",
        "log_x": True,
        "x_marks": {f"fp16 floor {SMALLEST_FP16:.2e}": SMALLEST_FP16},
    }
    return {
        "title": "Gradient magnitudes",
        "panels": [{"title": title, "series": series, **axes} for title, series in panels.items()],
    }


EXHIBITS = [schemes, gradients]

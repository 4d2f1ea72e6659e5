"""The steps of SyncBatchNorm. Channels are dimension 1, and statistics are kept in fp32 or better."""

import torch
from torch import Tensor

from syncbench._sim.rules.forms import Call


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _all_but_channels(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def _along_channels(values: Tensor, like: Tensor) -> Tensor:
    return values.view(-1, *[1] * (like.dim() - 2))


def _centred(call: Call) -> Tensor:
    return _widened(call["input"]) - _along_channels(call["mean"], call["input"])


def _gain(call: Call) -> Tensor:
    gain = call["invstd"] if call["weight"] is None else call["invstd"] * call["weight"]
    return _along_channels(gain, call["input"])


def statistics(call: Call) -> tuple[Tensor, Tensor]:
    values = _widened(call["input"])
    variance, mean = torch.var_mean(values, _all_but_channels(values), correction=0)
    return mean, (variance + call["eps"]).rsqrt()


def gathered_statistics(call: Call) -> tuple[Tensor, Tensor]:
    """From one row for each rank. It also moves the running statistics."""
    means, eps, momentum = call["mean"], call["eps"], call["momentum"]
    counts = means.new_full([len(means)], call["count"]) if call["counts"] is None else call["counts"]
    total = _widened(counts).sum()
    shares = (counts / total)[:, None]
    mean = (shares * means).sum(0)
    spreads = torch.where(shares > 0, call["invstd"] ** -2 - eps + (means - mean) ** 2, 0)
    variance = (shares * spreads).sum(0)
    unbiased = variance * total / (total - 1)
    for running, value in ((call["running_mean"], mean), (call["running_var"], unbiased)):
        if running is not None:
            running.lerp_(value.to(running.dtype), momentum)
    return mean, (variance + eps).rsqrt()


def normalized(call: Call) -> Tensor:
    result = _centred(call) * _gain(call)
    if call["bias"] is not None:
        result += _along_channels(call["bias"], result)
    return result.to(call["input"].dtype)


def gradient_sums(call: Call) -> tuple[Tensor | None, ...]:
    gradient = _widened(call["grad_out"])
    dims = _all_but_channels(gradient)
    plain, weighted = gradient.sum(dims), (gradient * _centred(call)).sum(dims)
    dtype = plain.dtype if call["weight"] is None else call["weight"].dtype
    return (
        *((plain, weighted) if call["input_g"] else (None, None)),
        (weighted * call["invstd"]).to(dtype) if call["weight_g"] else None,
        plain.to(dtype, copy=True) if call["bias_g"] else None,
    )


def input_gradient(call: Call) -> Tensor:
    gradient, total = _widened(call["grad_out"]), call["count"].sum()
    offset = _along_channels(call["sum_dy"] / total, gradient)
    slope = _along_channels(call["sum_dy_xmu"] / total * call["invstd"] ** 2, gradient)
    return ((gradient - offset - _centred(call) * slope) * _gain(call)).to(call["input"].dtype)

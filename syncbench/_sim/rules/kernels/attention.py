"""Flash and memory-efficient attention, written out plainly in fp32.

Inside, a tensor is (..., heads, length, width). A packed batch is cut into its sequences.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from syncbench._sim.device import generators
from syncbench._sim.device.gpu import refuse
from syncbench._sim.device.placement import placement_of
from syncbench._sim.rules.forms import Call

_FROM_BOTTOM_RIGHT = 2
_NOT_MODELLED = ("block_table", "alibi_slopes", "seqlen_k", "window_size", "grad_logsumexp")


@dataclass(frozen=True, kw_only=True)
class _Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    bias: Tensor | None
    sequences: list[tuple[slice, slice]]
    """The queries and the keys of each."""
    before: int | None
    """How far back a query sees. None for no limit."""
    after: int | None
    aligns_ends: bool
    """Whether the last query stands at the last key, or the first at the first."""
    scale: float
    dropout: float
    seed: int

    def forward(self) -> tuple[Tensor, Tensor]:
        output = self.query.new_zeros(*self.query.shape[:-1], self.value.size(-1))
        log_sums = self.query.new_zeros(self.query.shape[:-1])
        for queries, keys, weights, kept, log_sum in self._weights():
            output[..., queries, :] = (weights * kept) @ self._shared(self.value, keys)
            log_sums[..., queries] = log_sum
        return output, log_sums

    def backward(self, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        to_query, to_key, to_value = map(torch.zeros_like, (self.query, self.key, self.value))
        to_scores = None
        for queries, keys, weights, kept, _ in self._weights():
            own = gradient[..., queries, :]
            to_weights = own @ self._shared(self.value, keys).mT * kept
            to_scores = weights * (to_weights - (to_weights * weights).sum(-1, keepdim=True))
            to_query[..., queries, :] = to_scores @ self._shared(self.key, keys) * self.scale
            to_key[..., keys, :] = self._summed(to_scores.mT @ self.query[..., queries, :] * self.scale)
            to_value[..., keys, :] = self._summed((weights * kept).mT @ own)
        return to_query, to_key, to_value, to_scores

    def _weights(self) -> Iterator[tuple[slice, slice, Tensor, Tensor | int, Tensor]]:
        generator = torch.default_generator.clone_state().manual_seed(self.seed)
        for queries, keys in self.sequences:
            scores = self.query[..., queries, :] @ self._shared(self.key, keys).mT * self.scale
            if self.bias is not None:
                scores += self.bias
            rows, columns = scores.shape[-2:]
            ahead = torch.arange(columns) - torch.arange(rows)[:, None] - self.aligns_ends * (columns - rows)
            if self.after is not None:
                scores.masked_fill_(ahead > self.after, -math.inf)
            if self.before is not None:
                scores.masked_fill_(ahead < -self.before, -math.inf)
            log_sum = scores.logsumexp(-1, keepdim=True)
            weights = (scores - log_sum).exp().masked_fill_(log_sum == -math.inf, 0)
            kept: Tensor | int = 1
            if self.dropout:
                kept = (torch.rand(scores.shape, generator=generator) >= self.dropout) / (1 - self.dropout)
            yield queries, keys, weights, kept, log_sum.squeeze(-1)

    def _shared(self, tensor: Tensor, keys: slice) -> Tensor:
        """Several heads of the query may share one of the key and the value."""
        return tensor[..., keys, :].repeat_interleave(self.query.size(-3) // tensor.size(-3), -3)

    def _summed(self, tensor: Tensor) -> Tensor:
        return torch.unflatten(tensor, -3, (self.key.size(-3), -1)).sum(-3)


def _first(call: Call, *names: str) -> Any:
    """The operators differ in what they call one thing."""
    return next((call[name] for name in names if call[name] is not None), None)


def _heads_first(call: Call, tensor: Tensor) -> Tensor:
    """Its own inverse. Only the operators behind `scaled_dot_product_attention` have heads first already."""
    has_length_first = "window_size_left" in call.parameters or "custom_mask_type" in call.parameters
    return tensor.transpose(-3, -2) if has_length_first else tensor


def _sequences(call: Call) -> list[tuple[slice, slice]]:
    starts = _first(call, "cum_seq_q", "cu_seqlens_q"), _first(call, "cum_seq_k", "cu_seqlens_k")
    if starts[0] is None or not starts[0].numel():
        return [(slice(None), slice(None))]
    queries, keys = ([slice(*ends) for ends in itertools.pairwise(each.tolist())] for each in starts)
    if call["seqused_k"] is not None:
        used = call["seqused_k"].tolist()
        keys = [slice(own.start, own.start + length) for own, length in zip(keys, used, strict=True)]
    return list(zip(queries, keys, strict=True))


def _seed(call: Call) -> int:
    """Backward gets it from forward, and so drops the same weights."""
    if not call["dropout_p"]:
        return 0
    if (state := _first(call, "rng_state", "philox_seed")) is not None:
        return int(state.flatten()[0].item())
    with generators.as_default(placement_of(call["query"])):
        return int(torch.randint(2**62, ()))


def _described(call: Call) -> _Attention:
    for name in _NOT_MODELLED:
        if call[name] is not None:
            refuse(f"fused attention with {name}")
    query, key, value = (_heads_first(call, call[name].float()) for name in ("query", "key", "value"))
    before, after = (call[f"window_size_{side}"] for side in ("left", "right"))
    is_flash = "return_debug_mask" in call.parameters or "cum_seq_q" in call.parameters
    return _Attention(
        query=query,
        key=key,
        value=value,
        bias=_first(call, "bias", "attn_bias"),
        sequences=_sequences(call),
        before=None if before in (None, -1) else before,
        after=0 if call["is_causal"] or call["custom_mask_type"] else None if after in (None, -1) else after,
        aligns_ends=is_flash or call["custom_mask_type"] == _FROM_BOTTOM_RIGHT,
        scale=query.size(-1) ** -0.5 if call["scale"] is None else call["scale"],
        dropout=call["dropout_p"] or 0.0,
        seed=_seed(call),
    )


def _forward(call: Call) -> tuple[Tensor, Tensor, Tensor, int, int]:
    attention = _described(call)
    output, log_sums = attention.forward()
    output = _heads_first(call, output).to(call["query"].dtype).contiguous()
    return output, log_sums, torch.tensor(attention.seed), attention.query.size(-2), attention.key.size(-2)


def flash(call: Call) -> tuple[Any, ...]:
    output, log_sums, seed, queries, keys = _forward(call)
    rest = seed.repeat(2).to(torch.uint64), torch.zeros((), dtype=torch.uint64), output.new_empty(0)
    if "cum_seq_q" in call.parameters:
        return output, log_sums, *rest
    return output, log_sums, None, None, queries, keys, *rest


def flash_in_place(call: Call) -> Tensor:
    output, log_sums, *_ = _forward(call)
    call["out"].copy_(output)
    return log_sums


def efficient(call: Call) -> tuple[Any, ...]:
    output, log_sums, seed, queries, keys = _forward(call)
    results = output, log_sums, seed, torch.zeros_like(seed)
    if "max_seqlen_q" not in call.parameters:
        return results
    return *results, call["max_seqlen_q"] or queries, call["max_seqlen_k"] or keys


def flash_backward(call: Call) -> tuple[Tensor | None, ...]:
    return efficient_backward(call)[:3]


def efficient_backward(call: Call) -> tuple[Tensor | None, ...]:
    attention, dtype = _described(call), call["query"].dtype
    *to_inputs, to_scores = attention.backward(_heads_first(call, call.args[0].float()))
    to_bias = None if attention.bias is None or to_scores is None else to_scores.to(dtype)
    return *(
        _heads_first(call, each).to(dtype).contiguous() for each in to_inputs if each is not None
    ), to_bias

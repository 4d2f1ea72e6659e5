"""Finding the parameters whose gradient is nothing but rounding error.

A bias in front of a normalisation has no effect, and neither has that of attention's keys. Adam scales
their gradients up to full steps all the same, so they wander wherever rounding takes them.
"""

import math
import statistics

import torch
from torch import Tensor

from syncbench._capture.tensors.reading import plain
from syncbench._capture.tensors.summaries import EPSILON, TensorRecord, is_kept_whole

_FLOAT32_NOISE = 1e-5
"""Rounding error as a share of a real gradient nearby. It measures about 1e-7, and more in long sums."""


class Gradients:
    """The largest that were seen. Tensors go by the id of their `TensorRecord`."""

    def __init__(self) -> None:
        self._sizes: dict[int, float] = {}
        """Root mean squares."""
        self._elements: dict[int, Tensor] = {}

    def add(self, kept: TensorRecord, gradient: Tensor) -> None:
        if (local := plain(gradient)) is None or not local.numel():
            return
        size = float(torch.linalg.vector_norm(local, dtype=torch.promote_types(local.dtype, torch.float32)))
        if math.isfinite(size):
            self._sizes[id(kept)] = max(size / math.sqrt(local.numel()), self._sizes.get(id(kept), 0.0))
            if local.ndim == 1 and is_kept_whole(local.shape):
                elements = local.abs().cpu()
                earlier = self._elements.get(id(kept), elements)
                self._elements[id(kept)] = (
                    elements.maximum(earlier) if earlier.shape == local.shape else elements
                )

    def mark(self, tensors: list[TensorRecord]) -> None:
        """Set `noisy` on the finished tensors of one model, and forget them."""
        sizes = {kept.name: self._sizes.pop(id(kept)) for kept in tensors if id(kept) in self._sizes}
        typical = statistics.median(sizes.values()) if sizes else 0.0
        for kept in tensors:
            elements = self._elements.pop(id(kept), None)
            if kept.end is None or kept.name not in sizes:
                continue
            weight = "weight".join(kept.name.rsplit("bias", 1))
            if sizes[kept.name] < _FLOAT32_NOISE * typical:
                kept.noisy = b"\1" * (len(kept.end.sketch) // 8)
            elif elements is not None and weight != kept.name and weight in sizes:
                noise = max(_FLOAT32_NOISE, 2 * EPSILON[kept.precision]) * sizes[weight]
                kept.noisy = bytes(element < noise for element in elements.tolist())

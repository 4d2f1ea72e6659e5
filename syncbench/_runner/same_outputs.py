"""Whether two variants gave the same outputs: NaN equal to NaN, within torch's usual tolerances."""

import cmath
import math
import reprlib
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from syncbench._runner.snapshots import Opaque

Outputs = dict[str, Any]
"""Snapshots on the host, under names such as "step 3"."""


class _Tolerance(NamedTuple):
    relative: float
    absolute: float


_EXACT = _Tolerance(0, 0)
_TOLERANCES = {  # the defaults of torch.testing.assert_close
    torch.float16: _Tolerance(1e-3, 1e-5),
    torch.bfloat16: _Tolerance(1.6e-2, 1e-5),
    torch.float32: _Tolerance(1.3e-6, 1e-5),
    torch.float64: _Tolerance(1e-7, 1e-7),
    torch.complex32: _Tolerance(1e-3, 1e-5),
    torch.complex64: _Tolerance(1.3e-6, 1e-5),
    torch.complex128: _Tolerance(1e-7, 1e-7),
}
# A Python float that a step returns has mostly come from item(), and is no more exact than its tensor.
_PYTHON_FLOATS = _TOLERANCES[torch.float32]


@dataclass
class Comparison:
    """How one variant's outputs differ from the first variant's, gathered as the two are walked."""

    compared: int = 0
    """How many tensors and constants were held against each other."""
    largest_difference: float | None = None
    first_mismatch: str | None = None
    skipped_types: set[str] = field(default_factory=set)
    _largest_at: str = ""

    def summary(self, reference: str) -> str:
        mismatch, largest = self.first_mismatch, self.largest_difference
        text = f"differs from {reference} at {mismatch}" if mismatch else f"same as {reference}"
        if largest is not None:
            text += f"; largest difference {largest:.3g}"
        if largest and mismatch and not mismatch.startswith(f"{self._largest_at}:"):
            text += f", at {self._largest_at}"
        return text

    def add(self, seen: Any, wanted: Any, where: str, tolerance: _Tolerance = _PYTHON_FLOATS) -> None:
        match seen, wanted:
            case None, None:
                pass
            case Opaque(), Opaque():
                self.skipped_types.add(seen.type_name)
            case torch.Tensor(), torch.Tensor():
                self._add_tensors(seen, wanted, where)
            # The commonest fix returns a tensor where item() or tolist() stood.
            case torch.Tensor(), int() | float() | complex() | list():
                self.add(_as_python(seen, like=wanted), wanted, where, _TOLERANCES.get(seen.dtype, tolerance))
            case int() | float() | complex() | list(), torch.Tensor():
                self.add(seen, _as_python(wanted, like=seen), where, _TOLERANCES.get(wanted.dtype, tolerance))
            case int() | float() | complex(), int() | float() | complex():
                self._add_numbers(seen, wanted, where, tolerance)
            case list(), list() if len(seen) == len(wanted):
                for index, pair in enumerate(zip(seen, wanted, strict=True)):
                    self.add(pair[0], pair[1], f"{where}[{index}]", tolerance)
            case dict(), dict() if seen.keys() == wanted.keys():
                for key in wanted:
                    self.add(seen[key], wanted[key], f"{where}[{key!r}]", tolerance)
            case _:
                is_equal = type(seen) is type(wanted) and not isinstance(seen, list | dict) and seen == wanted
                self._count(where, None if is_equal else f"{_describe(seen)}, not {_describe(wanted)}")

    def _add_tensors(self, seen: torch.Tensor, wanted: torch.Tensor, where: str) -> None:
        if seen.shape != wanted.shape:
            self._count(where, f"shape {list(seen.shape)}, not {list(wanted.shape)}")
            return
        wide = torch.complex128 if seen.is_complex() or wanted.is_complex() else torch.float64
        wide_seen, wide_wanted = seen.to(wide), wanted.to(wide)
        identical = torch.isclose(wide_seen, wide_wanted, *_EXACT, equal_nan=True)
        gaps = (wide_seen - wide_wanted).abs().masked_fill(identical, 0)
        self._note_difference(where, gaps.max().item() if gaps.numel() else 0.0)
        if seen.dtype != wanted.dtype:
            self._count(where, f"{seen.dtype}, not {wanted.dtype}")
            return
        if seen.is_floating_point() or seen.is_complex():
            tolerance = _TOLERANCES.get(seen.dtype, _EXACT)
            close = torch.isclose(wide_seen, wide_wanted, *tolerance, equal_nan=True)
        else:
            close = seen == wanted  # float64 cannot tell large integers apart
        wrong = int((~close).sum())
        self._count(where, f"{wrong} of {close.numel()} values differ" if wrong else None)

    def _add_numbers(self, seen: complex, wanted: complex, where: str, tolerance: _Tolerance) -> None:
        are_whole = isinstance(seen, int) and isinstance(wanted, int)
        identical = seen == wanted or (not are_whole and cmath.isnan(seen) and cmath.isnan(wanted))
        gap = 0.0 if identical else abs(seen - wanted)
        self._note_difference(where, gap)
        is_close = identical or (
            not are_whole
            and math.isfinite(gap)
            and gap <= tolerance.absolute + tolerance.relative * abs(wanted)
        )
        spelling = "" if are_whole else ".7g"
        self._count(where, None if is_close else f"{seen:{spelling}}, not {wanted:{spelling}}")

    def _note_difference(self, where: str, gap: float) -> None:
        gap = math.inf if math.isnan(gap) else gap  # NaN on one side only
        if self.largest_difference is None or gap > self.largest_difference:
            self.largest_difference, self._largest_at = gap, where

    def _count(self, where: str, mismatch: str | None) -> None:
        self.compared += 1
        if mismatch and not self.first_mismatch:
            self.first_mismatch = f"{where}: {mismatch}"


def compare(seen: Outputs, wanted: Outputs) -> Comparison:
    comparison = Comparison()
    for name in {**wanted, **seen}:
        comparison.add(seen.get(name), wanted.get(name), name)
    return comparison


def _as_python(tensor: torch.Tensor, like: object) -> Any:
    return tensor.item() if tensor.numel() == 1 and not isinstance(like, list) else tensor.tolist()


def _describe(value: object) -> str:
    match value:
        case torch.Tensor():
            return "a tensor"
        case list():
            return f"a sequence of {len(value)}"
        case dict():
            return f"the keys {reprlib.repr(list(value))}"
        case Opaque():
            return f"a {value.type_name}"
    return reprlib.repr(value)

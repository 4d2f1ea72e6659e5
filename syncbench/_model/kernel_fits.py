"""How long a kernel takes: five constants for each family and GPU, fitted by benchmarks/fit_kernels.py."""

import csv
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TABLE = Path(__file__).with_suffix(".tsv")
CONSTANTS = ("fixed_us", "arithmetic_share", "memory_share", "element_cycles", "serial_ns")


@dataclass(frozen=True)
class KernelFit:
    fixed_us: float
    """What the smallest kernel takes."""
    arithmetic_share: float
    """Of the peak FLOPS."""
    memory_share: float
    """Of the peak bandwidth."""
    element_cycles: float
    """What an element costs one multiprocessor, whatever its type: its address, or its exponential."""
    serial_ns: float
    """For each step that a block must take after the one before, however idle the rest of the GPU is."""
    scaled_from: str | None = None
    """The GPU whose constants these are, where this one has no measurements of the family."""

    def time_us(self, arithmetic_us: Any, memory_us: Any, cycle_us: Any, serial_steps: Any) -> Any:
        """From the times at peak rates, and at one cycle an element. The fit passes arrays.

        The longest of the four bounds rules, but bounds of like size do not overlap fully.
        """
        bounds = (
            arithmetic_us / self.arithmetic_share,
            memory_us / self.memory_share,
            cycle_us * self.element_cycles,
            serial_steps * self.serial_ns / 1000,
        )
        return self.fixed_us + sum(bound * bound for bound in bounds) ** 0.5


@functools.cache
def fits_for(gpu: str) -> Mapping[str, KernelFit]:
    """By family."""
    rows = csv.DictReader(TABLE.read_text(encoding="utf-8").splitlines(), delimiter="\t")
    return {
        row["family"]: KernelFit(
            **{name: float(row[name]) for name in CONSTANTS}, scaled_from=row["scaled_from"] or None
        )
        for row in rows
        if row["gpu"] == gpu
    }

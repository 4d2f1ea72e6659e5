"""The form of a kernel's time, and the committed constants."""

from typing import get_args

import pytest

from syncbench._events import KernelFamily, Launch
from syncbench._model.gpus import PROFILES
from syncbench._model.kernel_fits import KernelFit

FIT = KernelFit(fixed_us=2, arithmetic_share=0.5, memory_share=0.8, element_cycles=0.25, serial_ns=10)


@pytest.mark.parametrize(
    "bounds", [(50, 0, 0, 0), (0, 80, 0, 0), (0, 0, 400, 0), (0, 0, 0, 10_000), (30, 64, 0, 0)]
)
def test_each_bound_can_rule_and_like_ones_overlap_in_part(bounds):
    assert FIT.time_us(*bounds) == pytest.approx(102)


@pytest.mark.parametrize("gpu", PROFILES, ids=lambda gpu: gpu.name)
def test_every_family_has_constants_and_no_kernel_beats_the_data_sheet(gpu):
    assert set(gpu.fits) == set(get_args(KernelFamily))
    for family in gpu.fits:
        assert gpu.device_us(Launch(name="k", family=family, nbytes=10**9)) >= 10**6 / gpu.memory_gb_s
        flops = Launch(name="k", family=family, flops=10**12, precision="half")
        assert gpu.device_us(flops) >= 10**6 / gpu.teraflops["half"]


@pytest.mark.parametrize("gpu", PROFILES, ids=lambda gpu: gpu.name)
def test_pinned_memory_copies_faster(gpu):
    assert gpu.copy_us(10**9, is_pageable=False) < gpu.copy_us(10**9, is_pageable=True)

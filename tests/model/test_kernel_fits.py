"""The form of a kernel's time, and the committed constants."""

from typing import get_args

import pytest

from syncbench._events import KernelFamily, Launch
from syncbench._model.gpus import PROFILES, gpu_profile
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


def test_an_h200_is_an_h100_with_faster_memory_and_says_so():
    h100, h200 = gpu_profile("H100"), gpu_profile("H200")
    assert {fit.scaled_from for fit in h200.fits.values()} == {"H100"}
    copy = Launch(name="k", nbytes=10**10)
    assert h100.device_us(copy) / h200.device_us(copy) == pytest.approx(4800 / 3350, rel=0.01)


@pytest.mark.parametrize(("name", "teraflops"), [("rtx3090", 71), ("RTX 4090", 165.2), ("RTX-5090", 209.5)])
def test_a_geforce_has_its_data_sheet_s_peak_and_convolutions_of_its_own(name, teraflops):
    card = gpu_profile(name)
    assert card.teraflops["half"] == pytest.approx(teraflops, rel=0.005)
    assert card.fits["convolution"].scaled_from is None


def test_the_host_pays_an_operator_s_weight_and_at_least_a_launch():
    launches = [Launch(name="k", host_weight=weight) for weight in (3, 0)] + [
        Launch(name="k", is_batched=True)
    ]
    assert [gpu_profile("H100").host_us(launch) for launch in launches] == [36, 3.3, 0]

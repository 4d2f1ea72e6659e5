"""The GPUs that a simulated run's times can be modelled on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from syncbench._errors import UsageError
from syncbench._events import Launch
from syncbench._model.kernel_fits import KernelFit, fits_for
from syncbench._model.program import Latencies

_SHARE_OF_PEAK_BUS = 0.75
"""For pinned memory: a traced A100 copies 12 GB/s, which is this share of PCIe 3."""


@dataclass(frozen=True, kw_only=True)
class GpuProfile:
    """Peak rates as the maker gives them, overheads as public traces show them, and fitted kernels."""

    name: str
    teraflops: Mapping[str, float]
    """By precision. Half and TF32 are dense work on the matrix units."""
    memory_gb_s: float
    multiprocessors: int
    gigahertz: float
    bus_gb_s: float
    pageable_gb_s: float
    """The host copies pageable memory through a pinned buffer, and that sets the pace."""
    operator_us: float
    """Host time for one plain elementwise operator: Python, the dispatcher and the launch."""
    launch_us: float
    """The launch alone, for an operator's further kernels."""
    shortest_copy_us: float
    latencies: Latencies
    fits: Mapping[str, KernelFit]
    """By family."""

    def host_us(self, launch: Launch) -> float:
        """Until its first kernel is queued."""
        return 0 if launch.is_batched else max(launch.host_weight * self.operator_us, self.launch_us)

    def device_us(self, launch: Launch) -> float:
        """For all of its kernels together."""
        if launch.device_us is not None:
            return launch.device_us
        if launch.crosses_bus:
            return self.copy_us(launch.nbytes, is_pageable=launch.is_pageable)
        fit = self.fits[launch.family]
        return float(fit.time_us(*self.bounds(launch))) + (launch.kernels - 1) * fit.fixed_us

    def bounds(self, launch: Launch) -> tuple[float, float, float, int]:
        """The arguments of `KernelFit.time_us`."""
        return (
            launch.flops / (self.teraflops[launch.precision] * 1e6),
            launch.nbytes / (self.memory_gb_s * 1e3),
            launch.elements / (self.multiprocessors * self.gigahertz * 1e3),
            launch.serial_steps,
        )

    def copy_us(self, nbytes: int, *, is_pageable: bool) -> float:
        """For a copy between host and device."""
        gb_s = self.pageable_gb_s if is_pageable else self.bus_gb_s * _SHARE_OF_PEAK_BUS
        return self.shortest_copy_us + nbytes / (gb_s * 1e3)


_H100 = GpuProfile(
    name="H100",
    teraflops={"half": 989, "tf32": 495, "single": 67, "double": 34},
    memory_gb_s=3350,
    multiprocessors=132,
    gigahertz=1.98,
    bus_gb_s=64,
    pageable_gb_s=15,
    operator_us=12,
    launch_us=3.3,
    shortest_copy_us=2.2,
    # No public trace shows a sync on an idle H100, so that figure is the A100's.
    latencies=Latencies(start_us=3.5, between_kernels_us=1, sync_us=7),
    fits=fits_for("H100"),
)


def _geforce(
    name: str, multiprocessors: int, gigahertz: float, *, memory_gb_s: int, bus_gb_s: int
) -> GpuProfile:
    """No public trace is of such a card, so its overheads are the H100's.

    A multiprocessor does 256 operations a cycle in fp32 or TF32, and 512 in half precision summed in fp32.
    """
    single = multiprocessors * gigahertz * 256 / 1000
    return replace(
        _H100,
        name=name,
        teraflops={"half": 2 * single, "tf32": single, "single": single, "double": single / 64},
        memory_gb_s=memory_gb_s,
        multiprocessors=multiprocessors,
        gigahertz=gigahertz,
        bus_gb_s=bus_gb_s,
        fits=fits_for(name),
    )


PROFILES = (
    GpuProfile(
        name="V100",
        teraflops={"half": 125, "tf32": 15.7, "single": 15.7, "double": 7.8},  # it has no TF32
        memory_gb_s=900,
        multiprocessors=80,
        gigahertz=1.53,
        bus_gb_s=16,
        pageable_gb_s=8,
        operator_us=15,
        launch_us=5,
        shortest_copy_us=2,
        latencies=Latencies(start_us=2, between_kernels_us=1, sync_us=3),
        fits=fits_for("V100"),
    ),
    GpuProfile(
        name="A100",
        teraflops={"half": 312, "tf32": 156, "single": 19.5, "double": 9.7},
        memory_gb_s=2039,
        multiprocessors=108,
        gigahertz=1.41,
        bus_gb_s=32,
        pageable_gb_s=8,
        operator_us=15,
        launch_us=5,
        shortest_copy_us=2,
        latencies=Latencies(start_us=8, between_kernels_us=1, sync_us=7),
        fits=fits_for("A100"),
    ),
    _H100,
    replace(_H100, name="H200", memory_gb_s=4800, fits=fits_for("H200")),
    GpuProfile(
        name="MI300X",
        teraflops={"half": 1307, "tf32": 654, "single": 163, "double": 82},
        memory_gb_s=5300,
        multiprocessors=304,
        gigahertz=2.1,
        bus_gb_s=64,
        pageable_gb_s=15,
        operator_us=15,
        launch_us=4,
        shortest_copy_us=2.4,
        latencies=Latencies(start_us=8, between_kernels_us=0, sync_us=13),
        fits=fits_for("MI300X"),
    ),
    _geforce("RTX3090", 82, 1.695, memory_gb_s=936, bus_gb_s=32),
    _geforce("RTX4090", 128, 2.52, memory_gb_s=1008, bus_gb_s=32),
    _geforce("RTX5090", 170, 2.407, memory_gb_s=1792, bus_gb_s=64),
)
DEFAULT_GPU = "A100"


def gpu_profile(name: str | None = None) -> GpuProfile:
    """The profile of that name, in any case and spacing, or the default one."""
    wanted = DEFAULT_GPU if name is None else re.sub(r"[\W_]", "", name).upper()
    for profile in PROFILES:
        if profile.name == wanted:
            return profile
    raise UsageError(f"unknown GPU {name!r}: choose from {', '.join(profile.name for profile in PROFILES)}")

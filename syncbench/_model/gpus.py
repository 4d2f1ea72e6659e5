"""The GPUs that a simulated run's times can be modelled on."""

from collections.abc import Mapping
from dataclasses import dataclass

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
    """Host time for one operator that launches a kernel: Python, the dispatcher and the launch."""
    launch_us: float
    """The launch alone, for an operator's further kernels."""
    shortest_copy_us: float
    latencies: Latencies
    fits: Mapping[str, KernelFit]
    """By family."""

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
    GpuProfile(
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
    ),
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
)
DEFAULT_GPU = "A100"


def gpu_profile(name: str | None = None) -> GpuProfile:
    """The profile of that name, in any case, or the default one."""
    wanted = DEFAULT_GPU if name is None else name.strip().upper()
    for profile in PROFILES:
        if profile.name == wanted:
            return profile
    raise UsageError(f"unknown GPU {name!r}: choose from {', '.join(profile.name for profile in PROFILES)}")

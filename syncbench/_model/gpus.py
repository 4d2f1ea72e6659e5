"""The GPUs that a simulated run's times can be modelled on."""

from collections.abc import Mapping
from dataclasses import dataclass

from syncbench._errors import UsageError
from syncbench._events import Launch
from syncbench._model.program import Latencies

# No kernel reaches the data sheet. These are round guesses at what a good one gets.
_SHARE_OF_PEAK_FLOPS = 0.6
_SHARE_OF_PEAK_BANDWIDTH = 0.8


@dataclass(frozen=True, kw_only=True)
class GpuProfile:
    """Peak rates as the maker gives them, and overheads as public traces show them."""

    name: str
    teraflops: Mapping[str, float]
    """By precision. Half is dense work on the matrix units; single does not use TF32."""
    memory_gb_s: float
    bus_gb_s: float
    operator_us: float
    """Host time for one operator that launches a kernel: Python, the dispatcher and the launch."""
    shortest_kernel_us: float
    latencies: Latencies

    def device_us(self, launch: Launch) -> float:
        """A kernel is as slow as its arithmetic or its memory traffic, whichever takes longer."""
        if launch.device_us is not None:
            return launch.device_us
        if launch.crosses_bus:
            return self.copy_us(launch.nbytes)
        arithmetic_us = launch.flops / (self.teraflops[launch.precision] * 1e6 * _SHARE_OF_PEAK_FLOPS)
        memory_us = launch.nbytes / (self.memory_gb_s * 1e3 * _SHARE_OF_PEAK_BANDWIDTH)
        return max(arithmetic_us, memory_us, self.shortest_kernel_us)

    def copy_us(self, nbytes: int) -> float:
        """For a copy between host and device."""
        return max(nbytes / (self.bus_gb_s * 1e3 * _SHARE_OF_PEAK_BANDWIDTH), self.shortest_kernel_us)


PROFILES = (
    GpuProfile(
        name="V100",
        teraflops={"half": 125, "single": 15.7, "double": 7.8},
        memory_gb_s=900,
        bus_gb_s=16,
        operator_us=15,
        shortest_kernel_us=2,
        latencies=Latencies(start_us=2, between_kernels_us=1, sync_us=3),
    ),
    GpuProfile(
        name="A100",
        teraflops={"half": 312, "single": 19.5, "double": 9.7},
        memory_gb_s=2039,
        bus_gb_s=32,
        operator_us=15,
        shortest_kernel_us=1.3,
        latencies=Latencies(start_us=8, between_kernels_us=1, sync_us=7),
    ),
    GpuProfile(
        name="H100",
        teraflops={"half": 989, "single": 67, "double": 34},
        memory_gb_s=3350,
        bus_gb_s=64,
        operator_us=12,
        shortest_kernel_us=1.5,
        # No public trace shows a sync on an idle H100, so that figure is the A100's.
        latencies=Latencies(start_us=3.5, between_kernels_us=1, sync_us=7),
    ),
    GpuProfile(
        name="MI300X",
        teraflops={"half": 1307, "single": 163, "double": 82},
        memory_gb_s=5300,
        bus_gb_s=64,
        operator_us=15,
        shortest_kernel_us=0.7,
        latencies=Latencies(start_us=8, between_kernels_us=0, sync_us=13),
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

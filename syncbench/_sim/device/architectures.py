"""What each GPU that `--gpu` can name says of itself. Programs and torch's kernels branch on this."""

import re
from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """The fields are those of `torch.cuda.get_device_properties`, with an A100's figures as defaults."""

    major: int = 8
    minor: int = 0
    total_memory: int = 80 << 30
    multi_processor_count: int = 108
    max_threads_per_block: int = 1024
    max_threads_per_multi_processor: int = 2048
    regs_per_multiprocessor: int = 65536
    shared_memory_per_block: int = 48 << 10
    shared_memory_per_block_optin: int = 163 << 10
    shared_memory_per_multiprocessor: int = 164 << 10
    warp_size: int = 32
    L2_cache_size: int = 40 << 20
    clock_rate: int = 1_410_000
    memory_clock_rate: int = 1_593_000
    memory_bus_width: int = 5120


_A100 = Architecture()
_H100 = Architecture(
    major=9,
    multi_processor_count=132,
    shared_memory_per_block_optin=227 << 10,
    shared_memory_per_multiprocessor=228 << 10,
    L2_cache_size=50 << 20,
    clock_rate=1_980_000,
    memory_clock_rate=2_619_000,
)
_RTX3090 = Architecture(
    minor=6,
    total_memory=24 << 30,
    multi_processor_count=82,
    max_threads_per_multi_processor=1536,
    shared_memory_per_block_optin=99 << 10,
    shared_memory_per_multiprocessor=100 << 10,
    L2_cache_size=6 << 20,
    clock_rate=1_695_000,
    memory_clock_rate=9_751_000,
    memory_bus_width=384,
)
BY_NAME = {
    "V100": Architecture(
        major=7,
        total_memory=32 << 30,
        multi_processor_count=80,
        shared_memory_per_block_optin=96 << 10,
        shared_memory_per_multiprocessor=96 << 10,
        L2_cache_size=6 << 20,
        clock_rate=1_530_000,
        memory_clock_rate=877_000,
        memory_bus_width=4096,
    ),
    "A100": _A100,
    "H100": _H100,
    "H200": replace(_H100, total_memory=141 << 30, memory_clock_rate=3_201_000, memory_bus_width=6144),
    "RTX3090": _RTX3090,
    "RTX4090": replace(
        _RTX3090,
        minor=9,
        multi_processor_count=128,
        L2_cache_size=72 << 20,
        clock_rate=2_520_000,
        memory_clock_rate=10_501_000,
    ),
    "RTX5090": replace(
        _RTX3090,
        major=12,
        minor=0,
        total_memory=32 << 30,
        multi_processor_count=170,
        L2_cache_size=96 << 20,
        clock_rate=2_407_000,
        memory_clock_rate=14_001_000,
        memory_bus_width=512,
    ),
    # The rules are CUDA's. With ROCm's capability, 9.4, libraries would take it for an H100.
    "MI300X": replace(_A100, total_memory=192 << 30, multi_processor_count=304),
}


def architecture_of(name: str | None) -> Architecture:
    """The command line has refused unknown names."""
    return _A100 if name is None else BY_NAME[re.sub(r"[\W_]", "", name).upper()]

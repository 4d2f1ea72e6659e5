"""A real kernel of a given length, to stand for a large model's queued work."""

import functools

import torch

from syncbench._session.session import thread_rules

_CALIBRATION_CYCLES = 20_000_000


def queue_work(ms: float) -> None:
    """Keep the current stream busy for `ms` milliseconds. The first call on a device waits, to calibrate."""
    torch.cuda._sleep(round(ms * _cycles_per_ms(torch.cuda.current_device())))


@functools.cache
def _cycles_per_ms(device: int) -> float:
    """Measured, since a GPU seldom runs at its nominal clock rate."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with thread_rules(unobserved=True):
        torch.cuda._sleep(_CALIBRATION_CYCLES)  # an idle GPU has slowed its clock
        start.record()
        torch.cuda._sleep(_CALIBRATION_CYCLES)
        end.record()
        end.synchronize()
    elapsed_ms: float = start.elapsed_time(end)
    if elapsed_ms > 0:
        return _CALIBRATION_CYCLES / elapsed_ms
    return float(torch.cuda.get_device_properties(device).clock_rate)  # in kHz

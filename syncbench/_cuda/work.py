"""A real kernel of a given length, to stand for a large model's queued work."""

import torch

from syncbench._session.session import thread_rules

_CALIBRATION_CYCLES = 20_000_000
_cycles_per_ms: dict[int, float] = {}


def queue_work(ms: float) -> None:
    """Keep the current stream busy for `ms`. The first call outside a capture waits, to calibrate."""
    device = torch.cuda.current_device()
    if device not in _cycles_per_ms and not torch.cuda.is_current_stream_capturing():
        _cycles_per_ms[device] = _calibrated(device)
    torch.cuda._sleep(round(ms * (_cycles_per_ms.get(device) or _nominal(device))))


def _calibrated(device: int) -> float:
    """Measured, since a GPU seldom runs at its nominal clock rate."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with thread_rules(unobserved=True):
        # An idle GPU has slowed its clock. This also lets the host queue the rest before the GPU gets there.
        torch.cuda._sleep(5 * _CALIBRATION_CYCLES)
        start.record()
        torch.cuda._sleep(_CALIBRATION_CYCLES)
        end.record()
        end.synchronize()
    elapsed_ms: float = start.elapsed_time(end)
    return _CALIBRATION_CYCLES / elapsed_ms if elapsed_ms > 0 else _nominal(device)


def _nominal(device: int) -> float:
    return float(torch.cuda.get_device_properties(device).clock_rate)  # in kHz

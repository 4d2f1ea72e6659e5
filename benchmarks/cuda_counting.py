"""What counting with the cuda backend adds to the host time of a sync-free training step.

    tests/nullcuda/run python benchmarks/cuda_counting.py

Under nullcuda kernels take no time, so the host's share, and the overhead, is as large as it can be.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

import syncbench

TARGET = 1.05
ROUNDS, STEPS = 40, 5


def training_step(width: int = 32) -> Callable[[], None]:
    layer = torch.nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 2).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randn(8, 64, width, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        model(tokens).square().mean().backward()
        optimizer.step()

    return step


def plain(step: Callable[[], None]) -> float:
    began = time.process_time()
    for _ in range(STEPS):
        step()
    seconds = time.process_time() - began
    torch.cuda.synchronize()
    return seconds


def counted(step: Callable[[], None]) -> float:
    with syncbench.backend("cuda"), syncbench.watch() as recording:
        seconds = plain(step)
    assert len(recording.syncs) == 1, "the step should be sync-free, and only the closing fence count"
    return seconds


def main() -> int:
    torch.set_num_threads(1)
    torch.backends.cudnn.enabled = False  # nullcuda has no cuDNN
    step = training_step()
    plain(step)
    ratios = []
    for _ in range(ROUNDS):
        first, second, third, fourth = plain(step), counted(step), counted(step), plain(step)
        ratios.append((second + third) / (first + fourth))
    low, median, high = statistics.quantiles(ratios)
    print(f"counting / no counting: {median:.3f} (quartiles {low:.3f} to {high:.3f}; target {TARGET})")
    return int(median > TARGET)


if __name__ == "__main__":
    sys.exit(main())

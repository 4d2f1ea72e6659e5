"""Peak memory of `syncbench profile` and its program, for a run and for one with 10 times the steps."""

import argparse
import statistics
import subprocess
import sys
import time
from contextlib import suppress

import psutil

PROGRAM = """
import sys, torch
torch.set_num_threads(1)
layer = torch.nn.TransformerEncoderLayer(32, 4, 128, dropout=0.0, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 2).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(int(sys.argv[1])):
    loss = model(torch.randn(8, 64, 32).cuda()).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()
"""
TARGET = 1.1


def peaks(steps: int) -> tuple[int, int]:
    """The most resident memory seen in syncbench's own process, and in the program's."""
    program = [sys.executable, "-c", PROGRAM, str(steps)]
    command = [sys.executable, "-m", "syncbench", "profile", "--backend", "sim", "--", *program]
    ours = theirs = 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                ours = max(ours, process.memory_info().rss)
                theirs = max(theirs, sum(child.memory_info().rss for child in process.children()))
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"the profile failed with exit code {process.returncode}")
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200, help="in the shorter run")
    steps = parser.parse_args().steps
    short, long, long_again, short_again = (peaks(count) for count in (steps, 10 * steps, 10 * steps, steps))
    for index, name in enumerate(("syncbench", "the program")):
        before = statistics.mean((short[index], short_again[index]))
        after = statistics.mean((long[index], long_again[index]))
        print(
            f"{name}: {before / 1e6:.0f} MB to {after / 1e6:.0f} MB, {after / before:.2f}x (target {TARGET}x)"
        )


if __name__ == "__main__":
    main()

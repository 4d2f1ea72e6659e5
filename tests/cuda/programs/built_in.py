"""A loop whose times are known: in each step the host works for 100 ms, and then the device for 200 ms.

With a sync a step takes 300 ms, of which the host is blocked for 200. Without, the two overlap: 200 ms.
"""

import sys
import time

import torch

import syncbench

STEPS = 10
WAITS = True

loss = torch.zeros((), device="cuda")
for _ in range(STEPS):
    time.sleep(0.1)
    syncbench.device_work(200)
    if WAITS:
        loss.item()
        loss.tolist()  # the device is idle by now
    syncbench.step()
print("waits" if WAITS else "overlaps", file=sys.stderr)

"""Does `syncbench check` give the same answer each time? Each run is a fresh process with its own hash seed.

python benchmarks/gate_repeatability.py [RUNS]
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

# Unseeded on purpose. It has a loader's worker, a prefetch thread that runs ahead until the program
# exits, a pool, a thread for each log line, and loss scaling. All sleep at random.
PROGRAM = """
import queue, random, threading, time
from concurrent.futures import ThreadPoolExecutor
import torch

def dawdle():
    time.sleep(random.random() / 200)

def prefetch():
    while True:
        dawdle()
        try:
            noises.put(torch.randn(4, 8).cuda(), timeout=0.01)
        except queue.Full:
            pass

def upload(batch):
    dawdle()
    return batch[0].cuda()

rows = torch.utils.data.TensorDataset(torch.randn(48, 8))
batches = list(torch.utils.data.DataLoader(rows, batch_size=4, shuffle=True, num_workers=1))
model = torch.nn.Linear(8, 1).cuda()
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler()
noises = queue.Queue(3)
threading.Thread(target=prefetch, daemon=True).start()
with ThreadPoolExecutor(3) as pool:
    for step, batch in enumerate(pool.map(upload, batches), start=1):
        dawdle()
        with torch.autocast("cuda"):
            loss = model(batch + noises.get()).square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if step % 4 == 0:
            threading.Thread(target=lambda loss=loss: loss.item()).start()
"""


def check(folder: str, *options: str, hash_seed: int) -> tuple[int, str]:
    command = [sys.executable, "-m", "syncbench", "check", "--baseline", "syncs.json", "--backend", "sim"]
    done = subprocess.run(
        [*command, *options, "--", sys.executable, "train.py"],
        cwd=folder,
        env={**os.environ, "PYTHONHASHSEED": str(hash_seed)},
        capture_output=True,
        text=True,
    )
    return done.returncode, done.stdout


def main(runs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(PROGRAM)
        print(check(folder, "--update", "--all-phases", hash_seed=0)[1])
        # The whole output is compared, since a count that fell would pass but read differently.
        answers = Counter(check(folder, hash_seed=seed) for seed in range(1, runs + 1))
    for (exit_code, output), times in answers.most_common():
        print(f"{times} of {runs} runs exited with {exit_code}:\n{output}")
    sys.exit([exit_code for exit_code, _ in answers] != [0])


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100)

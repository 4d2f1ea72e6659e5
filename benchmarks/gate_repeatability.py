"""Does `syncbench check` give the same answer each time? Each run is a fresh process with its own hash seed.

python benchmarks/gate_repeatability.py [RUNS]
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

# Unseeded on purpose, with a worker process, a thread, loss scaling and periodic logging.
PROGRAM = """
import threading
import torch

rows = torch.utils.data.TensorDataset(torch.randn(48, 8))
loader = torch.utils.data.DataLoader(rows, batch_size=4, shuffle=True, num_workers=1)
model = torch.nn.Linear(8, 1).cuda()
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.amp.GradScaler()
for step, (batch,) in enumerate(loader, start=1):
    with torch.autocast("cuda"):
        loss = model(batch.cuda()).square().mean()
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if step % 4 == 0:
        logger = threading.Thread(target=lambda: loss.item())
        logger.start()
        logger.join()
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

"""Whether comparisons of one fix agree on its saving, while another process keeps the machine busy.

    python benchmarks/saving_repeatability.py [RUNS]

The program decodes each batch on the host for longer than its kernels run, and then reads its loss. The
target is savings within 1% of a step of each other.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """\
import torch

torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(4))).cuda()
optimizer = torch.optim.AdamW(model.parameters())
total = 0
for step in range(12):
    sum(range(800_000))
    loss = model(torch.ones(64, 256).to("cuda", non_blocking=True)).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.item()
"""
STEP_MS = 2
"""The GPU's work in a step. The fix hides it behind the decoding."""


def main(runs: int = 10) -> int:
    busy = subprocess.Popen([sys.executable, "-c", "while True: bytearray(1 << 24)"])
    try:
        with tempfile.TemporaryDirectory() as folder:
            savings = measure(Path(folder), runs)
    finally:
        busy.kill()
        busy.wait()
    spread = max(savings) - min(savings)
    print(f"savings of {min(savings):.2f}% to {max(savings):.2f}% of a step: {spread:.2f} apart (target: 1)")
    return int(spread > 1)


def measure(folder: Path, runs: int) -> list[float]:
    repository, out = folder / "repository", folder / "out"
    repository.mkdir()
    (repository / "train.py").write_text(PROGRAM)
    git = ["git", "-c", "user.name=syncbench", "-c", "user.email=syncbench@example.invalid"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Train"]):
        subprocess.run([*git, *words], cwd=repository, check=True)
    (repository / "train.py").write_text(PROGRAM.replace("loss.item()", "loss.detach()"))
    compare = [sys.executable, "-m", "syncbench", "compare", "HEAD", ".", "--step-ms", str(STEP_MS)]
    savings = []
    for _ in range(runs):
        command = [*compare, "--out", str(out), "--", sys.executable, "train.py"]
        subprocess.run(command, cwd=repository, check=True, capture_output=True)
        before, after = (
            run["times"]["step_us"] for run in json.loads((out / "result.json").read_text())["runs"]
        )
        savings.append(100 * (1 - after / before))
        print(f"{before / 1000:.2f} ms before, {after / 1000:.2f} ms after: {savings[-1]:.2f}%", flush=True)
    return savings


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

"""Peak memory of `syncbench compare` with a 1 GB model that is trained and saved, against `profile`'s."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import torch
torch.manual_seed(0)
model = torch.nn.Sequential(*[torch.nn.Linear(4096, 4096, device="cuda") for _ in range(15)])
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(2):
    optimizer.zero_grad()
    model(torch.ones(1, 4096, device="cuda")).sum().backward()
    optimizer.step()
torch.save(model.state_dict(), "last.pt")
"""
TARGET = 1.2


def cost(folder: Path, *words: str) -> tuple[float, float]:
    """The resident gigabytes of the largest process, and the CPU seconds of all."""
    command = [
        sys.executable,
        "-m",
        "syncbench",
        *words,
        "--backend",
        "sim",
        "--",
        sys.executable,
        "train.py",
    ]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"syncbench {words[0]} failed")
    return usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), usage.ru_utime + usage.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "train.py").write_text(PROGRAM)
        author = ["-c", "user.name=syncbench", "-c", "user.email=syncbench@example.invalid"]
        for words in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "Add the program"]):
            subprocess.run(["git", *words], cwd=folder, check=True)
        (folder / "train.py").write_text(PROGRAM + "# A change.\n")
        compared, both_sides = cost(folder, "compare", "HEAD", ".")
        profiled, seconds = cost(folder, "profile")
    print(
        f"memory: {compared:.2f} GB for {profiled:.2f} GB, {compared / profiled:.2f} times (target {TARGET})"
    )
    side = both_sides / 2
    print(f"CPU time of a side: {side:.0f} s for {seconds:.0f} s, {side / seconds:.1f} times (target 2)")


if __name__ == "__main__":
    main()

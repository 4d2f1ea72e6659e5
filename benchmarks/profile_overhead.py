"""How long `syncbench profile` of a small script takes, beside that script on the CPU.

    python benchmarks/profile_overhead.py [PAIRS]

The two take turns. CPU time is shown too, since a busy machine disturbs it less than the clock.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from run_time import timed

TARGET = 1.3
SCRIPT = """
import torch

torch.set_num_threads(1)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
for epoch in range(2):
    for step in range(50):
        loss = model(torch.randn(32, 64).to(device)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 10 == 0:
            print(loss.item())
    with torch.no_grad():
        print(sum(model(torch.randn(32, 64).to(device)).mean().item() for _ in range(10)))
"""


def main(pairs: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "train.py")
        script.write_text(SCRIPT)
        profile = ("-m", "syncbench", "profile", "--backend", "sim", "--", sys.executable, str(script))
        timed(*profile)  # fills the caches of bytecode
        rounds = [(timed(str(script)), timed(*profile)) for _ in range(pairs)]
    wall = statistics.median(ours.wall / plain.wall for plain, ours in rounds)
    cpu = statistics.median(ours.cpu / plain.cpu for plain, ours in rounds)
    print(f"the script: {statistics.median(plain.cpu for plain, _ in rounds):.2f} s of CPU time")
    print(f"profile / the script: {wall:.2f} by the clock, {cpu:.2f} in CPU time (target {TARGET})")
    return int(wall > TARGET)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 7))

"""How much longer `syncbench profile` takes when the model is compiled.

    python benchmarks/compile_time.py [ROUNDS]

The program trains a two-layer Llama for 10 steps, and needs transformers. The two forms take turns.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from run_time import timed

TARGET = 2
PROGRAM = """
import sys, torch
from transformers import LlamaConfig, LlamaForCausalLM

sizes = dict(vocab_size=256, hidden_size=64, intermediate_size=128, num_attention_heads=4)
model = LlamaForCausalLM(LlamaConfig(num_hidden_layers=2, **sizes)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
if sys.argv[1] == "compiled":
    model = torch.compile(model, fullgraph=True)
tokens = torch.randint(256, (4, 32), device="cuda")
for _ in range(10):
    model(tokens, labels=tokens).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def main(rounds: int = 5) -> int:
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "train.py"
        program.write_text(PROGRAM)
        profile = ("-m", "syncbench", "profile", "--backend", "sim", "--", sys.executable, str(program))
        pairs = [(timed(*profile, "compiled"), timed(*profile, "eager")) for _ in range(rounds)]
    wall = statistics.median(compiled.wall / eager.wall for compiled, eager in pairs)
    cpu = statistics.median(compiled.cpu / eager.cpu for compiled, eager in pairs)
    print(f"eager: {statistics.median(eager.cpu for _, eager in pairs):.1f} s of CPU time")
    print(f"compiled / eager: {wall:.2f} by the clock, {cpu:.2f} in CPU time (target {TARGET})")
    return int(wall > TARGET)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))

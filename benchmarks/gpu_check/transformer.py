"""A small transformer that trains for 12 steps: transformer.py [--fixed] [--tiny]

Each step uploads its batch and reads its loss, and so waits twice. With --fixed it does neither.
--tiny is for the stub, which copies each large tensor on the CPU.
"""

import sys

import torch

WIDTH, LAYERS, BATCH, LENGTH = (32, 1, 2, 8) if "--tiny" in sys.argv else (512, 4, 16, 256)
is_fixed = "--fixed" in sys.argv

torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, dropout=0.0, batch_first=True, device="cuda")
model = torch.nn.TransformerEncoder(layer, LAYERS)
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(BATCH, LENGTH, WIDTH).pin_memory()
total: torch.Tensor | float = 0.0
for _ in range(12):
    loss = model(batch.to("cuda", non_blocking=is_fixed)).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    total += loss.detach() if is_fixed else loss.item()

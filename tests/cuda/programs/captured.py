"""A whole training step in a CUDA graph, with each call that we hook inside the capture."""

import torch

import syncbench

model = torch.nn.Linear(4, 4).cuda()
optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=True)
x, logged = torch.ones(2, 4, device="cuda"), torch.zeros(()).pin_memory()


def step():
    loss = torch.ops.aten.neg(model(x).to(torch.half)).float().sum()
    logged.copy_(loss.detach(), non_blocking=True)
    loss.backward()
    optimizer.step()
    return loss


with torch.cuda.stream(side := torch.cuda.Stream()):
    side.wait_stream(torch.cuda.default_stream())
    for _ in range(3):
        step()
        optimizer.zero_grad()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    syncbench.device_work(20)
    loss = step()
for _ in range(12):
    graph.replay()
    loss.item()

"""Prints what Dynamo made of some programs whose graphs break."""

import torch
from torch import nn
from torch._dynamo.utils import counters

x, host = torch.ones(4, device="cuda"), torch.ones(4)


def block(factor):
    names = {"nn": nn}
    exec(f"class Block(nn.Module):\n def forward(self, x): return x * {factor}", names)
    return names["Block"]()


class Blocks(nn.ModuleList):
    def forward(self, x):
        for each in self:
            x = each(x)
            if x.isnan().any():
                break
        return x


def blocks():
    return Blocks(map(block, range(12)))


def training(*, scaled):
    model = nn.Linear(4, 4).cuda()
    optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler(enabled=scaled)

    def step(x):
        loss = model(x).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss.item()

    return step


def optimizer_alone():
    weight = x.clone().requires_grad_()
    weight.grad = x.clone()
    optimizer = torch.optim.SGD([weight])
    return lambda x: optimizer.step()


def copies_and_fences(x):
    host.copy_(torch.ops.aten.neg(x).to(torch.half), non_blocking=True)
    torch._foreach_copy_([host], [x], True)
    torch.cuda.synchronize()
    return x * len(host.to("cuda").tolist())


for function in (
    blocks(),
    training(scaled=False),
    training(scaled=True),
    optimizer_alone(),
    copies_and_fences,
):
    compiled = torch.compile(function, backend="eager")
    for _ in range(10):
        compiled(x)
    graphs, breaks = counters["stats"]["unique_graphs"], counters["graph_break"].total()
    print("dynamo:", graphs, counters["stats"]["calls_captured"], breaks, counters["frames"]["total"])
    counters.clear()
    torch._dynamo.reset()

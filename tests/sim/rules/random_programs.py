"""Seeded programs over a few variables, each of which may be on the host or the device at any time.

A variable's letter gives its type: m a 4 x 5 matrix, v a vector of 5, s a scalar, i three indices below 4,
k a 4 x 5 mask, n a whole number below 4. No shape and no branch depends on a computed value, so a program
does the same on the stub runtime, where those are wrong.
"""

import random
import re

import torch

SET_UP = {
    "m": "torch.randn(4, 5)",
    "v": "torch.randn(5)",
    "s": "torch.tensor(0.5)",
    "i": "torch.tensor([0, 2, 1])",
    "k": "torch.randn(4, 5) > 0",
    "n": "torch.tensor(1)",
}
MOVES = """
    {0} = {0}.cuda()
    {0} = {0}.cuda()
    {0} = {0}.cuda()
    {0} = {0}.cpu()
    {0} = {0}.to("cuda", non_blocking=True)
    {0} = {0}.to($m.device)
    {0} = {0}.detach().clone()
    {0} = {0}.detach().cpu().pin_memory()
    {0} = torch.as_tensor({0}, device="cuda")
    {0} = torch.zeros_like({0}, device=$v.device)
    {0}.detach().copy_({0}.detach().clone())
    {0}.detach().copy_({0}.detach().clone(), non_blocking=True)
    {0}.tolist()
"""
STATEMENTS = """
    $m = $m + $v
    $m = $m * $s
    $m = ($s - $m).tanh()
    $m = $m / 2 % 3
    $m = $m.half().float()
    $m = $m.type_as($m)
    $m = $m.softmax(1)
    $m = $m @ $m.t() @ $m
    $m = torch.where($k, $m, $s)
    $m = torch.where($k, $m, 0.0)
    $m = $m.masked_fill($k, 1.0)
    $m = $m.masked_fill($k, $s.detach())
    $m = $m.clamp(min=$s)
    $m = torch.maximum($m, $s)
    $m = $m.index_add(0, $i, $m[:3])
    $m = $m.index_put(($i,), $v)
    $m = torch.stack([$v, $v, $v, $v])
    $m = torch.nn.functional.layer_norm($m, (5,), $v)
    $m = torch.nn.functional.dropout($m)
    $m = $m.detach().requires_grad_()
    $m = $m.detach().requires_grad_()
    $v = $v.detach().requires_grad_()
    $m = $m.new_ones(4, 5)
    k = $k.clone(); k[0] = True; $m.data[k] = 0
    $m.data[$i] = $v.detach()
    $m.data[$i, 1] = $s.detach()
    $m.data[1, $n] = 2
    $m.data[[0, 3]] = 1
    $m.data[:, 1] = $s.detach()
    $m.data.mul_($s.detach())
    y = $m * 1; y[$i] = 0; $m = y
    y = $m * 1; y[1] = $v; $m = y
    y = $m * 1; y[:, [1, 2]] = $s; $m = y
    $v = $m[$n] * 1
    $v = $m[$i].mean(0)
    $v = $m[[1, 2]].sum(0)
    $v = $m.index_select(0, $i).amax(0)
    $v = $v.new_tensor([1, 2, 3, 4, 5])
    $v = $v.sort().values
    $v = torch.linspace(0, $s.detach(), 5, device=$v.device)
    $s = $m.max()
    $s = $m[$k].sum()
    $s = $m.masked_select($k).sum()
    $s = $m[$i, $i].sum()
    $s = $m[:$n].sum()
    $s = $s + $s
    $s = $v.dot($v)
    $s = torch.tensor($s.item(), device=$s.device)
    $s = torch.nn.functional.cross_entropy($m[:3], $i)
    $i = $m[:3, :4].argmax(1)
    $i = ($i + $n) % 4
    $i = torch.randint(4, (3,), device=$i.device)
    $k = $m > $s
    $k = $k | ~$k
    $n = $i.max()
    bool($k.any())
    f"{$s:.2f}"
    $i.unique()
    $k.nonzero()
    torch.equal($m, $m + 1)
    torch._foreach_mul([$m.detach(), $v.detach()], $s.detach())
    $s.backward(retain_graph=True)
    $m.sum().backward(retain_graph=True)
    $m.sum().backward(retain_graph=True)
    torch.cuda.synchronize()
    torch.ones(1, device="cuda"); torch.cuda.current_stream().synchronize()
    torch.cuda.current_stream().record_event().synchronize()
"""
CONTEXTS = ["torch.no_grad()", "torch.device('cuda')", "torch.cuda.stream(torch.cuda.Stream())"]
VARIABLES = [letter + number for letter in SET_UP for number in "01"]


def program(seed, length=40):
    pick = random.Random(seed)
    lines = [f"{name} = ({SET_UP[name[0]]}){'.cuda()' * (pick.random() < 0.8)}" for name in VARIABLES]
    for _ in range(length):
        template = pick.choice((MOVES if pick.random() < 0.25 else STATEMENTS).strip().splitlines()).strip()
        template = template.replace("{0}", "$" + pick.choice(list(SET_UP)))
        line = re.sub(r"\$(\w)", lambda letter: letter[1] + pick.choice("01"), template)
        lines.append(f"with {pick.choice(CONTEXTS)}: {line}" if pick.random() < 0.1 else line)
    return lines


def run(seed, count):
    """For each line: the line, its syncs or "raises", and the variables that are then on the device."""
    names, history = {"torch": torch}, []
    for line in program(seed):
        try:
            outcome = count(lambda line=line: exec(line, names))
        except (RuntimeError, TypeError):
            outcome = "raises"
        history.append([line, outcome, [name for name in VARIABLES if name in names and names[name].is_cuda]])
    return history

"""Small programs with one number or operator changed. None whose outputs differ may be called the same.

`pytest -m extended -s tests/same_results/test_mutants.py` tries every mutant, and prints the counts.
"""

import ast
import contextlib
import copy
import io
import random
from collections import Counter
from pathlib import Path

import pytest
import torch

from syncbench._record.result import AGREEING
from syncbench._same_results.judge import Judge, overall
from tests.compare.trials import trial

PRELUDE = "import json, numpy as np, torch\nfrom torch import nn\n"
PROGRAMS = {
    "training": """
model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1)
mean = [parameter.detach().clone() for parameter in model.parameters()]
for step in range(4):
    x = torch.randn(8, WIDTH)
    with AUTOCAST:
        loss = (model(x * 0.5).float() - x.sin()).square().mean() / 2
    optimizer.zero_grad(); loss.backward(); optimizer.step()
    for old, new in zip(mean, model.parameters()):
        old.copy_(0.9 * old + 0.1 * new.detach())
OUTPUTS += [*model.parameters(), *mean]
""",
    "inference": """
model, scores = nn.Linear(WIDTH, WIDTH).eval(), []
with torch.no_grad(), AUTOCAST:
    for _ in range(3):
        y = (model(torch.randn(4, WIDTH) + 0.1) / 0.7).softmax(1).float()
        scores.append(y[y > 0.05].sum() * 100)
np.save("predictions.npy", (y - 0.5).numpy())
OUTPUTS += scores
""",
    "logging": """
model, total, hits = nn.Linear(WIDTH, WIDTH), 0.0, 0
optimizer = torch.optim.SGD(model.parameters(), lr=LR)
with open("log.csv", "w") as log:
    for step in range(STEPS):
        with AUTOCAST:
            y = model(torch.randn(WIDTH, WIDTH)).float()
        loss = y.square().mean()
        optimizer.zero_grad(); loss.backward(); optimizer.step()
        total, hits = total + loss.item(), hits + (y > 0.25).sum().item()
        if step % 2 == 0:
            print(step + 1, loss.item() * 2, sep=",", file=log)
Path("metrics.json").write_text(json.dumps({"update_norm": total / 4}))
print(f"accuracy {100 * hits / 256:.1f}%")
""",
}
OPERATORS = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.Gt: ast.Lt,
    ast.Eq: ast.NotEq,
}


def mutants(source):
    """An integer grows by one, and any other number by 2%."""
    tree = ast.parse(source)
    for index in range(len(list(ast.walk(tree)))):
        mutant = copy.deepcopy(tree)
        match node := list(ast.walk(mutant))[index]:
            case ast.Constant(value=int() | float()):
                node.value = node.value + 1 if type(node.value) is int else node.value * 1.02 or 0.02
            case ast.BinOp() if type(node.op) in OPERATORS:
                node.op = OPERATORS[type(node.op)]()
            case ast.Compare():
                node.ops = [OPERATORS[type(node.ops[0])]()]
            case _:
                continue
        yield ast.unparse(mutant)


def run(source, is_narrow):
    """Its trial, and its outputs as this test sees them without the judge."""
    seen = []

    def program():
        autocast = torch.autocast("cpu", torch.bfloat16, enabled=is_narrow)
        names = {"WIDTH": 8, "LR": 0.1, "STEPS": 4, "AUTOCAST": autocast, "OUTPUTS": [], "Path": Path}
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(PRELUDE + source, names)
        print(printed.getvalue())
        files = {path.name: path.read_bytes() for path in Path().iterdir()}
        seen.append(([tensor.tolist() for tensor in names.pop("OUTPUTS")], files, printed.getvalue()))
        return names

    return trial(program), seen[0]


def outcomes(name, is_narrow, most):
    before, outputs = run(PROGRAMS[name], is_narrow)
    judge, sources, counts = Judge(before), list(mutants(PROGRAMS[name])), Counter()
    random.Random(f"{name} {is_narrow}").shuffle(sources)
    for source in sources[:most]:
        try:
            after, theirs = run(source, is_narrow)
        except (IndexError, RuntimeError):
            continue
        if theirs != outputs:
            outcome = overall(judge.checks(after))
            assert outcome not in AGREEING, source
            counts[outcome] += 1
    return counts


@pytest.mark.parametrize("most", [3, pytest.param(None, marks=pytest.mark.extended)])
@pytest.mark.parametrize("is_narrow", [False, True], ids=["fp32", "bf16"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_no_mutant_whose_outputs_differ_passes(name, is_narrow, most):
    counts = outcomes(name, is_narrow, most)
    print(name, "bf16" if is_narrow else "fp32", dict(counts))
    assert counts.total() >= (10 if most is None else 1)

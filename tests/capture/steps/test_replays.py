"""What a graph holds is counted at its replays."""

import json
import sys

import pytest
import torch

from syncbench._capture import backends
from syncbench._capture.steps.hooks import StepHooks
from syncbench._capture.steps.replays import Replays
from tests.support import syncbench


class Heard(list):
    def __getattr__(self, name):
        return lambda *args: self.append(name)


@pytest.fixture
def heard():
    replays = Replays(calls := Heard())
    with backends.running("sim"), replays.installed(), StepHooks(replays).installed():
        yield calls


def test_a_captured_step_is_heard_as_an_eager_one_at_each_replay(heard):
    model, x = torch.nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    optimizer, graph = torch.optim.SGD(model.parameters()), torch.cuda.CUDAGraph()

    def step():
        model(x).sum().backward()
        optimizer.step()

    heard.clear()
    step()
    eager = heard[:]
    with torch.cuda.graph(graph):
        step()
    assert heard == eager
    graph.replay()
    graph.replay()
    assert heard == eager * 3
    assert heard.count("stepped") == 3


def test_a_graph_of_a_plain_function_is_a_module_call(heard):
    x, graph = torch.ones(2, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.add_(1)
    graph.replay()
    assert heard == ["module_begins", "module_ended"]


def test_a_graphed_module_is_heard_once(heard):
    model, x = torch.nn.Linear(2, 2).cuda(), torch.ones(2, device="cuda")
    model(x).sum().backward()
    eager = heard[:]
    graphed = torch.cuda.make_graphed_callables(model, (x,))
    heard.clear()
    graphed(x).sum().backward()
    assert heard == eager


ENDLESS = """
import torch
model, x = torch.nn.Linear(4, 4).cuda(), torch.ones(4, 4, device="cuda")
optimizer, graph = torch.optim.Adam(model.parameters(), capturable=True), torch.cuda.CUDAGraph()
def step():
    optimizer.zero_grad()
    loss = model(x).sum()
    loss.backward()
    optimizer.step()
    return loss.detach()
step()
with torch.cuda.graph(graph):
    loss = step()
while True:
    graph.replay()
    loss.item()
"""


@pytest.mark.parametrize("backend", ["sim", pytest.param("cuda", marks=pytest.mark.nullcuda)])
def test_a_loop_of_replays_has_steps_and_stops_at_the_limit(tmp_path, backend):
    (tmp_path / "train.py").write_text(ENDLESS)
    options = ("--backend", backend, "--max-updates", 9, "--out", "out")
    done = syncbench(
        *("profile", *options, "--", sys.executable, "train.py"),
        cwd=tmp_path,
        nullcuda=backend == "cuda",
        env={"NULLCUDA_CACHING": "1"},
        timeout=180,
    )
    assert done.returncode == 0, done.stderr
    (run,) = json.loads((tmp_path / "out" / "result.json").read_text())["runs"]
    assert (run["steps"], run["loop"]["updates"], run["loop"]["micro_batches"]) == (9, 9, 9)
    (read,) = [site for site in run["sites"] if site["statement"] == "loss.item()"]
    assert (read["count"], read["per_step"]) == (8, 1)

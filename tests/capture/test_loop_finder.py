from collections import Counter

import torch

from syncbench._capture.loop import LoopFinder


class Calls(Counter):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *_: self.update([name])


def test_torch_still_has_a_lazy_way_to_disable_dynamo():
    assert hasattr(torch._compile, "_disable_dynamo"), "syncbench/_capture/dynamo.py needs another way"


def test_a_compiled_loop_is_found_and_its_model_stays_one_graph():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    forward = torch.compile(lambda x: model(x).sum(), backend="eager", fullgraph=True)

    @torch.compile(backend="eager")
    def update(loss):
        loss.backward()
        optimizer.step()

    calls = Calls()
    with LoopFinder(calls).installed():
        for _ in range(3):
            update(forward(torch.ones(2, 4)))
    torch.compiler.reset()
    assert (calls["backward"], calls["stepped"]) == (3, 3)

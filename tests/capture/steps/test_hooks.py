from collections import Counter

import torch

from syncbench._capture.steps.hooks import StepHooks


class Calls(Counter):
    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *_: self.update([name])


def test_a_compiled_loop_is_found_and_its_model_stays_one_graph():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
    forward = torch.compile(lambda x: model(x).sum(), backend="eager", fullgraph=True)

    @torch.compile(backend="eager")
    def update(loss):
        loss.backward()
        optimizer.step()

    calls = Calls()
    with StepHooks(calls).installed():  # from `import torch` on, so before any optimizer is made
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            update(forward(torch.ones(2, 4)))
    torch.compiler.reset()
    assert (calls["backward"], calls["stepped"]) == (3, 3)

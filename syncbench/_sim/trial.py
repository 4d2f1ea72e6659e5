"""A quick look at whether the simulator works on a release of torch that it was never run on."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from syncbench._events import Event, Wait
from syncbench._releases import NEWEST_CHECKED
from syncbench._session.session import Session, thread_rules
from syncbench._sim.switch import switched_on


def _half_product(x: Tensor) -> bool:
    with torch.autocast("cuda"):
        return (x[None] @ x[:, None]).dtype == torch.float16


def _gradient(x: Tensor) -> bool:
    leaf = x.clone().requires_grad_()
    (gradient,) = torch.autograd.grad(leaf[:2].sum(), leaf)
    return gradient.is_cuda


# One for each way into the simulator, with counts that no release can change. Each must return true.
STATEMENTS: dict[str, tuple[Callable[[Tensor], object], int]] = {
    "arithmetic": (lambda x: (x + 1).is_cuda and not torch.ones(1, device="cpu").is_cuda, 0),
    "item()": (lambda x: x.sum().item() == 3, 1),
    "a download": (lambda x: x.cpu().tolist() == [0, 1, 2], 1),
    "an upload": (lambda x: torch.tensor([1.0], device="cuda").is_cuda, 1),
    "a mask": (lambda x: len(x[x > 0]) == 2, 1),
    "a composite operator": (lambda x: torch.nn.functional.one_hot(x.long(), 3).is_cuda, 0),
    "synchronize()": (lambda x: torch.cuda.synchronize() is None, 1),  # type: ignore[func-returns-value]
    "autocast": (_half_product, 0),
    "backward": (_gradient, 0),
}


@functools.cache
def run() -> None:
    """Raise if a statement fails, or is miscounted. It draws no random numbers, so the program's stay."""
    session = Session()
    events: list[Event] = []
    with (
        thread_rules(forbidden=False, unobserved=False),
        torch.inference_mode(False),
        switched_on(session, NEWEST_CHECKED),
        session.listening(events.append),
    ):
        x = torch.arange(3, dtype=torch.float32, device="cuda")
        for name, (statement, expected) in STATEMENTS.items():
            events.clear()
            if not statement(x):
                raise RuntimeError(f"{name} gave a wrong result")
            if (syncs := sum(isinstance(event, Wait) for event in events)) != expected:
                raise RuntimeError(f"{name} made {syncs} syncs for {expected}")

"""What the simulator cannot model. Each thing is named, in the report and to the program."""

from typing import NoReturn

from syncbench._sim.gpu import gpu
from syncbench._sim.patching import Patches


class CannotSimulateError(RuntimeError):
    """The program needs something that only a real GPU can run."""


def refuse(thing: str) -> NoReturn:
    text = f"The simulator cannot run {thing}: switch that off, or use the cuda backend on a GPU."
    gpu.session.note(text)  # the program may catch the error and carry on without
    raise CannotSimulateError(text)


def install(patches: Patches) -> None:
    import torch._dynamo

    patches.on_exit(torch.compiler.set_stance("force_eager").__exit__, None, None, None)

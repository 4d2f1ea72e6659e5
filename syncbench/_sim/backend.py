"""The `sim` backend: the simulator, as the rest of syncbench sees it."""

import re
from contextlib import AbstractContextManager
from typing import Literal

import torch

from syncbench._capture.session import Session
from syncbench._errors import UsageError

_OLDEST_RELEASE = (2, 13)


class SimBackend:
    name: Literal["cuda", "sim"] = "sim"

    def __init__(self, session: Session, gpu: str | None = None) -> None:
        self.session = session
        self._gpu_name = gpu
        major, minor = map(int, re.findall(r"\d+", torch.__version__)[:2])
        self._release = f"{major}.{minor}"
        if (major, minor) < _OLDEST_RELEASE:
            raise UsageError(
                f"the sim backend needs torch {'.'.join(map(str, _OLDEST_RELEASE))} or newer, "
                f"and this is {torch.__version__}: upgrade torch, or use the cuda backend on a GPU"
            )

    def activated(self) -> AbstractContextManager[None]:
        # Imported late, here and below: on an older torch the parts would fail before we could say why.
        from syncbench._sim.switch import switched_on

        return switched_on(self.session, self._gpu_name, self._release)

    def queue_work(self, ms: float) -> None:
        from syncbench._sim.gpu import gpu

        gpu.uses += 1
        gpu.launch("device_work", device_us=ms * 1000)

    def device_uses(self) -> int:
        from syncbench._sim.gpu import gpu

        return gpu.uses

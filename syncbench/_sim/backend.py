"""The `sim` backend: the simulator, as the rest of syncbench sees it."""

from contextlib import AbstractContextManager
from typing import Literal

import torch

from syncbench._errors import UsageError
from syncbench._releases import NEWEST_CHECKED, NEWEST_CHECKED_VERSION, OLDEST, Release
from syncbench._session.session import Session


class SimBackend:
    """The simulator as a `Backend`. `backends.running` makes one for a session; its state lives in `gpu`."""

    name: Literal["cuda", "sim"] = "sim"

    def __init__(self, session: Session) -> None:
        self.session = session
        self._release = Release.of(torch.__version__)
        if self._release < OLDEST:
            raise UsageError(
                f"the sim backend needs torch {OLDEST} or newer, and this is {torch.__version__}"
            )
        if self._release > NEWEST_CHECKED:
            _require_working()

    def activated(self) -> AbstractContextManager[None]:
        # Imported late, here and below: on another torch the parts may fail before we could say why.
        from syncbench._sim.switch import switched_on

        return switched_on(self.session, self._release)

    def queue_work(self, ms: float) -> None:
        from syncbench._sim.device.gpu import gpu

        gpu.uses += 1
        gpu.launch("device_work", device_us=ms * 1000)

    def device_uses(self) -> int:
        from syncbench._sim.device.gpu import gpu

        return gpu.uses


def _require_working() -> None:
    try:
        from syncbench._sim import trial

        trial.run()
    except Exception as error:
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(
            f"the sim backend does not work on torch {torch.__version__} ({reason}). The newest release that "
            f"it works on is {NEWEST_CHECKED_VERSION}: `pip install torch=={NEWEST_CHECKED_VERSION}`"
        ) from error

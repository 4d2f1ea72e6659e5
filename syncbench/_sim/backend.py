"""The `sim` backend: switches all the parts of the simulator on, and off again."""

import importlib
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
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

    @contextmanager
    def activated(self) -> Iterator[None]:
        # Imported first, or its tables would keep our stand-ins for good. Every optimizer imports it anyway.
        importlib.import_module("torch._dynamo")
        # Not at the top: on an older torch they would fail before we could say why.
        from syncbench._sim import (
            autocast,
            crossings,
            functions,
            limits,
            operators,
            runtime,
            storages,
            threads,
        )
        from syncbench._sim.gpu import gpu
        from syncbench._sim.patching import Patches
        from syncbench._sim.rules import CHECKED_RELEASES

        operators.register()
        autocast.register()
        with ExitStack() as undo:
            undo.callback(threads.follow_gpu_in_all_threads)
            undo.enter_context(functions.handling())
            undo.enter_context(gpu.reporting_to(self.session))
            patches = Patches(undo)
            runtime.install(patches, self._gpu_name)
            for part in (autocast, crossings, limits, storages):
                part.install(patches)
            undo.enter_context(threads.following_new_threads())
            threads.follow_gpu_in_all_threads()
            if self._release not in CHECKED_RELEASES:
                gpu.caution(
                    f"The simulator's rules were checked on torch {' and '.join(CHECKED_RELEASES)}, "
                    f"not on {torch.__version__}: counts may differ from a GPU's."
                )
            if patches.missing:
                gpu.caution(f"This torch lacks what the simulator builds on: {', '.join(patches.missing)}.")
            yield

    def queue_work(self, ms: float) -> None:
        from syncbench._sim.gpu import gpu

        gpu.uses += 1
        gpu.launch("device_work", device_us=ms * 1000)

    def device_uses(self) -> int:
        from syncbench._sim.gpu import gpu

        return gpu.uses

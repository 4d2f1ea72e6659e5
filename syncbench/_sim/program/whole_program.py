"""What the simulator adds when it profiles a whole program, and not a case or a test."""

from contextlib import ExitStack

from syncbench._sim.device.gpu import gpu
from syncbench._sim.private.patching import Patches
from syncbench._sim.program import host_time, large_runs
from syncbench._sim.shapes_only import running as shapes_only


def install(undo: ExitStack) -> None:
    patches = Patches(undo)
    if gpu.session.options.shapes_only:
        shapes_only.install(patches)
    else:
        large_runs.install(patches)
    host_time.install(patches)

"""What a process on a GPU tells of its times, as entries of its journal."""

from dataclasses import dataclass

from syncbench._events import Sync


@dataclass(slots=True)
class Timed:
    """The lengths of consecutive steps. The last such entry holds."""

    first_step: int
    step_us: list[float]
    follows_profiler: bool


@dataclass(slots=True)
class Traced:
    """A trace lies in `file`, whose marks number these syncs. It follows the `Timed` of the steps before."""

    file: str
    syncs: list[Sync]

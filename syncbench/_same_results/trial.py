"""What the judge is given of each run."""

from collections.abc import Callable
from dataclasses import dataclass, field

from syncbench._capture.tensors.summaries import TensorRecord
from syncbench._record.result import Run


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """How a run that the judge asks for departs from the first."""

    skews_clock: bool = False
    is_wide: bool = False
    """It computes in fp32 where the program asks for 16 bits."""


AS_IT_IS = Conditions()


@dataclass
class Trial:
    """One run, and all that is kept of it once its copy is gone."""

    run: Run
    live: list[TensorRecord] = field(default_factory=list)
    saved: list[TensorRecord] = field(default_factory=list)
    outputs: dict[str, bytes | None] = field(default_factory=dict)
    """The files of `Job.same`."""
    opened: set[str] = field(default_factory=set)
    """The repository's files that it opened."""
    foreign_modules: set[str] = field(default_factory=set)
    """The Python files that it opened outside the repository and the standard library."""
    is_interrupted: bool = False
    repeat: "Callable[[Conditions], Trial] | None" = None
    """Runs the same code once more."""


class RepeatInterrupted(Exception):
    """The user interrupted a run that the judge had asked for."""

    def __init__(self, run: Run) -> None:
        self.run = run

"""What the judge is given of each run."""

from dataclasses import dataclass, field

from syncbench._capture.tensors.summaries import TensorRecord
from syncbench._record.result import Run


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

"""How a program is to be run. One value carries this from the command line into each profiled process."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """Of JSON types, since it travels in the environment."""

    backend: str = "auto"
    gpu: str | None = None
    """The GPU that `sim` models times for."""
    max_updates: int | None = None
    timeout: float | None = None
    operators: bool = False
    """Whether `cuda` traces backward syncs to their operators and forward lines, which costs time."""

    def flags_for_a_gpu(self) -> list[str]:
        """The flags that repeat the run on a real GPU."""
        return ["--backend", "cuda", *(["--max-updates", str(self.max_updates)] if self.max_updates else [])]


DEFAULT_OPTIONS = RunOptions()

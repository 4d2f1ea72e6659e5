"""Collecting all that one run gives out."""

import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from syncbench._capture.tensors.summaries import FOLDER_VARIABLE
from syncbench._same_results.checkpoints import read_checkpoints
from syncbench._same_results.gaps import read_kept
from syncbench._same_results.printed import tee
from syncbench._same_results.trial import Conditions, Trial
from syncbench._sandbox.same_files import read_output
from syncbench._secrets import redact_source

_REDIRECT = """
import os, sys
for stream in (1, 2):
    os.dup2(int(sys.argv[stream]), stream)
    os.close(int(sys.argv[stream]))
os.execvp(sys.argv[3], sys.argv[3:])
"""


@dataclass(frozen=True)
class Recording:
    folder: Path
    """The run must be able to write here."""
    environment: dict[str, str]
    """To add to the run's."""
    launcher: list[str]
    """The words to put in front of its command."""
    _copying: ExitStack

    def collect(
        self, trial: Trial, written: Mapping[str, Path], same: Sequence[Path], max_bytes: int | None
    ) -> None:
        """Fill in `trial`, once its run has ended. `written` has every file that the run wrote, by name."""
        self._copying.close()
        for name in (redact_source(str(path)) for path in same):
            trial.outputs[name] = read_output(written[name], name, max_bytes) if name in written else None
        if self.environment[FOLDER_VARIABLE] and not trial.run.partial:
            trial.live = read_kept(self.folder)
            trial.saved = read_checkpoints(written, trial.live)


@contextmanager
def recording(
    scratch: Path, conditions: Conditions, *, keep_values: bool, quiet: bool
) -> Iterator[Recording]:
    """Around one run. With `quiet`, the user does not see what it prints."""
    with tempfile.TemporaryDirectory(dir=scratch) as name, ExitStack() as copying:
        out, err = (copying.enter_context(tee(Path(name, f"fd{fd}"), None if quiet else fd)) for fd in (1, 2))
        launcher = [sys.executable, "-I", "-S", "-c", _REDIRECT, str(out), str(err)]
        yield Recording(Path(name), {FOLDER_VARIABLE: name if keep_values else ""}, launcher, copying)

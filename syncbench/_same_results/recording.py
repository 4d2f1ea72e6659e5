"""Collecting all that one run gives out."""

import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from syncbench._capture.tensors.summaries import FOLDER_VARIABLE, SKEW_VARIABLE, WIDE_VARIABLE
from syncbench._same_results.file_names import matching
from syncbench._same_results.gaps import read_kept, trace_snapshots
from syncbench._same_results.printed import left_on_screen, tee
from syncbench._same_results.trial import Conditions, File, Trial
from syncbench._same_results.written_files import read_files
from syncbench._secrets import redact_source

_STREAMS = {1: "stdout", 2: "stderr"}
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
        trial.required = {redact_source(str(pattern)): matching(str(pattern), written) for pattern in same}
        if trial.run.partial or not self.environment[FOLDER_VARIABLE]:
            return
        trial.live = read_kept(self.folder)
        trial.is_parallel = len(list(self.folder.glob("*.jsonl"))) > 1
        trial.pids = {int(path.stem) for path in self.folder.glob("*.pid")}
        computing = (path.with_suffix(".pid") for path in self.folder.glob("*.jsonl"))
        writers = Counter(name for path in computing for name in set(_paths_in(path)))
        trial.shared_files = {Path(name).name for name, count in writers.items() if count > 1}
        for name in _STREAMS.values():
            trial.printed[name] = File.of_text(name, left_on_screen((self.folder / name).read_bytes()))
        trial.files = read_files(
            written, {name for names in trial.required.values() for name in names}, max_bytes
        )
        links = _paths_in(self.folder / "links")
        for name, target in dict(zip(links[::2], links[1::2], strict=False)).items():
            trial.files.setdefault(name, File.of_text(name, b"a link to " + os.fsencode(target)))
        trace_snapshots([kept for file in trial.files.values() for kept in file.tensors], trial.live)


def _paths_in(notes: Path) -> list[str]:
    return os.fsdecode(notes.read_bytes()).split("\0")[:-1] if notes.exists() else []


@contextmanager
def recording(
    scratch: Path, conditions: Conditions, *, keep_values: bool, quiet: bool
) -> Iterator[Recording]:
    """Around one run. With `quiet`, the user does not see what it prints."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, ExitStack() as copying:
        pipes = [tee(Path(folder, name), None if quiet else stream) for stream, name in _STREAMS.items()]
        launcher = [
            sys.executable,
            "-I",
            "-S",
            "-c",
            _REDIRECT,
            *(str(copying.enter_context(p)) for p in pipes),
        ]
        environment = {
            "SYNCBENCH_COMPARING": folder,  # has each process seeded, and leave its id there
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED") or "0",
            FOLDER_VARIABLE: folder if keep_values else "",
            SKEW_VARIABLE: str(time.time()) if conditions.skews_clock else "",
            WIDE_VARIABLE: "1" if conditions.is_wide else "",
        }
        yield Recording(Path(folder), environment, launcher, copying)

"""What the launcher is asked to do."""

import json
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

Guard = Literal["layer", "landlock", "sandbox-exec"]
"""The layer takes in every write. The other two refuse those that are not allowed."""

_START = """
import sys, types
package = sys.modules["syncbench"] = types.ModuleType("syncbench")  # the real one loads the Python API
package.__path__ = [sys.argv.pop(1)]
from syncbench._sandbox.launcher.main import main
main()
"""


@dataclass(kw_only=True)
class Plan:
    """Written to a file for each run, and read once by the launcher."""

    folder: str
    """The run's own. It holds the plan, the layer and the launcher's complaint."""
    guard: Guard | None
    writable: list[str] = field(default_factory=list)
    memory_folder: str | None = None
    """Holds the layer over /dev/shm."""
    likely_folders: list[str] = field(default_factory=list)
    """Where the command may be expected to write."""
    git_commands: list[list[str]] = field(default_factory=list)
    """These, and then `files`, turn the checkout into a revision inside the layer."""
    files: dict[str, str | None] = field(default_factory=dict)
    """For each path, the file to take its content from. None removes it."""

    @property
    def complaint(self) -> Path:
        """Says why the command was not started. It is empty if it was."""
        return Path(self.folder, "complaint")

    def command(self) -> list[str]:
        """The words to put in front of the user's."""
        path = Path(self.folder, "plan.json")
        path.write_text(json.dumps(asdict(self)))
        return [sys.executable, "-I", "-S", "-c", _START, str(Path(__file__).parents[2]), str(path)]

"""Scratch git repositories, with programs that need no torch and so start in a blink."""

import json
import subprocess
import sys
import textwrap
import venv
from pathlib import Path
from types import SimpleNamespace

from syncbench._compare.revisions import compare_revisions
from syncbench._compare.workspace import Job
from syncbench._hooks.patches import patched
from syncbench._options import RunOptions
from syncbench._same_results.recording import Recording

REPORTS_ITS_LIBRARY = """
    import json
    from lib.core import VERSION
    json.dump(VERSION, open("seen.json", "w"))
"""


class Project:
    def __init__(self, root):
        self.root = root
        root.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet")
        self.git("symbolic-ref", "HEAD", "refs/heads/main")

    def git(self, *arguments):
        settings = ["user.name=Test", "user.email=test@example.invalid", "commit.gpgSign=false"]
        settings.append("protocol.file.allow=always")
        options = [word for setting in settings for word in ("-c", setting)]
        done = subprocess.run(["git", *options, *arguments], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, files):
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))

    def commit(self, files):
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "--quiet", "--message=Change")
        return self.git("rev-parse", "--short", "HEAD")

    def snapshot(self):
        """Every file, git's own included, with its content and its time."""
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def library(version, folder="src"):
    prefix = f"{folder}/" if folder else ""
    return {f"{prefix}lib/__init__.py": "", f"{prefix}lib/core.py": f"VERSION = {version!r}\n"}


def environment(folder):
    """A bare virtual environment: its Python and its site-packages."""
    venv.create(folder, symlinks=True)
    return folder / "bin" / "python", next(folder.glob("lib/python*/site-packages"))


def compare(before="HEAD", after=".", *command, same=("seen.json",), **options):
    """The result, and what each run left in the files of `same`."""
    command = [str(word) for word in command] or [sys.executable, "run.py"]
    seen, collect = [], Recording.collect

    def collect_and_keep(recording, trial, *arguments):
        collect(recording, trial, *arguments)
        for names in trial.required.values():
            seen.append(trial.files[names[0]].content if names and trial.files else None)

    with patched(Recording, "collect", collect_and_keep):
        result = compare_revisions(
            before,
            after,
            Job(
                command=command,
                same=[Path(name) for name in same],
                options=RunOptions(backend="sim", **options),
            ),
        )
    return SimpleNamespace(runs=result.runs, confirm_command=result.confirm_command, seen=seen)


def assert_saw(result, before, after):
    """That the two sides wrote these values to seen.json, and a second run of "before" agreed."""
    assert not any(run.partial for run in result.runs), result.runs[-1].failure
    assert [json.loads(content) for content in result.seen] == [before, after, before]
    assert result.runs[1].checks[1].outcome == "changed"

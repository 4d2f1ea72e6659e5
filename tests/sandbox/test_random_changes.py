"""Whatever a run does, the user's files stay as they were and the next run sees nothing of it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from syncbench._sandbox.scratch import remove_tree
from tests.compare.projects import Project
from tests.sandbox.guarded import require
from tests.support import ROOT

NOBODY = 65534
PLACES = ("project", "beside", "disk", "home/.cache/mine", "tmp/mine")
DRIVER = """
import subprocess, sys
from pathlib import Path
from syncbench._sandbox import guards, sandbox, code, git
guard, command = sys.argv[1], [sys.executable, *sys.argv[2:]]
guards.available = lambda: guard
repository = git.Repository.around(Path.cwd())
with sandbox.sandbox(repository, ["/"] if guard == "none" else []) as box:
    for name in ("HEAD", "."):
        with box.side(command, code.Code(repository, repository.resolve(name))) as side:
            assert (side.mirror is None) == (guard == "layer")
            subprocess.run(side.launcher + side.command, cwd=side.cwd, env=side.environment, check=True)
"""


@pytest.fixture(scope="module")
def program():
    """Where any user can read it: the interpreter and the checkout may be in root's home."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.copytree(ROOT / "syncbench", Path(folder, "syncbench"))
        shutil.copy(Path(__file__).with_name("random_changes.py"), folder)
        os.chmod(folder, 0o755)
        yield Path(folder)


class Disk:
    """A checkout, with data beside it, behind a link, in a home directory and in a temporary folder."""

    def __init__(self, top, program, user):
        self.top, self.program, self.user = top, program, user
        names = [f"{folder}/{number}.txt" for folder in ("a", "b", "b/c") for number in range(4)]
        Project(top / "project").commit({f"tracked/{name}": "old" for name in names})
        for file in (top / folder / name for folder in ("project/untracked", *PLACES[1:]) for name in names):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("old")
        (top / "project/runs").symlink_to(top / "disk")
        absolute = [top / name for name in ("project/tracked", "home/.cache/mine", "tmp/mine")]
        self.folders = ["tracked", "untracked", "runs", "../beside", *map(str, absolute)]
        if user:
            subprocess.run(["chown", "-hR", f"{user}:{user}", top], check=True)

    def snapshot(self):
        paths = (path for place in PLACES for path in (self.top / place, *(self.top / place).rglob("*")))
        return {p: (p.is_file() and p.read_bytes(), p.lstat().st_mtime_ns, p.lstat().st_mode) for p in paths}

    def start(self, guard, seed, **variables):
        python = "/usr/bin/python3" if self.user else sys.executable
        variables |= {"HOME": self.top / "home", "TMPDIR": self.top / "tmp", "PYTHONPATH": self.program}
        return subprocess.Popen(
            [python, "-c", DRIVER, guard, self.program / "random_changes.py", str(seed), *self.folders],
            cwd=self.top / "project",
            env={"PATH": os.defpath, **variables},
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **({"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}),
        )


@pytest.fixture(params=[None, NOBODY], ids=["own user", "nobody"])
def disk(request, program):
    if request.param:
        is_too_old = "import sys; sys.exit(sys.version_info < (3, 11))"
        if os.geteuid() or subprocess.call(f"/usr/bin/python3 -c '{is_too_old}'", shell=True):
            pytest.skip("needs root, and Python 3.11 or newer at /usr/bin/python3")
    top = Path(tempfile.mkdtemp(dir="/tmp"))
    yield Disk(top, program, request.param)
    for plan in top.glob("tmp/syncbench-*/run/plan.json"):  # of a command that was killed
        if in_memory := json.loads(plan.read_text())["memory_folder"]:
            remove_tree(Path(in_memory))
    remove_tree(top)


@pytest.mark.parametrize("guard", ["layer", "landlock"])
def test_three_commands_at_once_of_which_one_is_killed(disk, guard):
    require(guard)
    untouched = disk.snapshot()
    with (
        disk.start(guard, 0, LINGER="600") as doomed,
        disk.start(guard, 1) as one,
        disk.start(guard, 2) as two,
    ):
        assert doomed.stdout.readline()
        os.killpg(doomed.pid, signal.SIGKILL)
        views = [[line.split() for line in command.stdout] for command in (one, two)]
    assert (one.returncode, two.returncode) == (0, 0)
    assert disk.snapshot() == untouched
    assert len({before for runs in views for before, _ in runs}) == 1
    assert [before != after for runs in views for before, after in runs] == [True] * 4


def test_with_no_guard_the_same_program_does_harm(disk):
    untouched = disk.snapshot()
    disk.start("none", 1).communicate()
    assert disk.snapshot() != untouched

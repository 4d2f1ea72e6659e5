"""No write of either side reaches the user's files, or the other side."""

import os
import subprocess
import sys

import pytest

from syncbench._errors import UsageError
from syncbench._sandbox import local_files, sandbox
from syncbench._sandbox.startup import launcher, writes
from tests.compare.projects import compare, library

REPORT = "\nimport json, lib.core\njson.dump(seen, open('seen.json', 'w'))"


@pytest.fixture
def linked(project, tmp_path, monkeypatch):
    """Files that are too large to copy, a linked folder, and a folder next to the checkout."""
    monkeypatch.setattr(local_files, "COPIED_BYTES", 1500)
    project.commit(library("old", folder=""))
    project.write({**library("new", folder=""), "saved/big": "x" * 2000})
    for folder in ("disk", "beside"):
        (tmp_path / folder / "old").mkdir(parents=True)
        (tmp_path / folder / "old/big").write_text("x" * 2000)
    (project.root / "runs").symlink_to(tmp_path / "disk")
    (project.root / "relative").symlink_to("../disk")
    return project


@pytest.fixture
def python_alone(monkeypatch):
    """As on a system that gives a process no mounts of its own."""
    monkeypatch.setattr(sandbox.Sandbox, "launcher", lambda *_, **__: [])


def run(project, script, *command, **options):
    """What both sides saw. Fails if a file of the user's changed."""

    def files():
        roots = (project.root, *(project.root.parent / name for name in ("disk", "beside")))
        paths = (path for root in roots for path in root.rglob("*"))
        return {p: (p.is_file() and p.read_bytes(), p.lstat().st_mtime_ns, p.lstat().st_mode) for p in paths}

    project.write({"run.py": script + REPORT})
    untouched = files()
    try:
        result = compare("HEAD", ".", *command, **options)
    finally:
        assert files() == untouched
    assert [run.failure for run in result.runs] == [None, None]
    assert result.seen[0] == result.seen[1]
    return result


@pytest.mark.parametrize("folder", ["saved", "runs/old", "relative/old", "../beside/old"])
def test_every_kind_of_write_goes_to_the_sides_own_files(linked, python_alone, folder):
    script = f"""
import os, shutil
os.chdir(os.path.dirname(__file__))
big, new = "{folder}/big", "{folder}/new/last"
seen = [os.path.islink(big) or "beside" in big, os.path.exists(new)]
with open(big, "a") as file:
    file.write("y")
seen.append(os.path.getsize(big))
os.chmod(big, 0o600)
os.makedirs(os.path.dirname(new))
os.replace(big, new)
seen.append(os.listdir("{folder}"))
shutil.rmtree("{folder}")
"""
    assert run(linked, script).seen[0] == b'[true, false, 2001, ["new"]]'


@pytest.mark.parametrize(
    "write", ["os.remove(big)", "os.truncate(big, 1)", "os.utime(big)", "shutil.rmtree(os.path.dirname(big))"]
)
def test_a_first_write_that_is_no_open(linked, python_alone, write):
    run(
        linked, f"import os, shutil\nfor big in ('runs/old/big', '../beside/old/big'):\n    {write}\nseen = 1"
    )


def test_a_folder_too_large_to_rebuild_at_once(linked, python_alone, monkeypatch):
    monkeypatch.setattr(writes, "MOST_LINKS", 0)
    script = "import os\nseen = os.path.islink('runs/old')\nopen('runs/old/new', 'x')"
    assert run(linked, script).seen[0] == b"true"


def test_a_file_of_same_behind_a_link(linked, python_alone):
    script = "seen = 1\nopen('runs/old/big', 'a').write('2')"
    assert run(linked, script, same=["runs/old/big"]).seen == [b"2", b"2"]


@pytest.mark.parametrize("path", ["{root}/saved/big", "{root}/new", "{disk}/old/big"])
def test_a_write_by_absolute_path_is_refused_even_if_the_program_carries_on(linked, python_alone, path):
    path = path.format(root=linked.root, disk=linked.root.parent / "disk")
    with pytest.raises(UsageError, match=f"{os.path.basename(path)}: .* nothing was changed"):
        run(linked, f"seen = 1\ntry:\n    open({path!r}, 'w')\nexcept OSError:\n    pass")


def test_a_cache_behind_a_link_stays_shared(linked, tmp_path, monkeypatch):
    (tmp_path / "large disk/cache").mkdir(parents=True)
    (linked.root / "large").symlink_to(tmp_path / "large disk")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "large disk/cache"))
    run(linked, "import os\nseen = 1\nopen(os.environ['HF_HOME'] + '/lock', 'a').write('1')")
    assert (tmp_path / "large disk/cache/lock").read_text() == "11"


def test_a_shell_writes_to_a_linked_folder(linked, python_alone):
    script = "import os\nseen = os.path.exists('runs/new')\nassert not os.system('echo 1 > runs/new')"
    assert run(linked, script).seen[0] == b"false"


def test_a_shell_writes_to_a_large_file(linked):
    probe = f"import runpy; exit(not runpy.run_path({launcher.__file__!r})['_can_enter_own_view']())"
    if sys.platform != "linux" or subprocess.run([sys.executable, "-c", probe]).returncode:
        pytest.skip("this system gives a process no mounts of its own")
    line = f"echo 1 > saved/big; echo 1 >> runs/old/big; rm '{linked.root}/lib/core.py'"
    run(linked, f"import os\nos.system({line!r})\nseen = os.path.getsize('saved/big')")


@pytest.mark.libraries
@pytest.mark.one_release
def test_writers_in_cpp_and_rust(linked, python_alone, tmp_path):
    script = f"""
import lib.core, os, safetensors.torch, torch
value = torch.full([3], 1.0 + (lib.core.VERSION == "new"))
torch.save(value, "saved/big")
outside = {str(tmp_path / "outside.pt")!r}
torch.save(obj=torch.load(outside) if os.path.exists(outside) else torch.ones(1), f=outside)
safetensors.torch.save_file(dict(value=value), "../beside/old/big")
if torch.__version__ < "2.15":
    torch.jit.trace(torch.nn.Identity(), value).save("runs/old/big")
seen = torch.load("saved/big").shape[0]
"""
    before, after = run(linked, script).runs
    assert ["an earlier run had saved" in " ".join(side.notes) for side in (before, after)] == [False, True]
    [check] = [check for check in after.checks if check.name == "saved tensors"]
    assert check.outcome == "changed"
    assert "saved/big" in check.detail
    assert "../beside/old/big: value" in check.detail


def test_progress_while_many_files_are_copied(linked, monkeypatch, capfd):
    monkeypatch.setattr(local_files, "_SECONDS_BETWEEN_REPORTS", 0)
    run(linked, "seen = 1")
    assert "syncbench: copying your files: 2 of " in capfd.readouterr().err

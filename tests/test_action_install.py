"""The action's first step, run by a job's Python that has a stand-in for torch."""

import os
import runpy
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.one_release
INSTALL = ROOT / "action" / "install.py"


def job_with(torch, folder):
    """Its Python, and its packages' folder."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    if torch:
        (packages / f"torch-{torch}.dist-info").mkdir()
        (packages / f"torch-{torch}.dist-info/METADATA").write_text(f"Name: torch\nVersion: {torch}\n")
    return folder / "bin" / "python", packages


def output(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, **options)
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize("torch", ["2.9.1", None])
def test_a_job_without_a_usable_torch_is_told_what_it_needs(torch, tmp_path):
    python, _ = job_with(torch, tmp_path / "job")
    code, text = output(python, INSTALL, tmp_path / "own")
    assert code == 2
    assert f"needs torch>=2.11, and this job has {torch or 'none'}" in text
    assert not (tmp_path / "own").exists()


def test_pip_is_pointed_at_another_environment_and_never_asked_for_torch(tmp_path, monkeypatch):
    commands = []
    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda command, check: commands.append(command))
        runpy.run_path(str(INSTALL))["main"](tmp_path)
    python = str(tmp_path / "bin" / "python")
    assert [command[3:5] for command in commands] == [["--python", python]] * 2
    assert not any(word.startswith("torch") for word in commands[0])
    assert "--no-deps" in commands[1]
    assert output(python, "-c", "import pytest; print(pytest.__file__)") == (0, f"{pytest.__file__}\n")


@pytest.mark.extended
def test_the_jobs_packages_stay_as_they_are(tmp_path):
    python, packages = job_with("2.11.0a0+git1", tmp_path / "job")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # for pip, and to fetch little
    before = sorted(packages.iterdir())
    code, text = output(python, INSTALL, tmp_path / "own")
    assert code == 0, text
    assert sorted(packages.iterdir()) == before
    program = "import syncbench, importlib.metadata as m; print(syncbench.__file__, m.version('torch'))"
    file, torch = output(tmp_path / "own/bin/python", "-c", program, cwd=tmp_path)[1].split()
    assert (Path(file).is_relative_to(tmp_path / "own"), torch) == (True, "2.11.0a0+git1")

"""The built wheel, in a new environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sysconfig
import tomllib
import venv
import zipfile

import pytest
from packaging.requirements import Requirement

from tests.support import ROOT, python

pytestmark = pytest.mark.one_release
USES_THE_PLUGIN = """
import pytest, syncbench, sys

@pytest.mark.max_syncs(0)
def test_reads():
    import torch
    torch.ones(1, device="cuda").item()

def test_comes_from_the_wheel():
    assert syncbench.__file__.startswith(sys.prefix)
"""


def shipped_sources():
    files = (path for path in (ROOT / "syncbench").rglob("*") if path.is_file())
    return [path.relative_to(ROOT).as_posix() for path in files if "__pycache__" not in path.parts]


@pytest.fixture
def wheel(tmp_path):
    source = tmp_path / "source"  # a copy, since a build leaves files behind
    shutil.copytree(ROOT / "syncbench", source / "syncbench", ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    built = python("-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
    assert built.returncode == 0, built.stderr
    return next(tmp_path.glob("*.whl"))


def test_the_wheel_is_whole_and_works(wheel, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if ".dist-info/" not in name} == set(shipped_sources())
    assert any(name.endswith("/LICENSE") for name in names)

    home = tmp_path / "environment"
    venv.create(home, symlinks=True)
    installed = python("-m", "pip", "--python", home / "bin" / "python", "install", "--no-deps", wheel)
    assert installed.returncode == 0, installed.stderr
    # Borrow the dependencies, which run to gigabytes. The editable syncbench among them stays inactive.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    def run(program, *arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        command = [home / "bin" / program, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    cases = run("syncbench", "run", "--backend", "sim", "averaged_model", "--out", "out")
    assert cases.returncode == 0, cases.stderr
    before = json.loads((tmp_path / "out" / "result.json").read_text())["runs"][0]
    assert {site["file"] for site in before["sites"]} == {"syncbench/cases/averaged_model.py"}

    (tmp_path / "test_user.py").write_text(USES_THE_PLUGIN)
    assert "1 failed, 1 passed" in run("python", "-m", "pytest", "test_user.py").stdout


def test_the_oldest_environment_pins_each_dependency_to_its_lower_bound():
    bounds = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    pins = (ROOT / "tests" / "requirements-oldest.txt").read_text().splitlines()
    pinned = {pin.name: pin.specifier for pin in map(Requirement, pins[1:])}
    for bound in map(Requirement, bounds):
        [lowest] = bound.specifier
        assert lowest.version in pinned[bound.name], bound

import importlib.util
import os
import signal
import tempfile

import pytest

from syncbench._hooks import faults
from tests.compare.projects import Project
from tests.support import ROOT, why_nullcuda_cannot_run

LIBRARIES = ("transformers", "accelerate", "diffusers", "lightning")


# What lies to the right of the result imports no torch, so a second release says nothing new about it.
_SAME_ON_EVERY_RELEASE = (
    "compare",
    "same_results",
    "sandbox",
    "diff",
    "gate",
    "inputs",
    "model",
    "record",
    "render",
    "text",
    "traces",
)
# These start many processes to test the launching of a program, which torch has little part in.
_LAUNCHING = ("cli", "profile", "pytest_plugin")


def pytest_configure():
    # A shell's background job inherits it ignored, and would pass that on to the programs that tests stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    folder = item.path.relative_to(ROOT / "tests").parts[0]
    if folder in _SAME_ON_EVERY_RELEASE + _LAUNCHING or item.get_closest_marker("libraries"):
        item.add_marker("one_release")


def pytest_runtest_setup(item):
    if item.get_closest_marker("nullcuda") and (reason := why_nullcuda_cannot_run()):
        (pytest.fail if os.environ.get("SYNCBENCH_REQUIRE_NULLCUDA") else pytest.skip)(reason)
    if item.get_closest_marker("libraries"):
        missing = [name for name in LIBRARIES if not importlib.util.find_spec(name)]
        if missing:
            pytest.skip(f"needs {', '.join(missing)}")


@pytest.fixture(autouse=True)
def hook_faults():
    """Hooks hide their faults from the program, and so from a test. One that expects any clears this."""
    seen = []
    with faults.listening(seen.append):
        yield seen
    assert not seen


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files, in this process and in its children."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def project(tmp_path, monkeypatch, scratch):
    project = Project(tmp_path / "my projét")
    monkeypatch.chdir(project.root)
    yield project
    assert list(scratch.iterdir()) == []

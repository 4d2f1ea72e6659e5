import tempfile

import pytest

from tests.compare.projects import Project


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

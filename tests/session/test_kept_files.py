"""Putting the user's files back. The audit hook is called by hand here, since none can be taken out again."""

import os

import pytest

from syncbench._session.kept_files import NO_VALUES, KeptFiles, files_kept


@pytest.fixture
def project(tmp_path):
    for folder in ("scratch", "project/last", "project/previous"):
        (tmp_path / folder).mkdir(parents=True)
    for name in ("last/model.pt", "previous/model.pt"):
        (tmp_path / "project" / name).write_text(name)
    return tmp_path / "project"


def write(files, path, text):
    files.audit("open", (path, "w", os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    path.write_text(text)


def rename(files, source, target):
    files.audit("os.rename", (source, target, -1, -1))
    source.replace(target)


def texts(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.*")}


def test_a_rotation_of_checkpoints_is_undone(project):
    before = texts(project)
    with files_kept(project.parent / "scratch", project) as notes:
        files = KeptFiles(project.parent / "scratch")
        for _ in range(3):
            rename(files, project / "last/model.pt", project / "previous/model.pt")
            write(files, project / "last/model.pt", NO_VALUES)
        write(files, project / "log.txt", "new, and no checkpoint")
    assert texts(project) == {**before, "log.txt": "new, and no checkpoint"}
    assert notes == [
        "--shapes-only kept files as they were that the program would replace or remove: "
        "last/model.pt, previous/model.pt."
    ]


def test_a_file_that_is_moved_and_then_overwritten_comes_back_after_an_interrupt(project):
    before = texts(project)

    def run():
        with files_kept(project.parent / "scratch", project):
            files = KeptFiles(project.parent / "scratch")
            rename(files, project / "last/model.pt", project / "moved.pt")
            write(files, project / "moved.pt", NO_VALUES)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run()
    assert texts(project) == before


def test_a_file_that_cannot_go_back_stays_where_the_note_says(project):
    with files_kept(project.parent / "scratch", project) as notes:
        rename(KeptFiles(project.parent / "scratch"), project / "last/model.pt", project / "moved.pt")
        (project / "last/model.pt").mkdir()
    assert notes == ["These files could not be put back, and are in scratch-kept: last/model.pt."]
    assert [path.read_text() for path in (project / "scratch-kept").rglob("*.pt")] == ["last/model.pt"]

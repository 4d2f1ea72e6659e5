"""`fix --apply` changes all files or none, and nothing of a file but its content."""

import errno
import os
import signal

import pytest

from syncbench._errors import UsageError
from syncbench._fix import applying
from syncbench._fix.patch import Patch

NAMES = ["a.py", "inner/b.py", "c.py"]


@pytest.fixture
def patch(tmp_path):
    (tmp_path / "inner").mkdir()
    for name in NAMES:
        (tmp_path / name).write_bytes(b"old text")
    return Patch(tmp_path, {name: (b"old text", b"new" * (2 * i + 1)) for i, name in enumerate(NAMES)})


def contents(patch):
    return [(patch.root / name).read_bytes() for name in NAMES]


def test_a_file_keeps_its_owner_its_mode_and_its_links(patch):
    file = patch.root / "a.py"
    os.link(file, patch.root / "twin.py")
    file.chmod(0o750)
    if os.geteuid() == 0:
        os.chown(file, 1234, 1234)
    (patch.root / "inner").chmod(0o555)
    before = file.stat()
    patch.apply()
    assert contents(patch) == [b"new", b"new" * 3, b"new" * 5]
    assert (patch.root / "twin.py").read_bytes() == b"new"
    assert file.stat()[:6] == before[:6]


def test_one_read_only_file_stops_all(patch):
    (patch.root / "c.py").chmod(0o444)
    with pytest.raises(UsageError, match=r"c\.py: cannot write it, so no file was changed: it is read-only"):
        patch.apply()
    assert contents(patch) == [b"old text"] * 3


def test_a_full_disk_undoes_the_files_before(patch, monkeypatch):
    def sync(descriptor):
        if os.fstat(descriptor).st_size == 15:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(applying.os, "fsync", sync)
    with pytest.raises(UsageError, match=r"c\.py: .* No space left"):
        patch.apply()
    assert contents(patch) == [b"old text"] * 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_does_not_stop_it_half_way(patch, monkeypatch, number):
    monkeypatch.setattr(applying.os, "fsync", lambda _: signal.raise_signal(number))
    patch.apply()
    assert contents(patch) == [b"new", b"new" * 3, b"new" * 5]

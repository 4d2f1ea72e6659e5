"""Libraries that order their streams and pinned buffers rightly must raise no alarm."""

import json
from pathlib import Path

import pytest

from tests.support import python


def races(group, folder):
    done = python(Path(__file__).with_name("quiet_libraries.py"), group, folder)
    assert done.returncode == 0, done.stderr
    return [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]


def test_ddp_and_fsdp_on_two_ranks(tmp_path):
    first, second = races("ranks", tmp_path)
    for found in (first, second):
        assert found.pop("FSDP2 without its waits")
        assert found == {title: [] for title in found}


@pytest.mark.libraries
@pytest.mark.one_release
def test_trainers_with_pinned_batches(tmp_path):
    assert races("trainers", tmp_path) == [{"trainer": [], "accelerate": [], "lightning": []}]

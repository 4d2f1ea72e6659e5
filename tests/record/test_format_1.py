"""Results that the commands wrote in format 1. Every later release must open them as they are."""

import json
from pathlib import Path

import pytest

from syncbench._record import store
from syncbench._render.markdown import markdown


@pytest.mark.parametrize("command", ["run", "profile", "trace"])
def test_a_result_of_format_1_opens_whole(tmp_path, command):
    sample = Path(__file__).with_name("format_1") / f"{command}.json"
    result = store.load(sample)
    store.save(result, tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_bytes()) == json.loads(sample.read_bytes())
    assert result.runs[0].name in markdown(result)

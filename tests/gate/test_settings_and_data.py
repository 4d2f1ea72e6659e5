"""A count that a setting raised fails, however it gets to its test. One that the data raised passes."""

import sys
import tomllib
from pathlib import Path

import pytest

from tests.gate.programs import profiled
from tests.gate.runs import verdict_of

PROGRAMS = tomllib.loads(Path(__file__).with_name("settings.toml").read_text())


@pytest.fixture
def scenario(request, tmp_path, monkeypatch):
    scenario = PROGRAMS[request.param]
    for key, path in (("library", tmp_path / "site-packages/lib.py"), ("helpers", tmp_path / "helpers.py")):
        path.parent.mkdir(exist_ok=True)
        path.write_text(scenario.get(key, ""))
        monkeypatch.syspath_prepend(path.parent)
    yield scenario
    sys.modules.pop("lib", None)
    sys.modules.pop("helpers", None)


@pytest.mark.parametrize("scenario", PROGRAMS, indirect=True)
def test_the_verdict(scenario):
    [(old, new)] = scenario["edit"]
    before, after = profiled(scenario["program"]), profiled(scenario["program"].replace(old, new))
    assert sum(site.count for site in after.sites) > sum(site.count for site in before.sites)
    assert verdict_of(before, after).exit_code == scenario["exit"]

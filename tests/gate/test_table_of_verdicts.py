"""The manual's table of verdicts, row by row, on real programs."""

import re
import tomllib
from pathlib import Path

import pytest

from syncbench._errors import ExitCode, UsageError
from syncbench._gate.gate import Gate
from tests.gate.programs import profiled, whole
from tests.support import ROOT

ROWS = tomllib.loads(Path(__file__).with_name("verdicts.toml").read_text())
MANUAL = (ROOT / "docs/guide/ci-gate.md").read_text().partition("| what happened | exit code |")[2]
TABLE = dict(re.findall(r"^\| (.+) \| (\d) \|$", MANUAL.partition("\n\n")[0], re.MULTILINE))


def test_each_row_has_programs():
    assert [next(start for start in ROWS if row.startswith(start)) for row in TABLE] == list(ROWS)


@pytest.mark.parametrize(("row", "name"), [(row, name) for row in ROWS for name in ROWS[row]])
def test_a_row(row, name, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    scenario, path = ROWS[row][name], tmp_path / "syncs.json"
    source = whole(scenario["program"])

    def decide(source, file, update):
        try:
            return Gate.open(path, update=update, all_phases=None, ignore=[]).decide(
                [], profiled(source, file)
            )
        except UsageError:
            return ExitCode.BAD_INPUT

    assert decide(source, "train.py", update=True) == 0
    capsys.readouterr()
    for old, new in scenario.get("edit", []):
        assert old in source
        source = source.replace(old, new)
    if scenario.get("damage"):
        path.write_text(path.read_text()[:-20])
    [exit_code] = [int(code) for text, code in TABLE.items() if text.startswith(row)]
    assert decide(source, scenario.get("new_file", "train.py"), update=False) == exit_code
    assert re.search(scenario.get("says", ""), capsys.readouterr().out)

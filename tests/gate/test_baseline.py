import json
from pathlib import Path

import pytest

from syncbench._errors import UsageError
from syncbench._gate import baseline as baselines
from syncbench._gate.baseline import Ignore
from tests.gate.runs import baseline_of, every, in_format_1, run_of, sync

SAMPLE, FORMAT_2 = (Path(__file__).with_name(f"format_{number}.json") for number in (1, 2))


def sample_baseline(make=in_format_1):
    steady = [sync("total += loss.item()"), sync("if overflow:", "lib/é.py"), sync("x.item()", "noisy/a.py")]
    step = every(4, sync("save(model)"), besides=[*steady, sync("y.item()", allowed="logging")])
    run = run_of(step, setup=[sync("model.cuda()")], ranks=2, libraries={"lib": "1.2"})
    return make(run, all_phases=True, ignore=[Ignore(path="noisy/", reason="not ours")])


@pytest.mark.parametrize(("sample", "make"), [(SAMPLE, in_format_1), (FORMAT_2, baseline_of)])
def test_each_format_is_still_written_and_read_as_it_was(tmp_path, sample, make):
    baselines.save(sample_baseline(make), tmp_path / "baseline")
    assert (tmp_path / "baseline").read_text("utf-8") == sample.read_text("utf-8")
    assert baselines.load(sample) == sample_baseline(make)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_the_same_when_saved_another_way(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_bytes()), indent="\t", sort_keys=True, ensure_ascii=False)
    path = tmp_path / "mes données.TXT"
    path.write_text(text, encoding, newline="\r\n")
    assert baselines.load(path) == sample_baseline()


def edited(old, new):
    text = SAMPLE.read_text("utf-8")
    assert old in text
    return text.replace(old, new, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SAMPLE.read_text("utf-8")[:300], "truncated|cut"),
        ("import torch\n", "not a trace, a result or a baseline"),
        ('{"format": 1, "runs": []}', "it is a result, not a baseline"),
        (edited('  "runs"', '<<<<<<< HEAD\n=======\n>>>>>>> theirs\n  "runs"'), "conflict"),
        (edited('"syncbench_baseline": 1', '"syncbench_baseline": 3, "novel": 1'), "upgrade syncbench"),
        (edited('"per_step": 2', '"per_stop": 2'), "per_stop"),
        (edited('"per_step": 2', '"per_step": -2'), "per_step"),
        (edited('"syncbench_baseline": 1', '"syncbench_baseline": "1"'), "not a valid baseline"),
        (edited('"not ours"', '" "'), "needs a path and a reason"),
        (edited("save(model)", "model.cuda()"), "twice"),
        (FORMAT_2.read_text("utf-8").replace('"passes": 12', '"passes": 0'), "passes"),
        (FORMAT_2.read_text("utf-8").replace('"passes": 12', '"passes": 12, "inside": 0'), "inside a loop"),
    ],
)
def test_a_bad_baseline_gets_one_line_and_is_never_replaced(tmp_path, text, cause):
    path = tmp_path / "syncs.json"
    path.write_text(text, "utf-8")
    for load in (baselines.load, baselines.load_for_update):
        with pytest.raises(UsageError, match=rf"^[^\n]*syncs\.json: [^\n]*({cause})[^\n]*$"):
            load(path)


def test_a_missing_or_empty_file_can_be_updated_but_not_checked(tmp_path):
    path = tmp_path / "syncs.json"
    for cause in ("write one with --update", "it is empty"):
        with pytest.raises(UsageError, match=cause):
            baselines.load(path)
        assert baselines.load_for_update(path) == baselines.empty()
        path.touch()


@pytest.mark.parametrize("text", ["lib/", "lib/= ", "=why"])
def test_ignoring_needs_a_reason(text):
    with pytest.raises(UsageError, match="give a path and a reason"):
        baselines.parse_ignore(text)

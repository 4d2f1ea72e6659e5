import json
from pathlib import Path

import pytest

from syncbench._errors import UsageError
from syncbench._gate import baseline as baselines
from syncbench._gate import storage
from syncbench._gate.baseline import Ignore
from syncbench._gate.verdict import judge
from tests.gate.runs import baseline_of, every, in_format_1, run_of, sync

SAMPLE, FORMAT_2, FORMAT_3 = (Path(__file__).with_name(f"format_{number}.json") for number in (1, 2, 3))


def sample_run(losses=1, period=4, moves=1):
    steady = [
        sync("if overflow:", "lib/é.py"),
        sync("x.item()", "noisy/a.py"),
        sync("y.item()", allowed="logging"),
    ]
    step = every(period, sync("save(model)"), besides=[*steady, *[sync("total += loss.item()")] * losses])
    return run_of(step, setup=[sync("model.cuda()")] * moves, ranks=2, libraries={"lib": "1.2"})


def sample_baseline(make=in_format_1):
    return make(sample_run(), all_phases=True, ignore=[Ignore(path="noisy/", reason="not ours")])


def test_the_format_is_still_written_and_read_as_it_was(tmp_path):
    storage.save(sample_baseline(baseline_of), tmp_path / "baseline")
    assert (tmp_path / "baseline").read_text("utf-8") == FORMAT_3.read_text("utf-8")
    assert storage.load(FORMAT_3) == sample_baseline(baseline_of)


def test_format_2_migrates_to_what_would_be_recorded_today():
    today = sample_baseline(baseline_of)
    today.runs["program"].format = 2
    assert storage.load(FORMAT_2) == today


@pytest.mark.parametrize("sample", [SAMPLE, FORMAT_2, FORMAT_3])
def test_each_format_gates_what_it_recorded_also_after_another_cases_update(tmp_path, sample):
    storage.save(storage.load(sample), tmp_path / "kept")
    runs = [sample_run(), sample_run(losses=2), sample_run(moves=2), sample_run(period=2)]
    for baseline in (storage.load(sample), storage.load(tmp_path / "kept")):
        exit_codes = [judge(baseline, {"program": run}).exit_code for run in runs]
        assert exit_codes == [0, 1, 1, 0 if sample is SAMPLE else 1]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_the_same_when_saved_another_way(tmp_path, encoding):
    text = json.dumps(json.loads(SAMPLE.read_bytes()), indent="\t", sort_keys=True, ensure_ascii=False)
    path = tmp_path / "mes données.TXT"
    path.write_text(text, encoding, newline="\r\n")
    assert storage.load(path) == sample_baseline()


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
        (edited('"syncbench_baseline": 1', '"syncbench_baseline": 4, "novel": 1'), "upgrade syncbench"),
        (edited('"per_step": 2', '"per_stop": 2'), "per_stop"),
        (edited('"per_step": 2', '"per_step": -2'), "per_step"),
        (edited('"syncbench_baseline": 1', '"syncbench_baseline": "1"'), "not a valid baseline"),
        (edited('"not ours"', '" "'), "needs a path and a reason"),
        (edited("save(model)", "model.cuda()"), "twice"),
        (FORMAT_2.read_text("utf-8").replace('"passes": 12', '"passes": 0'), "passes"),
        (FORMAT_2.read_text("utf-8").replace('"passes": 12', '"passes": 12, "inside": 0'), "inside a loop"),
        (FORMAT_3.read_text("utf-8").replace('"passes": 12', '"passes": 0'), "no passes"),
        (FORMAT_3.read_text("utf-8").replace('"per_pass": 2', '"per_pas": 2'), "per_pas"),
        (FORMAT_3.read_text("utf-8").replace('"per_pass": 2', '"per_pass": -2'), "per_pass"),
    ],
)
def test_a_bad_baseline_gets_one_line_and_is_never_replaced(tmp_path, text, cause):
    path = tmp_path / "syncs.json"
    path.write_text(text, "utf-8")
    for load in (storage.load, storage.load_for_update):
        with pytest.raises(UsageError, match=rf"^[^\n]*syncs\.json: [^\n]*({cause})[^\n]*$"):
            load(path)


def test_a_missing_or_empty_file_can_be_updated_but_not_checked(tmp_path):
    path = tmp_path / "syncs.json"
    for cause in ("write one with --update", "it is empty"):
        with pytest.raises(UsageError, match=cause):
            storage.load(path)
        assert storage.load_for_update(path) == baselines.empty()
        path.touch()


@pytest.mark.parametrize("text", ["lib/", "lib/= ", "=why"])
def test_ignoring_needs_a_reason(text):
    with pytest.raises(UsageError, match="give a path and a reason"):
        baselines.parse_ignore(text)

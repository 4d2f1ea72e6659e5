"""Comparing files, through the command."""

import json

import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from syncbench._cli.app import app
from syncbench._compare.saved import compare_saved
from syncbench._errors import UsageError
from syncbench._record import store
from syncbench._record.result import FORMAT, Check, Result
from tests.gate.runs import run_of, sync
from tests.support import python

LOSS, NORM = sync("loss.item()"), sync("norm.item()")


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, *runs):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        store.save(Result(format=FORMAT, runs=list(runs)), path)
        return path

    return save


def compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("after", "exit_code", "verdict"),
    [
        (run_of([LOSS], parameters_digest="a"), 0, ["24 to 12 in all", "same", "parameters"]),
        (run_of([LOSS], parameters_digest="b"), 0, ["results differ", "parameters"]),
        (run_of([NORM, LOSS]), 0, ["No change", "not checked"]),
        (run_of([LOSS, LOSS]), 0, ["only moved"]),
        (run_of([LOSS], checks=[Check(name="own", passed=False)]), 1, ["1 check failed"]),
        (run_of([LOSS], partial=True), 3, ["did not finish"]),
    ],
)
def test_two_results(save, after, exit_code, verdict):
    done = compare(save("a.json", run_of([LOSS, NORM], parameters_digest="a")), save("b.json", after))
    assert done.exit_code == exit_code
    assert [text for text in verdict if text not in done.output.splitlines()[0]] == []


def test_out_folders_stand_for_their_results_and_name_the_sides(save):
    paths = [save(f"{folder}/result.json", run_of([])) for folder in ("old", "new")]
    assert [run.revision for run in compare_saved(*paths).runs] == ["old/result.json", "new/result.json"]
    assert [run.revision for run in compare_saved(*(path.parent for path in paths)).runs] == ["old", "new"]


def test_results_of_cases_are_paired_by_name_and_variant(save):
    def variants(*names):
        return [replace(run_of([LOSS] * len(name)), name="case", variant=name) for name in names]

    before = save("a.json", *variants("x", "yy", "dropped"))
    runs = compare_saved(before, save("b.json", *variants("yy", "x"))).runs
    assert [(run.name, run.variant, run.syncs_per_step) for run in runs] == [
        ("case/yy", "before", 2),
        ("case/yy", "after", 2),
        ("case/x", "before", 1),
        ("case/x", "after", 1),
    ]
    assert runs[0].notes == ["Left out, since only one side has them: case/dropped."]
    with pytest.raises(UsageError, match=r"c\.json: it has no run with the name and variant"):
        compare_saved(before, save("c.json", *variants("other")))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["main", "."], "main: no such file; a revision needs a command"),
        (["a.json", "a.json", "--same", "x"], "--same x: it needs two revisions"),
        (["a.json", "baseline"], "baseline: it is a baseline, not a result or"),
        (["a.json", "a.json", "--out", "a.json"], "cannot write there"),
    ],
)
def test_mistakes(save, arguments, message):
    save("a.json", run_of([])).with_name("baseline").write_text('{"syncbench_baseline": 1, "runs": {}}')
    with pytest.raises(UsageError, match=message):
        compare(*arguments)


def test_two_traces_need_no_torch(tmp_path):
    for name, waits in (("before", 3), ("after", 1)):
        event = {
            "ph": "X",
            "cat": "cuda_runtime",
            "name": "cudaStreamSynchronize",
            "pid": 1,
            "tid": 1,
            "dur": 5,
        }
        events = [{**event, "ts": 10 * index, "args": {"correlation": index}} for index in range(waits)]
        (tmp_path / name).write_text(json.dumps({"traceEvents": events}))
    done = python("-X", "importtime", "-m", "syncbench", "compare", "before", "after", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "from 3 to 1" in done.stdout.splitlines()[0]
    assert "torch" not in [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]

import json

import msgspec
import pytest
import torch

import syncbench
from syncbench._render import markdown
from syncbench._selfcheck import check, probes, report
from syncbench._selfcheck.counting import outcome_of
from syncbench._selfcheck.findings import CRASHED, Counts
from tests import support


def counts(computes=True, **outcomes):
    return Counts("2.11.0", "13.0", "Some GPU", computes, outcomes)


def findings_for(monkeypatch, observed, predicted):
    monkeypatch.setattr(check, "counts_on", {"cuda": observed, "sim": predicted}.get)
    return check.check()


@pytest.mark.filterwarnings("ignore")
def test_the_saved_predictions_are_the_simulators():
    """After a change to the rules or the probes, run `python -m syncbench._selfcheck.check`."""
    saved = check.saved_predictions()
    if saved.torch.split(".")[:2] != torch.__version__.split(".")[:2]:
        pytest.skip(f"they were saved on torch {saved.torch}, the newest that the simulator supports")
    with syncbench.backend("sim"):
        outcomes = {probe.label: outcome_of(probe) for probe in probes.everything()}
    assert outcomes == saved.outcomes


@pytest.mark.parametrize(
    ("computes", "observed", "predicted", "verdict"),
    [
        (True, 2, 2, "agree"),
        (True, "TypeError", "TypeError", "agree"),
        (True, 2, 1, "disagree"),
        (True, "TypeError", 0, "disagree"),
        (True, CRASHED, CRASHED, "disagree"),
        (False, 0, 1, "disagree"),
        (False, 2, 1, "inconclusive"),
    ],
)
def test_verdicts(monkeypatch, computes, observed, predicted, verdict):
    findings = findings_for(monkeypatch, counts(computes, a=observed), counts(a=predicted))
    assert [comparison.verdict for comparison in findings.comparisons] == [verdict]


def test_the_report_lists_only_disagreements(monkeypatch):
    findings = findings_for(monkeypatch, counts(same=1, other="TypeError"), counts(same=1, other=3))
    text = markdown.render(report.view(findings))
    assert "agrees with Some GPU on 1 of 2 probes and disagrees on 1." in text
    assert "| `other` | raises TypeError | 3 |" in text
    assert "`same`" not in text


def test_saved_predictions_stand_in_where_sim_cannot_run(monkeypatch):
    saved = check.saved_predictions()
    label = next(iter(saved.outcomes))

    def run_from(backend, first):
        if backend == "sim":
            raise check._BackendRefusedError("the sim backend needs a newer torch")
        header = {
            "torch": "2.11.0",
            "runtime": "13.0",
            "gpu": "Some GPU",
            "computes": True,
            "labels": [label],
        }
        return [header, {"outcome": saved.outcomes[label]}]

    monkeypatch.setattr(check, "_run_from", run_from)
    findings = check.check()
    assert (findings.simulator_ran_here, findings.comparisons[0].verdict) == (False, "agree")
    assert f"saved on torch {saved.torch}" in markdown.render(report.view(findings)).replace("\\", "")


def test_a_crash_costs_one_probe(monkeypatch):
    def run_from(backend, first):
        header = {**msgspec.to_builtins(counts()), "labels": ["a", "b", "c"]}
        del header["outcomes"]
        return [header, *{0: [{"outcome": 1}], 1: [], 2: [{"outcome": 0}]}[first]]

    monkeypatch.setattr(check, "_run_from", run_from)
    assert check.counts_on("cuda").outcomes == {"a": 1, "b": CRASHED, "c": 0}


def test_a_file_that_is_not_ours_is_kept(tmp_path, monkeypatch):
    (tmp_path / "selfcheck.md").write_text("my notes")
    for _ in range(2):
        report.save(findings_for(monkeypatch, counts(a=1), counts(a=1)), tmp_path)
    assert (tmp_path / "selfcheck.kept.md").read_text() == "my notes"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_no_gpu_is_one_line():
    finished = support.syncbench("selfcheck")
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr == "syncbench: selfcheck compares the simulator with a GPU, and torch finds none\n"


@pytest.mark.nullcuda
def test_on_the_stub_runtime(tmp_path):
    finished = support.syncbench("selfcheck", "--out", tmp_path, nullcuda=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "not a real GPU" in finished.stdout
    saved = json.loads((tmp_path / "selfcheck.json").read_text())
    assert (saved["gpu"], saved["torch"], saved["simulator_ran_here"]) == (
        "nullcuda",
        torch.__version__,
        True,
    )
    verdicts = [comparison["verdict"] for comparison in saved["comparisons"]]
    assert verdicts.count("agree") > 0.9 * len(verdicts)
    report.require_usable(tmp_path)  # a second run may replace these files

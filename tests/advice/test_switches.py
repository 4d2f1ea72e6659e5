"""Each switch, thrown in the installed library."""

import json
from pathlib import Path

import pytest

from syncbench._advice import SWITCHES, switches_for
from tests.render.records import site
from tests.support import ROOT, python


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    path = tmp_path_factory.mktemp("switches") / "seen.json"
    finished = python(Path(__file__).with_name("switch_examples.py"), path, cwd=path.parent)
    assert finished.returncode == 0, finished.stderr
    return json.loads(path.read_text())


@pytest.mark.libraries
@pytest.mark.parametrize("name", SWITCHES)
def test_it_is_offered_and_removes_its_syncs_with_the_same_result(seen, name):
    before, after = seen[name]
    assert "error" not in before | after, (before | after)["error"]
    assert before["removable"].get(name, 0) > 0
    assert name not in after["removable"]
    assert after["syncs"] <= before["syncs"] - before["removable"][name]  # so none only moved
    assert after["races"] == 0
    assert after["stalls"] <= before["stalls"]  # trainers empty the cache as they start
    assert after["value"] == pytest.approx(before["value"], rel=1e-5)


@pytest.mark.libraries
def test_fused_warns_that_it_breaks_accelerates_guard_and_it_does(seen):
    before, after = seen["accelerate_notices_an_overflow"]
    assert (before["value"], after["value"]) == ([True], [False])
    assert "optimizer_step_was_skipped" in before["prices"]["fused_optimizer"]
    assert "optimizer_step_was_skipped" not in seen["fused_optimizer"][0]["prices"]["fused_optimizer"]


@pytest.mark.libraries
def test_fused_warns_that_lightning_will_not_clip_and_it_will_not(seen):
    before, after = seen["lightning_clips"]
    assert "gradient_clip_val" in before["prices"]["fused_optimizer"]
    assert "does not allow for gradient clipping" in after["error"]


@pytest.mark.libraries
def test_nan_strategy_warns_that_it_drops_the_weights_and_it_does(seen):
    assert [side["value"] for side in seen["mean_metric_weighs"]] == [[1.0], [2.0]]
    assert "ignores its `weight`" in SWITCHES["nan_strategy"].price


@pytest.mark.libraries
def test_lightnings_bar_and_its_logger_are_told_apart_though_they_share_a_line(seen):
    assert "logger_interval" not in seen["progress_bar"][0]["removable"]
    assert "progress_bar" not in seen["logger_interval"][0]["removable"]


@pytest.mark.parametrize(
    ("optimizers", "offered"),
    [({}, ["fused_optimizer"]), ({"Adam": True}, ["fused_optimizer"]), ({"RMSprop": False}, ["no_scaler"])],
)
def test_only_an_optimizer_that_has_a_fused_form_is_told_to_use_it(optimizers, offered):
    check = site(file="torch/amp/grad_scaler.py", function="_maybe_opt_step")
    assert [offer.name for offer in switches_for(check, optimizers)] == offered


def test_no_switch_to_non_blocking_is_silent_about_the_race():
    risky = [switch for switch in SWITCHES.values() if "non_blocking" in switch.option]
    assert risky
    assert all("race" in switch.price for switch in risky)


@pytest.mark.parametrize("name", SWITCHES)
def test_the_manual_lists_it(name):
    manual, switch = (ROOT / "docs/reference/what-syncs.md").read_text(), SWITCHES[name]
    assert all(text in manual for text in (switch.option, switch.price, *switch.traps.values()))

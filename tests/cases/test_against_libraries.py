"""The cases that stand for other libraries, held against the installed ones in values and in syncs."""

import json
import math
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support import python

pytestmark = pytest.mark.libraries

EMA_VARIANTS = ("before", "guarded", "guarded_fused", "after")


def report_from(backend):
    done = python(Path(__file__).with_name("real_libraries.py"), backend, nullcuda=backend == "cuda")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def report():
    return report_from("sim")


def fixed_upstream(library, what, case):
    return (
        f"{library} {version(library)} {what}. Upstream has probably fixed the problem: "
        f"say so in docs/reference/cases.md, and expect the new behaviour here."
    )


def test_the_trainer_logs_the_same_losses(report):
    logged = report["trainer"]["library"]["logged"]
    assert len(logged) == 3
    assert all(map(math.isfinite, logged))
    for variant in ("before", "after"):
        assert report["trainer"][variant]["logged"] == pytest.approx(logged, rel=1e-6)


def test_the_trainer_syncs_as_before_does(report):
    syncs = {name: outcome["syncs"] for name, outcome in report["trainer"].items()}
    assert (syncs["before"], syncs["after"]) == (2 * 12 - 1, 0)  # a NaN is known after the first read
    assert syncs["library"] == syncs["before"], fixed_upstream(
        "transformers", f"makes {syncs['library']} syncs at its NaN filter", "loss_accumulation"
    )


def test_accelerate_sees_the_skip_only_without_a_fused_optimizer(report):
    assert report["ema"]["guarded"]["library"]["said_skipped"] == [2]
    assert report["ema"]["guarded_fused"]["library"]["said_skipped"] == [], fixed_upstream(
        "accelerate", "sets optimizer_step_was_skipped with fused AdamW", "ema_update"
    )


@pytest.mark.parametrize("variant", EMA_VARIANTS)
def test_accelerate_and_diffusers_agree_with_the_variant(report, variant):
    case, library = report["ema"][variant]["case"], report["ema"][variant]["library"]
    hint = fixed_upstream("accelerate", f"no longer behaves as `{variant}` does", "ema_update")
    assert (library["counts"], library["syncs"]) == (case["counts"], case["syncs"]), hint
    assert library["ema"] == pytest.approx(case["ema"], abs=1e-6), hint
    assert library["logged"] == pytest.approx(case["logged"], rel=1e-5)


def test_the_fix_gives_the_ema_that_upstreams_guard_gives(report):
    guarded, before = (report["ema"][name]["library"]["ema"] for name in ("guarded", "before"))
    assert report["ema"]["after"]["case"]["ema"] == pytest.approx(guarded, abs=1e-6)
    assert before != pytest.approx(guarded, abs=1e-4)


@pytest.mark.nullcuda
def test_the_libraries_sync_as_the_cases_do_on_cuda():
    report = report_from("cuda")
    # The stub computes nothing, so there every loss is finite and no update is skipped.
    syncs = {name: outcome["syncs"] for name, outcome in report["trainer"].items()}
    assert syncs == {"library": 24, "before": 24, "after": 0}, fixed_upstream(
        "transformers", f"makes {syncs['library']} syncs at its NaN filter", "loss_accumulation"
    )
    for variant, wanted in zip(EMA_VARIANTS, (6, 6, 0, 0), strict=True):
        assert [side["syncs"] for side in report["ema"][variant].values()] == [wanted, wanted], (
            fixed_upstream("accelerate", f"no longer syncs as `{variant}` does", "ema_update")
        )

"""Times that were built in are found. The margins are wide, since a busy machine delays the host."""

import os
import subprocess
import sys

import pytest

from syncbench import device_work
from syncbench._record.store import load
from syncbench._runner.run import run_cases
from syncbench._traces.reader import read_run
from tests.cuda.devices import only_on_stub
from tests.cuda.profiling import PROGRAMS, profiled, site_of
from tests.support import syncbench

pytestmark = pytest.mark.gpu

BUILT_IN = PROGRAMS / "built_in.py"


def ms(expected):
    return pytest.approx(1000 * expected, abs=40_000)


def test_profile_finds_the_step_the_blocked_time_and_the_gain(tmp_path):
    finished = syncbench("profile", "--backend", "cuda", "--out", tmp_path, "--", sys.executable, BUILT_IN)
    assert finished.returncode == 0, finished.stderr
    [run] = load(tmp_path / "result.json").runs
    waiting, following = site_of(run, "loss.item()"), site_of(run, "loss.tolist()")
    assert run.syncs == 20
    assert run.times.step_us == ms(300)
    assert (waiting.blocked_us / 10, following.blocked_us / 10) == (ms(200), ms(0))
    assert (waiting.saving.per_step_us, waiting.saving.moves_to) == (ms(0), following.label)
    assert run.saving.per_step_us == pytest.approx(100_000, rel=0.25)
    assert [step.label for step in run.timeline.steps] == ["step 7", "step 8", "step 9"]
    assert finished.stderr.startswith("waits\n")
    assert read_run(tmp_path / "built_in.default.trace.json").steps == 3


def test_pairs_find_the_gain(tmp_path):
    (tmp_path / "train.py").write_text(BUILT_IN.read_text().replace("STEPS = 10", "STEPS = 4"))
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Train"]):
        subprocess.run([*git, *arguments], cwd=tmp_path, check=True)
    (tmp_path / "train.py").write_text((tmp_path / "train.py").read_text().replace("= True", "= False"))
    command = ("compare", "HEAD", ".", "--pairs", "2", "--out", "out", "--", sys.executable, "train.py")
    finished = syncbench(*command, cwd=tmp_path)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    order = [line for line in finished.stderr.splitlines() if line in ("waits", "overlaps")]
    assert order[2:] == ["waits", "overlaps", "overlaps", "waits"]
    before, after = load(tmp_path / "out" / "result.json").runs
    assert (before.times.step_us, after.times.step_us) == (ms(300), ms(200))
    assert after.times.step_ratio.median == pytest.approx(2 / 3, abs=0.1)


def test_run_finds_them_too_and_times_before_it_profiles(tmp_path, monkeypatch):
    monkeypatch.setattr("syncbench._runner.measuring.PAIRS", 6)
    monkeypatch.setattr("syncbench._runner.measuring._CALLS_PER_BLOCK", 2)
    (case := tmp_path / "case.py").write_text(
        """
import time, torch, syncbench
STEPS, WARMUP = 3, 1
def after(device, then=lambda x: None):
    x = torch.zeros((), device=device)
    def step():
        time.sleep(0.1)
        syncbench.device_work(200)
        then(x)
    return step
def before(device):
    return after(device, lambda x: x.item())
"""
    )
    doing = []
    before, after = run_cases([case], backend="cuda", progress=doing.append).runs
    assert doing[-3:] == ["case: timing", "case: profiling before", "case: profiling after"]
    assert (before.times.step_us, after.times.step_us) == (ms(300), ms((100 + 2 * 200) / 2))
    assert after.times.call_us == ms(100)
    assert before.sites[0].blocked_us / 3 == ms(200)
    assert before.saving.per_step_us == pytest.approx(100_000, rel=0.25)


@only_on_stub  # the GPU check runs from a clone, where the plugin may not be installed
@pytest.mark.benchmark(max_time=0, min_rounds=3)
def test_sync_benchmark_times_the_work_that_a_call_only_queues(sync_benchmark, benchmark):
    sync_benchmark(device_work, 50)
    assert benchmark.stats.stats.min == pytest.approx(0.05, rel=0.2)


OWN_PROFILER = """
import torch, syncbench
x = torch.ones(1, device="cuda")
for step in range(12):
    syncbench.device_work(50)
    if step == 7:
        with torch.profiler.profile() as profiler:
            x.neg()
        assert "aten::neg" in {event.name for event in profiler.events()}
    x.item()
    syncbench.step()
"""


def test_a_profiler_of_the_programs_own_takes_over_from_ours():
    run = profiled("-c", OWN_PROFILER)
    assert run.times.step_us == ms(50)
    assert any("a profiler of its own" in note for note in run.notes_on_times)


@only_on_stub
@pytest.mark.parametrize("cupti", ["the stub's, which fails", "the real one, which fails or crashes"])
def test_without_cupti_the_counts_and_the_time_per_step_remain(cupti, monkeypatch):
    if "real" in cupti:
        monkeypatch.setenv("LD_PRELOAD", os.environ["LD_PRELOAD"].partition(":")[0])
    run = profiled(BUILT_IN, max_updates=7, env={"NULLCUDA_NO_CUPTI": "1"})
    assert (run.syncs, run.times.step_us, run.timeline, run.blocked_us) == (14, ms(300), None, None)
    assert any("CUPTI" in note for note in run.notes_on_times)

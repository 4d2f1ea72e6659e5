import json
import re

import pytest

from syncbench._pytest.benchmark import measure
from tests.pytest_plugin.suites import run_pytest

SUITE = """
    import os, time
    import pytest, torch
    import syncbench

    def step(x, *, scale):
        time.sleep(0.05 * (syncbench._capture.backends.active().name == "sim"))
        syncbench.device_work(float(os.environ["WORK_MS"]))
        return (x * scale).sum().item()

    @pytest.mark.max_syncs(2)
    def test_step(sync_benchmark):
        value = sync_benchmark(step, torch.ones(3).cuda(), scale=2)
        assert isinstance(value, float)
        assert sync_benchmark.extra_info["syncs"] == 1

    def test_plain():
        pass
"""
SIM_ONLY = """
    def test_on_the_cpu(sync_benchmark):
        sync_benchmark(sum, [1])

    def test_saved_on_a_gpu(sync_benchmark):
        sync_benchmark(torch.ones, 3, device="cuda")
"""


def saved_benchmark(path):
    [benchmark] = (each for each in json.loads(path.read_text())["benchmarks"] if each["name"] == "test_step")
    assert benchmark["extra_info"]["syncs"] == 1
    [site] = benchmark["extra_info"]["sites"]
    assert (site["file"], site["line"], site["kind"], site["count"]) == ("test_it.py", 9, "read", 1)
    return benchmark


def test_under_sim_the_time_is_modelled_and_still_gates(tmp_path):
    def run(work_ms, *arguments):
        env = {"WORK_MS": work_ms, "CUDA_VISIBLE_DEVICES": ""}
        return run_pytest(tmp_path, {"test_it.py": SUITE + SIM_ONLY}, *arguments, env=env)

    first = run("2", "--benchmark-json=saved.json", "--benchmark-only")
    assert (first.outcomes["test_step"], first.outcomes["test_plain"]) == ("passed", "skipped")
    assert "never used the device" in first.outcomes["test_on_the_cpu"]
    assert "modelled for A100, not measured" in first.stdout
    benchmark = saved_benchmark(tmp_path / "saved.json")
    assert (benchmark["extra_info"]["origin"], benchmark["extra_info"]["times"]) == (
        "sim",
        "modelled for A100, scaled from H100",
    )
    assert 0.002 < benchmark["stats"]["median"] < 0.003  # and not the 50 ms that the CPU took

    saved = json.loads((tmp_path / "saved.json").read_text())
    saved["benchmarks"][-1]["extra_info"]["origin"] = "cuda"
    (tmp_path / "saved.json").write_text(json.dumps(saved))
    slower = run("3", "--benchmark-compare=saved.json", "--benchmark-compare-fail=median:10%")
    assert "Performance has regressed" in slower.stdout + slower.stderr
    assert "Modelled and measured times cannot be compared" in slower.outcomes["test_saved_on_a_gpu"]


@pytest.mark.nullcuda
def test_on_cuda_it_times_with_the_counting_off(tmp_path):
    suite = (
        SUITE
        + """
    def test_hooks(sync_benchmark):
        hooked = torch._C._cuda_synchronize
        seen = []
        sync_benchmark(lambda: seen.append(torch._C._cuda_synchronize is hooked))
        assert seen[:2] == [True, True] and not any(seen[2:]) and len(seen) > 50
        with syncbench.watch() as recording:
            torch.cuda.synchronize()
        assert len(recording.syncs) == 1
    """
    )
    arguments = ("--syncbench-backend=cuda", "--benchmark-json=saved.json", "--benchmark-max-time=0.01")
    done = run_pytest(tmp_path, {"test_it.py": suite}, *arguments, env={"WORK_MS": "0"}, nullcuda=True)
    assert set(done.outcomes.values()) == {"passed"}
    benchmark = saved_benchmark(tmp_path / "saved.json")
    assert (benchmark["extra_info"]["origin"], benchmark["stats"]["iterations"]) == ("cuda", 10)


@pytest.mark.benchmark(max_time=0, min_rounds=3)
def test_fences_stand_at_the_edges_of_rounds_and_queued_work_is_timed(benchmark):
    """On the real fixture, so that a release which renames its private attributes fails here."""
    log, clock = [], {"now": 0.0, "queued": 0.0}

    def launch():
        log.append("c")
        clock["queued"] += 0.25

    def fence():
        log.append("|")
        clock["now"], clock["queued"] = clock["now"] + clock["queued"], 0

    assert hasattr(benchmark, "_timer")
    benchmark.disabled, benchmark._timer = False, lambda: clock["now"]
    benchmark._add_stats = lambda stats: None  # keeps a made-up time out of this run's summary
    measure(benchmark, launch, fence=fence)
    assert benchmark.stats.stats.data == [0.25] * 3
    assert re.fullmatch(r"\|c\|(\|c{10}\|){4}c", "".join(log))

"""`syncbench run`, as a user calls it."""

import json
import signal
import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

from syncbench._cli.app import app
from tests.support import python, syncbench

CASE = """
import syncbench, torch

def before(device):
    x = torch.ones(3).to(device)
    def step():
        syncbench.device_work(1)
        return x.sum().item()
    return step

def after(device):
    x = torch.ones(3).to(device)
    return lambda: x.sum()
"""


def written(folder, addition=""):
    (folder / "fix.py").write_text(CASE + addition)
    return str(folder / "fix.py")


@pytest.mark.parametrize(
    ("addition", "exit_code"),
    [
        ("", 0),
        ("def after(device): return lambda: 4", 1),
        ("def after(device): return lambda: 4\nEXPECTED_FAILURES = {'after': ['same_outputs']}", 0),
        ("EXPECTED_FAILURES = {'after': ['same_outputs']}", 1),
    ],
)
def test_exit_codes(tmp_path, addition, exit_code):
    done = CliRunner().invoke(app, ["run", "--backend", "sim", written(tmp_path, addition)])
    assert done.exit_code == exit_code, done.output
    assert "return x.sum().item()" in done.output


def test_a_variant_that_raises_exits_3_and_the_rest_is_written(tmp_path, monkeypatch):
    written(tmp_path, "def after(device): return 1 / 0")
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, ["run", "fix.py", "--backend", "sim", "--out", "out"])
    assert done.exit_code == 3
    assert "def after(device): return 1 / 0" in done.stderr
    assert "_runner" not in done.stderr
    result = json.loads((tmp_path / "out" / "result.json").read_text())
    before, after = result["runs"]
    assert (before["sites"][0]["count"], before["sites"][0]["file"], after["partial"]) == (10, "fix.py", True)
    assert result["confirm_command"] == "syncbench run --backend cuda fix.py"
    assert (tmp_path / "out" / "report.md").exists()


@pytest.mark.parametrize("arguments", [["no_such_case"], ["empty.py"], ["ema_update", "--out", "empty.py"]])
def test_bad_arguments_get_one_line_before_torch_loads(tmp_path, arguments):
    (tmp_path / "empty.py").write_text("import torch\n")
    script = "import sys; sys.modules['torch'] = None; from syncbench._cli.app import main; main()"
    done = python("-c", script, "run", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    (line,) = done.stderr.splitlines()
    assert arguments[-1] in line


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu():
    done = CliRunner().invoke(app, ["run", "--backend", "cuda"])
    assert "the cuda backend needs a GPU" in str(done.exception)


def test_sigterm_keeps_what_was_counted(tmp_path):
    hanging = "def after(device): print('hanging', flush=True); __import__('time').sleep(600)"
    command = [sys.executable, "-m", "syncbench", "run", written(tmp_path, hanging), "--out", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "hanging\n"
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=120)
    before, after = json.loads((tmp_path / "result.json").read_text())["runs"]
    assert (process.returncode, before["steps"], after["failure"]) == (3, 10, "interrupted")


@pytest.mark.nullcuda
def test_on_a_gpu_it_also_profiles_and_times(tmp_path):
    exhausted = tmp_path / "exhausted.py"
    exhausted.write_text("def before(device): return iter(range(12)).__next__")
    # The stub computes no sum, so both variants give zero.
    done = syncbench("run", written(tmp_path, "QUEUED_MS = 2"), exhausted, "--out", tmp_path, nullcuda=True)
    assert done.returncode == 0, done.stderr
    before, after, untimed = json.loads((tmp_path / "result.json").read_text())["runs"]
    assert (before["source"], [site["count"] for site in before["sites"]], after["sites"]) == (
        "cuda",
        [10],
        [],
    )
    assert "call_ratio" not in before["times"]
    assert after["times"]["step_ratio"]["low"] <= after["times"]["step_ratio"]["high"]
    assert [point["queued_us"] for point in after["sweep"]] == [0, 30_000, 100_000, 330_000]
    assert "times" not in untimed
    assert any("StopIteration" in note for note in untimed["notes"])
    trace = json.loads((tmp_path / "fix.before.trace.json").read_text())
    assert {"fix", "before", "step 1", "step 10"} <= {event.get("name") for event in trace["traceEvents"]}

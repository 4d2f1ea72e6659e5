"""`syncbench check` on real programs and cases."""

import json
import sys
import textwrap

import pytest
from typer.testing import CliRunner

from syncbench._cli.app import app
from syncbench._errors import UsageError

PROGRAM = """
    import torch
    import helper

    model = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range({layers}))).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(1, {steps}):
        loss = model(torch.ones(2, device="cuda")).sum()
        loss.backward()
        optimizer.step()
        total = loss.item()
        helper.log(loss)
        if step % 4 == 0:
            state = [p.cpu() for p in model.parameters()]
"""
CASE = """
    import torch

    def before(device):
        x = torch.ones(2, device=device)
        return lambda: x * x.sum().item()

    def after(device):
        x = torch.ones(2, device=device)
        return lambda: {after}
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def check(*arguments):
        options = ["check", "--baseline", "syncs.json", "--backend", "sim"]
        return CliRunner().invoke(app, [*options, *arguments], catch_exceptions=False)

    return check


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))


def test_a_program_through_unrelated_edits_and_an_upgrade(check, tmp_path, monkeypatch):
    baseline, helper = tmp_path / "syncs.json", tmp_path / "site-packages/helper/__init__.py"
    monkeypatch.setenv("PYTHONPATH", str(helper.parents[1]))
    write(helper, "import torch\n__version__ = '1.0'\ndef log(loss): pass")
    command = ["--", sys.executable, "train.py"]
    write(tmp_path / "train.py", PROGRAM.format(layers=1, steps=8))
    assert check("--update", *command).exit_code == 0
    written = baseline.read_text()
    [loop] = json.loads(written)["runs"]["program"]["loops"]
    assert [(site["rate"].get("per_pass"), site["rate"].get("extra")) for site in loop["sites"]] == [
        (None, 2),
        (1, None),
    ]
    assert str(tmp_path) not in written

    write(tmp_path / "train.py", "\n    # Two more layers.\n" + PROGRAM.format(layers=3, steps=21))
    assert check(*command).exit_code == 0

    write(helper, "import torch\n__version__ = '2.0'\ndef log(loss):\n    return loss.tolist()")
    done = check(*command)
    assert done.exit_code == 1
    for text in (
        "1 new site",
        "helper/__init__.py:4",
        "return loss.tolist()",
        "helper 1.0 in the baseline, 2.0",
    ):
        assert text in done.output
    assert baseline.read_text() == written


@pytest.mark.one_release
def test_two_scripts_in_turn_do_not_hide_each_other(check, tmp_path):
    script = PROGRAM.format(layers=1, steps=5)
    write(tmp_path / "helper.py", "def log(loss):\n    return loss.item()")
    write(tmp_path / "a.py", script)
    write(tmp_path / "b.py", script.replace("helper.log(loss)", "pass"))
    command = ["--", "sh", "-c", '"$0" a.py && "$0" b.py', sys.executable]
    assert check("--update", *command).exit_code == 0
    write(tmp_path / "b.py", script)
    done = check(*command)
    assert (done.exit_code, "in the loop at b.py" in done.output) == (1, True)


@pytest.mark.one_release
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process's memory map")
def test_a_child_is_followed_or_else_fails_the_gate(check, tmp_path):
    write(tmp_path / "followed.py", "import torch\nfor x in torch.ones(3).cuda():\n    x.item()")
    write(tmp_path / "hidden.py", "import time, torch\ntime.sleep(0.5)")
    program = """
        import subprocess, sys, torch
        torch.ones(1).cuda()
        subprocess.run([sys.executable, "followed.py"], env={"PYTHONPATH": "src"}, check=True)
        subprocess.run([sys.executable, "-E", "hidden.py"], check=True)
    """
    write(tmp_path / "train.py", program)
    done = check("--update", "--", sys.executable, "train.py")
    assert (done.exit_code, (tmp_path / "syncs.json").exists()) == (1, False)
    for text in ("1 child process that could not be watched", "hidden.py", "followed.py:3"):
        assert text in " ".join(done.output.split())


@pytest.mark.one_release
def test_python_dash_c_has_loops_and_its_older_baselines_still_hold(check, tmp_path):
    source = textwrap.dedent(PROGRAM).format(layers=1, steps=5).replace("helper", "math")
    rate = {"file": "<string>", "function": "<module>", "statement": "", "kinds": ["download", "read"]}
    rate["rate"] = {"per_pass": 2, "extra": 2, "most_extra": 2, "first_extra": 4}
    steps = {"file": "", "function": "", "statement": "", "role": "steps", "passes": 4, "sites": [rate]}
    old = {"step": "update", "parameters": 2, "loops": [steps], "sites": []}
    (tmp_path / "syncs.json").write_text(json.dumps({"syncbench_baseline": 2, "runs": {"program": old}}))
    done = check("--out", "out", "--", sys.executable, "-c", source.replace("log(loss)", "isnan(loss)"))
    assert done.exit_code == 0, done.output
    [run] = json.loads((tmp_path / "out/result.json").read_text())["runs"]
    assert [loop["location"]["statement"] for loop in run["loops"]] == ["for step in range(1, 5):"]


@pytest.mark.parametrize(("code", "exit_code"), [("raise SystemExit(5)", 3), ("pass", 1)])
def test_a_program_that_fails_or_never_uses_the_device_writes_no_baseline(check, tmp_path, code, exit_code):
    assert check("--update", "--", sys.executable, "-c", code).exit_code == exit_code
    assert not (tmp_path / "syncs.json").exists()


def test_a_case(check, tmp_path):
    def outcome(after, *arguments):
        write(tmp_path / "scale.py", CASE.format(after=after))
        done = check("scale.py", *arguments)
        return done.exit_code, done.output.splitlines()[0].partition(" against ")[0]

    assert outcome("x * x.sum()", "--update")[0] == 0
    assert outcome("x * x.sum()") == (0, "Sync gate passed: no new site and no higher count")
    assert outcome("x * 3") == (1, "Sync gate failed: 1 failed check")
    assert outcome("x * x.sum().to('cpu', non_blocking=True).item()") == (1, "Sync gate failed: 1 race")
    assert outcome("x * float(x.sum())", "--out", "out") == (1, "Sync gate failed: 1 new site")
    last_check = json.loads((tmp_path / "out/result.json").read_text())["runs"][1]["checks"][-1]
    assert (last_check["name"], last_check["passed"]) == ("within the baseline", False)


@pytest.mark.parametrize(
    ("runs", "arguments", "message"),
    [
        (None, ["--", "false"], "there is no such baseline"),
        (["program"], [], "give the command after --"),
        (["program"], ["--update"], "give the command after --"),
        (["case/before"], ["--", "false"], "holds no program"),
        (["case/before"], ["--timeout", "5"], "apply to a program"),
        (["program"], ["missing.py", "--", "no-such-command"], "command not found"),
    ],
)
def test_mistakes_are_found_before_anything_runs(check, tmp_path, runs, arguments, message):
    if runs:
        baseline = {"syncbench_baseline": 1, "runs": {name: {"step": "none", "sites": []} for name in runs}}
        (tmp_path / "syncs.json").write_text(json.dumps(baseline))
    with pytest.raises(UsageError, match=message):
        check(*arguments)

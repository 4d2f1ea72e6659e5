import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

WORKFLOW = (ROOT / "docs/examples/sync-gate.yml").read_text()


def actionlint(workflow, folder):
    if not shutil.which("actionlint"):
        (pytest.fail if os.environ.get("SYNCBENCH_REQUIRE_ACTIONLINT") else pytest.skip)("needs actionlint")
    (folder / ".git").mkdir(exist_ok=True)
    (folder / ".github/workflows").mkdir(parents=True, exist_ok=True)
    (folder / ".github/workflows/gate.yml").write_text(workflow)
    shutil.copy(ROOT / "action.yml", folder)
    return subprocess.run(["actionlint"], cwd=folder, capture_output=True, text=True).stdout


def test_the_workflow_and_the_action_pass_actionlint(tmp_path):
    assert actionlint(WORKFLOW, tmp_path) == ""
    # actionlint reads an action only when a workflow uses it by its path.
    local = WORKFLOW.replace("OWNER/syncbench@main", "./")
    assert actionlint(local, tmp_path) == ""
    assert 'input "baselin" is not defined' in actionlint(local.replace("baseline:", "baselin:"), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "command", "expected"),
    [
        (
            "",
            "A=1 python 'a b.py' && true\n",
            ["--", "bash", "-e", "-o", "pipefail", "-c", "A=1 python 'a b.py' && true\n"],
        ),
        ("'my case.py'\n--out report\n", "", ["my case.py", "--out", "report"]),
    ],
)
def test_the_action_passes_its_inputs_on_and_its_exit_code_back(tmp_path, arguments, command, expected):
    step = pytest.importorskip("yaml").safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]
    (tmp_path / "syncbench.py").write_text("import json, sys; print(json.dumps(sys.argv[1:])); sys.exit(3)")
    inputs = {"baseline": "a b.json", "backend": "sim", "arguments": arguments, "command": command}
    variables = {
        name: inputs[value.strip("${ }").removeprefix("inputs.")] for name, value in step["env"].items()
    }
    (tmp_path / "runner/syncbench/bin").mkdir(parents=True)
    (tmp_path / "runner/syncbench/bin/python").symlink_to(sys.executable)
    variables["RUNNER_TEMP"] = str(tmp_path / "runner")
    variables["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    done = subprocess.run(["bash", "-e", "-c", step["run"]], cwd=tmp_path, env=variables, capture_output=True)
    assert json.loads(done.stdout) == ["check", "--baseline", "a b.json", "--backend", "sim", *expected]
    assert done.returncode == 3

import sys

import pytest

import syncbench as package
from tests.support import python, syncbench

COMMANDS = ["run", "profile", "trace", "compare", "check", "report", "selfcheck"]
HEAVY = {"torch", "matplotlib", "pandas", "numpy", "jinja2", "rich"}


def imported_by(*arguments):
    finished = python("-X", "importtime", "-m", "syncbench", *arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout, {line.rpartition("|")[2].strip() for line in finished.stderr.splitlines()}


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_shows_examples_and_imports_nothing_heavy(command):
    text, modules = imported_by(*command.split(), "--help")
    assert f"syncbench {command}" in text.partition("Example")[2]
    assert "typer" in modules
    assert not modules & HEAVY


def test_version():
    assert syncbench("--version").stdout == f"syncbench {package.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["profile"], "no command to run"),
        (["profile", "--"], "no command after --"),
        (["profile", "--", "no-such-program"], "no-such-program: command not found"),
        (["profile", "--", "train.py"], "use `-- python train.py`"),
        (["profile", "--backend", "tpu", "--", "touch", "ran"], "unknown backend 'tpu'"),
        (["profile", "--gpu", "Z9", "--", "touch", "ran"], "Z9"),
        (["profile", "--timeout", "0", "--", "touch", "ran"], "--timeout 0"),
        (["profile", "--out", "train.py/out", "--", "touch", "ran"], "train.py/out: cannot write there"),
        (["report", "train.py", "--max-size", "lots"], "--max-size 'lots'"),
        (["report", "missing\n\x1b[31m.json"], "missing"),
    ],
)
def test_bad_usage_gets_one_plain_line_before_anything_runs(tmp_path, arguments, message):
    (tmp_path / "train.py").touch()
    finished = syncbench(*arguments, cwd=tmp_path)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert message in finished.stderr
    assert finished.stderr.removesuffix("\n").isprintable()
    assert not (tmp_path / "ran").exists()


def test_report_renders_a_partial_result_again_without_torch(tmp_path):
    failed = syncbench("profile", "--out", tmp_path / "first", "--", sys.executable, "-c", "exit(4)")
    assert failed.returncode == 3
    text, modules = imported_by("report", tmp_path / "first", "--out", tmp_path / "again")
    assert "exited with code 4" in text
    assert "torch" not in modules
    for name in ("result.json", "report.md", "report.html"):
        assert (tmp_path / "again" / name).read_bytes() == (tmp_path / "first" / name).read_bytes()

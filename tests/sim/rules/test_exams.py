import importlib.metadata

import pytest

from tests.support import EXAMS, python


def test_patterns_on_sim():
    finished = python(EXAMS / "pattern_exam.py", "sim")
    assert finished.stdout == "sim: 36/36 counts right\n", finished.stderr


@pytest.mark.nullcuda
def test_patterns_on_cuda():
    finished = python(EXAMS / "pattern_exam.py", "cuda", nullcuda=True)
    assert finished.stdout == "cuda: 36/36 counts right\n", finished.stderr


@pytest.mark.nullcuda  # a CPU build draws other samples
def test_operators():
    pytest.importorskip("expecttest", reason="torch's table of operators needs expecttest")
    version = importlib.metadata.version("torch").partition("+")[0]
    if not (EXAMS / "operators" / f"{version}.tsv").exists():
        pytest.skip(f"no samples of torch {version} are recorded: `operator_exam.py survey` does that")
    finished = python(EXAMS / "operator_exam.py", "check", timeout=1200)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    # The stub reads every norm as 0, and so picks matrix_exp's cheapest polynomial.
    assert {line.split()[0] for line in finished.stdout.splitlines() if "\t" in line} <= {"matrix_exp"}

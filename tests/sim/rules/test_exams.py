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


def test_operators():
    pytest.importorskip("expecttest", reason="torch's table of operators needs expecttest")
    recorded_on = (EXAMS / "operators.tsv").read_text().split(maxsplit=3)[2]
    if importlib.metadata.version("torch").partition("+")[0] != recorded_on:
        pytest.skip(f"the operators' samples are those of torch {recorded_on}")
    finished = python(EXAMS / "operator_exam.py", "check")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    # The stub reads every norm as 0, and so picks matrix_exp's cheapest polynomial.
    assert {line.split()[0] for line in finished.stdout.splitlines()[:-1]} <= {"matrix_exp"}

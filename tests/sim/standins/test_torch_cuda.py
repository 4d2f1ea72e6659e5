import json
from pathlib import Path

import pytest

from tests.support import python


def state(*arguments, **options):
    finished = python(Path(__file__).with_name("cuda_state.py"), *arguments, **options)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


@pytest.mark.nullcuda
def test_torch_cuda_says_what_it_says_on_the_stub():
    real, simulated = state(nullcuda=True), state("sim")
    assert {real["initialized by None"], real["initialized by torch.cuda.set_device(0)"]} == {0, 1}
    assert not {name: (simulated[name], real[name]) for name in real if simulated[name] != real[name]}

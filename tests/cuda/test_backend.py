from pathlib import Path

import pytest

from tests.support import python

pytestmark = pytest.mark.nullcuda


def test_on_the_stub_runtime():
    tests = Path(__file__).with_name("on_stub.py")
    finished = python("-m", "pytest", "-q", "-p", "no:cacheprovider", tests, nullcuda=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_starting_leaves_cuda_uninitialised():
    program = """
import syncbench, torch
from syncbench._capture import backends
with backends.running("cuda") as backend:
    unused = backend.device_uses()
    print(torch.cuda.is_initialized(), backend.device_uses() > unused)
    torch.ones(1, device="cuda")
    print(torch.cuda.is_initialized(), backend.device_uses() > unused)
"""
    finished = python("-c", program, nullcuda=True)
    assert (finished.stdout, finished.stderr) == ("False False\nTrue True\n", "")

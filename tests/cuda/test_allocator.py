import shutil
import subprocess

import pytest

from tests.cuda.devices import only_on_stub
from tests.cuda.profiling import profiled, site_of

pytestmark = [pytest.mark.gpu, only_on_stub]

ALLOCATOR = """
int cudaMalloc(void **, unsigned long);
void *allocate(unsigned long bytes) { void *memory; cudaMalloc(&memory, bytes); return memory; }
void release(void *memory) {}
"""
PROGRAM = """
import torch
allocator = torch.cuda.CUDAPluggableAllocator("./own.so", "allocate", "release")
torch.cuda.change_current_allocator(allocator)
model = torch.nn.Linear(2, 2, device="cuda")
for _ in range(3):
    model(torch.ones(2, device="cuda")).tolist()
"""


def test_a_program_may_bring_its_own_allocator(tmp_path):
    compiler = [shutil.which("cc"), "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "own.so"]
    subprocess.run(compiler, input=ALLOCATOR, text=True, check=True)
    (tmp_path / "train.py").write_text(PROGRAM)
    run = profiled("train.py", cwd=tmp_path)
    assert site_of(run, 'model(torch.ones(2, device="cuda")).tolist()').count == 3

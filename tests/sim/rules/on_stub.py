"""Prints as JSON what reaches the stub runtime: `statements`, or `programs COUNT`."""

import json
import sys
import warnings

import random_programs
import torch
import waits

import syncbench
from syncbench._releases import Release
from syncbench._selfcheck import probes

SPARSE = """
coo = (host_x * host_mask).to_sparse().cuda()
loose = torch.sparse_coo_tensor(host_index.repeat(2, 1), host_v[:3], (4, 5)).cuda()
csr = (host_x * host_mask).to_sparse_csr().cuda()
"""
# Thrust and MAGMA wait without a warning from debug mode, so selfcheck cannot use these.
UNWARNED = """
    x.unique(dim=0)
    x.unique(dim=0, return_counts=True)
    x.unique(dim=1, return_inverse=True)
    x.unique_consecutive(dim=0, return_counts=True)
    mask.repeat(1, 500).mode()
    torch.linalg.lu_factor(x)
    torch.linalg.lu_factor_ex(x.repeat(3, 1, 1))
    torch.linalg.lu(x)
    torch.cholesky_solve(x, batch)
    torch.cholesky_inverse(batch)
    torch.linalg.inv(torch.eye(20, device="cuda").repeat(20, 1, 1))
    torch.linalg.det(torch.eye(40, device="cuda").repeat(20, 1, 1))
    torch.linalg.ldl_solve(square, labels.int() * 0 + 1, x)
    torch.sparse_coo_tensor(index.repeat(2, 1), v[:3], (4, 5)).coalesce()
    x.to_sparse(1)
    torch.sparse.mm(coo, x.t())
    loose @ x.t()
    square @ coo
    torch.sparse.addmm(square, loose, x.t())
    torch.sparse.mm(coo, leaf.t()).sum().backward()
    coo @ v
    csr @ x.t()
    square @ csr
    (csr @ leaf.t()).sum().backward()
    torch.sparse.mm(coo, coo.t())
    torch.bmm(torch.stack([coo, coo]), torch.stack([x.t(), x.t()]))
    torch.hspmm(coo, x.t())
"""
if Release.of(torch.__version__) <= (2, 14):  # later ones loop until a kernel reports progress
    UNWARNED += "torch.linalg.ldl_factor_ex(square.cfloat().repeat(2, 1, 1), hermitian=True)"


def count(step):
    with waits.counted() as seen:
        step()
    return seen["syncs"]


def count_with_backend(step):
    """The cuda backend is held to the stub on the way."""
    with syncbench.watch() as recording:
        syncs = count(step)
    return (
        syncs
        if len(recording.syncs) == syncs
        else f"{syncs}, but the cuda backend saw {len(recording.syncs)}"
    )


def outcome(probe, scalar, count):
    waits.read_scalars_as(scalar)
    try:
        return count(probe.warmed_up())
    except Exception as error:
        return type(error).__name__


def statements():
    lines = map(str.strip, UNWARNED.strip().splitlines())
    unwarned = {
        line: [outcome(probes.statement_probe("", line, SPARSE), n, count) for n in (0, 1)] for line in lines
    }
    with syncbench.backend("cuda"):
        shipped = {
            probe.label: [outcome(probe, scalar, count_with_backend) for scalar in (0, 1)]
            for probe in probes.statements()
            if probe.group != "values"
        }
    return {"shipped": shipped, "unwarned": unwarned, "given": SPARSE}


def programs(number):
    waits.read_scalars_as(1)
    with syncbench.backend("cuda"):
        return [random_programs.run(seed, count_with_backend) for seed in range(number)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(json.dumps(statements() if sys.argv[1] == "statements" else programs(int(sys.argv[2]))))

"""NCCL on gloo."""

import json
import textwrap

import pytest
import torch
import torch.distributed as dist

from tests.sim.observe import kinds
from tests.support import python

TWO_RANKS = """
    import json, os, sys
    import torch, torch.distributed as dist
    import syncbench

    def train(rank, folder):
        with syncbench.backend("sim"):
            torch.cuda.set_device(rank)
            dist.init_process_group("nccl", f"file://{folder}/store", rank=rank, world_size=2)
            model = torch.nn.Linear(1, 1, bias=False).cuda()
            ddp = torch.nn.parallel.DistributedDataParallel(model, device_ids=[rank])
            counts = []
            for _ in range(3):
                model.zero_grad()
                with syncbench.watch() as recording:
                    ddp(torch.full((1, 1), 1.0 + 2 * rank, device="cuda")).sum().backward()
                counts.append(len(recording.syncs))
            gathered = [None, None]
            gradient = model.weight.grad
            dist.all_gather_object(gathered, [str(gradient.device), gradient.item(), counts])
            if rank == 0:
                print(json.dumps(gathered))
            dist.destroy_process_group()

    if __name__ == "__main__":
        import torch._dynamo  # once, ahead of the fork
        torch.multiprocessing.start_processes(train, (sys.argv[1],), 2, start_method="fork")
"""


def test_ddp_on_two_ranks_averages_gradients(tmp_path):
    (tmp_path / "train.py").write_text(textwrap.dedent(TWO_RANKS))
    done = python(tmp_path / "train.py", tmp_path, timeout=180)
    assert done.returncode == 0, done.stderr
    # The second step rebuilds the buckets, and reads rank 0's layout back as it does on a GPU.
    assert json.loads(done.stdout) == [["cuda:0", 2, [0, 2, 0]], ["cuda:1", 2, [0, 2, 0]]]


@pytest.fixture
def nccl(sim):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device(0))
    yield
    dist.destroy_process_group()


def test_nccl_keeps_its_name_refusals_and_waits(nccl):
    x = torch.ones(2, device="cuda")
    assert dist.is_nccl_available()
    assert dist.get_backend() == dist.get_backend(dist.new_group()) == "nccl"
    assert (
        kinds(lambda: (dist.all_reduce(x), dist.broadcast(x, 0), dist.reduce_scatter(x, [x.clone()]))) == []
    )
    assert kinds(dist.barrier) == ["explicit"]
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        dist.all_reduce(x.cpu())
    assert kinds(lambda: dist.all_reduce(torch.ones(1), group=dist.new_group(backend="gloo"))) == []


@pytest.mark.filterwarnings("ignore:find_unused_parameters")
@pytest.mark.parametrize(("has_unused", "expected"), [(False, []), (True, ["download"])])
def test_finding_unused_parameters_waits_only_when_there_is_one(nccl, has_unused, expected):
    model = torch.nn.Linear(1, 1)
    if has_unused:
        model.unused = torch.nn.Parameter(torch.ones(1))
    ddp = torch.nn.parallel.DistributedDataParallel(model.cuda(), find_unused_parameters=True)
    assert kinds(lambda: ddp(torch.ones(1, 1, device="cuda")).sum().backward()) == expected


def test_functional_collectives_refuse_host_tensors_too(nccl):
    from torch.distributed import _functional_collectives as functional

    x = torch.ones(2, device="cuda")
    assert functional.all_reduce(x, "sum", dist.group.WORLD).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="No backend type associated with device type cpu"):
        functional.all_reduce(x.cpu(), "sum", dist.group.WORLD)

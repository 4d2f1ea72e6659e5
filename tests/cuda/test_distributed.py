"""NCCL's and DDP's waits, in a world of one rank."""

import pytest
import torch
import torch.distributed as dist

import syncbench

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def world():
    dist.init_process_group(
        "nccl", store=dist.HashStore(), rank=0, world_size=1, device_id=torch.device("cuda:0")
    )
    yield
    dist.destroy_process_group()


def test_a_barrier_waits_for_the_stream_and_counts_once(x, capfd):
    dist.barrier()
    with syncbench.watch() as recording:
        syncbench.device_work(50)
        dist.barrier()
        assert torch.cuda.current_stream().query()
        dist.all_reduce(x)
    assert [(sync.kind, sync.op) for sync in recording.syncs] == [("explicit", "c10d::barrier")]
    assert recording.syncs[0].caller.statement == "dist.barrier()"
    assert "synchronizing" not in capfd.readouterr().err


class HalfUsed(torch.nn.ModuleList):
    def forward(self, x):
        return self[0](x)


def test_looking_for_unused_parameters_waits_once_in_each_backward_pass(x, capfd):
    layers = HalfUsed([torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)]).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layers, find_unused_parameters=True)
    with syncbench.watch() as recording:
        for _ in range(3):
            model(x).sum().backward()
    seen = [(sync.site.statement, sync.in_backward) for sync in recording.syncs]
    assert seen == [("model(x).sum().backward()", True)] * 3
    with syncbench.no_sync(), pytest.raises(RuntimeError, match="no_sync"):
        model(x).sum().backward()
    assert "synchronizing" not in capfd.readouterr().err

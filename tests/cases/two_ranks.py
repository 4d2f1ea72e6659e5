"""Trains the accumulation case's model on two DDP ranks, and saves each rank's state at each update."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

from syncbench.cases.grad_accumulation import BATCH, Training, count_updates, micro_batches, state_of


def train(rank, folder):
    dist.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    training = Training("cpu")
    training.model = torch.nn.parallel.DistributedDataParallel(training.model)
    own_halves = micro_batches("cpu", [BATCH // 2], 5 * BATCH)[rank::2]
    torch.save([state_of(training) for _ in count_updates(training, own_halves, 1)], folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    Training("cpu")  # loads the optimizer's modules once, before the fork
    torch.multiprocessing.start_processes(train, args=(Path(sys.argv[1]),), nprocs=2, start_method="fork")

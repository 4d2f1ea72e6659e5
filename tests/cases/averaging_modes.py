"""Averages one model with torch's class and with the fix, in every mode. As a script, prints the syncs."""

import itertools
import json
import sys

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_avg_fn, get_ema_multi_avg_fn

import syncbench
from syncbench.cases.averaged_model import SyncFreeAveragedModel


def warming_up(average, weight, count):
    """Branches on the count and uses it as a tensor, as users' functions do."""
    decay = min(0.9, (1 + count.float()) / (10 + count))
    return decay * average + (1 - decay) * weight


AVERAGES = {
    "swa": {},
    "ema": {"multi_avg_fn": get_ema_multi_avg_fn(0.9)},
    "ema_per_tensor": {"avg_fn": get_ema_avg_fn(0.9)},
    "custom": {"avg_fn": warming_up},
}
MODES = list(itertools.product(AVERAGES, ("own_buffers", "use_buffers"), ("host_counter", "device_counter")))


def averaged(kind, average, buffers, counter):
    """The state after four updates, and the syncs of each."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).cuda()
    if (average, buffers) == ("swa", "use_buffers"):
        model[1].num_batches_tracked = None  # on a GPU, torch's own SWA raises on an integer buffer
    device = "cuda" if counter == "device_counter" else None
    averager = kind(model, device, use_buffers=buffers == "use_buffers", **AVERAGES[average])
    syncs = []
    with torch.no_grad():
        for _ in range(4):
            for tensor in model.state_dict().values():
                tensor += torch.rand(tensor.shape).mul(5).to(tensor)
            with syncbench.watch() as recording:
                averager.update_parameters(model)
            syncs.append(len(recording.syncs))
    return averager.state_dict(), syncs


if __name__ == "__main__":
    with syncbench.backend(sys.argv[1]):
        print(json.dumps({" ".join(mode): averaged(SyncFreeAveragedModel, *mode)[1] for mode in MODES}))

"""Measure what operators cost the host, beside the weights in syncbench/_sim/operators/host_costs.py.

    tests/nullcuda/run python benchmarks/host_costs.py TIMINGS TRACES

Both figures are ratios to an addition. The stub runs torch's own host code but no library of NVIDIA's, so its
ratios are too low for those. A trace holds the libraries, but also the profiler's own cost.
"""

import argparse
import gzip
import json
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
import torch.nn.functional as F
from measured_kernels import TRACES

from syncbench._events import Launch
from syncbench._sim.operators.host_costs import charge

_PLAIN = ("add", "add_", "mul")
_LAUNCHERS = {
    "to": "copy_",
    "contiguous": "copy_",
    "layer_norm": "native_layer_norm",
    "linear": "addmm",
    "conv2d": "convolution",
    "batch_norm": "native_batch_norm",
    "_foreach_add_ of 2 x 100": "_foreach_add_",
}
"""The operators that the simulator sees beneath these."""


def calls() -> dict[str, Callable[[], object]]:
    x, row = torch.ones(64, 64, device="cuda").half(), torch.ones(64, device="cuda").half()
    heads, indices, turned = x.view(1, 1, 64, 64), torch.zeros(8, dtype=torch.int64, device="cuda"), x.T
    many, tokens = [row.clone() for _ in range(100)], x[None]
    return {
        "add": lambda: x + x,
        "gelu": lambda: F.gelu(x),
        "to": x.float,
        "contiguous": turned.contiguous,
        "cat": lambda: torch.cat((x, x)),
        "mean": lambda: x.mean(-1),
        "embedding": lambda: F.embedding(indices, x),
        "index": lambda: x[indices],
        "layer_norm": lambda: F.layer_norm(x, (64,), row, row),
        "mm": lambda: x @ x,
        "linear": lambda: F.linear(tokens, x, row),
        "scaled_dot_product_attention": lambda: F.scaled_dot_product_attention(heads, heads, heads),
        "_foreach_add_ of 2 x 100": lambda: torch._foreach_add_(many, many),
    }


def on_stub() -> dict[str, float]:
    rounds: defaultdict[str, list[float]] = defaultdict(list)
    for name, call in list(calls().items()) * 15:
        started = time.thread_time()
        for _ in range(100):
            call()
        rounds[name].append(time.thread_time() - started)
    return {name: median(each) / median(rounds["add"]) for name, each in rounds.items()}


def in_trace(path: Path) -> dict[str, float]:
    """For the outermost operators that it holds a few times."""
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    operators = [each for each in events if each.get("cat") == "cpu_op" and each["name"].startswith("aten::")]
    lengths: defaultdict[str, list[float]] = defaultdict(list)
    ends: defaultdict[int, float] = defaultdict(float)
    for each in sorted(operators, key=lambda each: (each["ts"], -each["dur"])):
        if each["ts"] >= ends[each["tid"]]:
            ends[each["tid"]] = each["ts"] + each["dur"]
            lengths[each["name"].removeprefix("aten::")].append(each["dur"])
    plain = median(us for name in _PLAIN for us in lengths[name])
    # A call that has nothing to do, as `to` often has, launches no kernel.
    working = {name: [us for us in each if us > plain / 2] for name, each in lengths.items()}
    return {name: median(each) / plain for name, each in working.items() if len(each) >= 2}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs=2)
    paths = [path for folder in parser.parse_args().folders for path in folder.glob("*.gz")]
    traces = [in_trace(path) for path in paths if path.name.partition(".")[0] in TRACES]
    stub = on_stub()
    print("| operator | on the stub | in the traces | charged |\n|---|--:|--:|--:|")
    for name in [*stub, "conv2d", "convolution_backward", "batch_norm", "native_batch_norm_backward"]:
        traced = [ratios[name] for ratios in traces if name in ratios]
        charge([kernel := Launch(name=f"aten::{_LAUNCHERS.get(name, name)}")], [[None] * 100] * 2)
        figures = stub.get(name), median(traced) if traced else None, kernel.host_weight
        print(f"| `{name}` | {' | '.join('' if each is None else f'{each:.1f}' for each in figures)} |")


if __name__ == "__main__":
    main()

"""Record the operators of the models in timm's table of step times, for fit_kernels.py.

    python benchmarks/timm_steps.py TIMINGS/timm_rtx.tsv CACHE

Each model runs once for each job and layout, under --shapes-only and as timm ran it: fp32 weights under fp16
autocast. The cache holds operators, not kernels, so it outlasts a change to their sizes. Needs timm.
"""

import argparse
import itertools
import math
import pickle
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pandas as pd
import timm  # type: ignore[import-untyped, import-not-found, unused-ignore]
import torch
from torch.utils._pytree import tree_map_only

from syncbench._capture import backends
from syncbench._options import RunOptions
from syncbench._sim.functions import fused
from syncbench._sim.operators import costs
from syncbench._sim.private.internals import functions_unseen

SHORTEST_MS = 25
"""In a shorter step the host may count."""
_USUAL_MS = 200
_MOST_OF_A_FAMILY = 4
_numbers = itertools.count()


def chosen_models(table: pd.DataFrame) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """A family is one of timm's modules. Of each kind in it, a model with many rows and a usual time."""
    families = {name: module for module in timm.list_modules() for name in timm.list_models(module=module)}
    table = table[table.model.isin(families) & (table.step_ms >= SHORTEST_MS)]
    table = table.drop_duplicates(["model", "size", "gpu", "job", "layout", "mode"])
    candidates = sorted(
        (rows for _, rows in table.groupby(["model", "size"]) if len(rows) >= 4),
        key=lambda rows: (-len(rows), abs(math.log(rows.step_ms.median() / _USUAL_MS))),
    )
    kinds: dict[str, set[str]] = {}
    for rows in candidates:
        name = rows.model.iloc[0]
        kind, taken = re.split(r"[\d_]", name)[0], kinds.setdefault(families[name], set())
        if kind not in taken and kind != "test" and len(taken) < _MOST_OF_A_FAMILY:
            taken.add(kind)
            yield families[name], name, rows


def _described(tensor: torch.Tensor) -> dict[str, Any]:
    memory = vars(tensor.untyped_storage()).setdefault("number", next(_numbers))
    return {"memory": memory, "size": tuple(tensor.shape), "stride": tensor.stride(), "dtype": tensor.dtype}


class _Recorder:
    """Stands where the simulator would size kernels."""

    def __init__(self) -> None:
        self.operators: list[tuple[Any, ...]] = []
        self._run_fused = fused._run

    def operator(self, name: str, args: Sequence[Any], result: Any, **options: Any) -> list[Any]:
        self._add(name, args, None, result)
        return []

    def fused_call(self, describe: Callable[..., Any], handler: Any, args: Any, kwargs: Any) -> Any:
        before = len(self.operators)
        result = self._run_fused(describe, handler, args, kwargs)
        if len(self.operators) == before:
            self._add(describe.__name__, args, kwargs, result)
        return result

    def _add(self, *call: Any) -> None:
        with functions_unseen():
            self.operators.append(tree_map_only(torch.Tensor, _described, call))

    def steps(self, name: str, rows: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, int, list[Any]]]:
        """The rows of each job and layout, the batch that was recorded, and its operators."""
        with torch.device("meta"):
            model = timm.create_model(name)
        model.to_empty(device="cuda")
        for tensor in model.buffers():
            tensor.zero_()  # some are indices
        has_attention = False
        for (job, layout), own in rows.groupby(["job", "layout"]):
            if job == "train" and has_attention:  # those rows are older than fused attention
                continue
            form = torch.channels_last if layout == "nhwc" else torch.contiguous_format
            model.to(memory_format=form).train(job == "train").zero_grad()
            batch, size = int(own.batch.max()), int(own["size"].iloc[0])
            images = torch.empty(batch, 3, size, size, device="cuda", memory_format=form)
            labels = torch.zeros(batch, dtype=torch.int64, device="cuda")
            self.operators = []
            with torch.set_grad_enabled(job == "train"), torch.autocast("cuda"):
                scores = model(images)
                if job == "train":
                    torch.nn.functional.cross_entropy(scores, labels).backward()
            has_attention |= any(operator[0] == "_attention" for operator in self.operators)
            yield own, batch, self.operators


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path)
    parser.add_argument("cache", type=Path)
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    models, recorder = list(chosen_models(pd.read_csv(options.table, sep="\t"))), _Recorder()
    for number, (family, name, rows) in enumerate(models, 1):
        if (path := options.cache / f"{family}-{name}.pickle").exists():
            continue
        with (
            mock.patch.object(costs, "kernels_of", recorder.operator),
            mock.patch.object(fused, "_run", recorder.fused_call),
            backends.running("sim", options=RunOptions(shapes_only=True)) as backend,
        ):
            backend.session.wants_launches = True
            try:
                steps = [(own.to_dict("records"), *rest) for own, *rest in recorder.steps(name, rows)]
            except Exception as error:
                print(f"{name} is left out: {error!r:.200}", flush=True)
                continue
        path.write_bytes(pickle.dumps(steps))
        print(f"{number}/{len(models)} {name}", flush=True)


if __name__ == "__main__":
    main()

"""Small pieces of GPU code whose syncs are counted on both backends.

They are the before/after patterns, and the tables in `statements/`. There, each TOML table has one
statement on each line of `count`, and may have set-up in `given`. All start from `_common_names`.
"""

import functools
import runpy
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

CountedCall = Callable[[], object]
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Probe:
    group: str
    name: str
    prepare: Callable[[], CountedCall]
    """Does the set-up, which is not counted, and returns what is."""

    @property
    def label(self) -> str:
        return f"{self.group}: {self.name}"

    def warmed_up(self) -> CountedCall:
        torch.manual_seed(0)
        step = self.prepare()
        step()
        return step


def everything() -> list[Probe]:
    return [*patterns(), *statements()]


def patterns() -> Iterator[Probe]:
    for path in sorted(_HERE.glob("patterns/*.py")):
        variants = runpy.run_path(str(path))
        for variant in ("before", "after"):
            yield Probe("patterns", f"{path.stem} {variant}", functools.partial(variants[variant], "cuda"))


def statements() -> Iterator[Probe]:
    for path in sorted(_HERE.glob("statements/*.toml")):
        for group, table in tomllib.loads(path.read_text(encoding="utf-8")).items():
            for statement in table["count"].strip().splitlines():
                yield statement_probe(group, statement, table.get("given", ""))


def statement_probe(group: str, statement: str, given: str = "") -> Probe:
    def prepare() -> CountedCall:
        names, code = _common_names(), compile(statement, "<statement>", "exec")
        exec(given, names)
        return lambda: exec(code, dict(names))

    return Probe(group, statement, prepare)


def _common_names() -> dict[str, Any]:
    """Tensors on the device, and under the same name with `host_` their twins on the host."""
    tensors = {
        "x": torch.randn(4, 5),
        "v": torch.randn(5),
        "probs": torch.rand(4, 5).softmax(1),
        "square": torch.eye(4) + 0.1,
        "image": torch.randn(2, 3, 8, 8),
        "scalar": torch.tensor(0.5),
        "one": torch.tensor(1),
        "index": torch.tensor([0, 2, 1]),
        "labels": torch.tensor([1, 0, 3, 1]),
        "mask": torch.arange(20).reshape(4, 5) % 3 == 0,
        "rows": torch.tensor([False, True, False, False]),
    }
    names: dict[str, Any] = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    for name, tensor in tensors.items():
        names[name], names[f"host_{name}"] = tensor.cuda(), tensor
    names["leaf"] = names["x"].clone().requires_grad_()
    return names

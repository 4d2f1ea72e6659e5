"""Runs inside a copy of a program that `fix` has marked up, and logs what kind of value each expression has.

It reads no tensor's contents. The log's lines are read as `_fix.facts.Value`.
"""

import json
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from torch.utils.weak import WeakIdKeyDictionary

from syncbench._hooks.faults import caught, guarded
from syncbench._hooks.patches import patched

T = TypeVar("T")
_Description = dict[str, Any]

_MOST_SIZES = 16
"""For one expression. A counter, or a batch of varying length, would fill the log."""
_NUMBERS = (bool, int, float)
_OUTPUTS = ("_io.TextIO", "logging.", "tensorboardX.", "torch.utils.tensorboard.", "tqdm.")
"""Classes whose methods only show or store what they are given."""


@cache
def probe(log: str, root: Path) -> "Probe":
    return Probe(log, root)


def probe_for(file: str, depth: int, log: str) -> "Probe":
    """`file` lies `depth` folders below the root of the repository."""
    return probe(log, Path(file).resolve().parents[depth])


class Probe:
    """The logger that marked-up expressions call, from any thread. A process has one, until it ends."""

    def __init__(self, log: str, root: Path) -> None:
        self._log, self._root = log, root
        self._logged: defaultdict[int, set[str]] = defaultdict(set)
        self._made_at: Any = WeakIdKeyDictionary()
        """For loaders, their iterators and batches, and optimizers."""
        self._followed: set[type] = set()
        self.patches = ExitStack()
        for cls in (DataLoader, Optimizer):
            self._after(cls, "__init__", self._note_maker)
        self._after(DataLoader, "__iter__", self._follow)

    def __call__(self, number: int, value: T) -> T:
        if not torch.compiler.is_compiling():
            self._note(number, value)
        return value

    @guarded
    def _note(self, number: int, value: object) -> None:
        self._write(number, self._describe(value))

    @guarded
    def module(self, number: int, name: str) -> None:
        self._write(number, {"type": "script" if name in ("__main__", "__mp_main__") else "module"})

    def peek(self, expressions: Mapping[int, Callable[[], object]]) -> None:
        """Evaluate what a branch might have skipped."""
        if torch.compiler.is_compiling():
            return
        for number, evaluate in expressions.items():
            try:
                self(number, evaluate())
            except Exception:
                self._write(number, {"type": "error"})

    def _write(self, number: int, description: _Description) -> None:
        logged = self._logged[number]
        if len(logged) >= _MOST_SIZES:
            description.pop("sizes", None)
        if (line := json.dumps([number, description])) not in logged:
            logged.add(line)
            with open(self._log, "a", encoding="ascii") as log:  # at once, since a worker may be killed
                log.write(line + "\n")

    def _describe(self, value: Any) -> _Description:
        cls = type(value)
        if (
            cls in (torch.Tensor, torch.nn.Parameter)
            and value.layout == torch.strided
            and not value.is_nested
        ):
            return self._describe_tensor(value)
        if cls in _NUMBERS:
            return {"type": cls.__name__, **({"sizes": [value]} if cls is int and abs(value) < 2**63 else {})}
        if cls in (list, tuple, range):
            items = {type(item) for item in value}
            dtype = next(iter(items)).__name__ if len(items) == 1 else "mixed" if items else "int"
            return {"type": cls.__name__, "dtype": dtype}
        if cls.__module__ == "numpy" and hasattr(value, "ndim") and not isinstance(value, type):
            return {"type": "array", "dtype": str(value.dtype), "ndim": value.ndim}
        if cls in (str, type(None), torch.device, torch.distributions.Normal):
            return {"type": cls.__name__}
        if cls in (dict, defaultdict, OrderedDict):
            return {"type": "dict"}
        if f"{cls.__module__}.{cls.__name__}".startswith(_OUTPUTS):
            return {"type": "output"}
        if issubclass(cls, Optimizer):
            return {"type": "optimizer", "made_at": self._made_at.get(value)}
        return {"type": "other"}

    def _describe_tensor(self, tensor: torch.Tensor) -> _Description:
        on_device = tensor.is_cuda
        whole = tensor if tensor._base is None else tensor._base
        return {
            "type": "tensor",
            "dtype": str(tensor.dtype).removeprefix("torch."),
            "ndim": tensor.dim(),
            "sizes": list(tensor.shape),
            "on_device": on_device,
            "pinned": not on_device and tensor.is_pinned(),
            "large": tensor.nbytes > 2**20,
            "requires_grad": tensor.requires_grad,
            "from_loader": tensor in self._made_at or whole in self._made_at,
            "made_at": self._made_at.get(tensor) or self._made_at.get(whole),
        }

    def _after(self, cls: type, name: str, then: Callable[[Any, Any], None]) -> None:
        original = getattr(cls, name)

        @wraps(original)
        def method(owner: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(owner, *args, **kwargs)
            with caught():
                then(owner, result)
            return result

        self.patches.enter_context(patched(cls, name, method))

    def _note_maker(self, made: object, _: None) -> None:
        frame: Any = sys._getframe(2)
        while frame.f_globals.get("__name__", "").startswith(("torch.", "syncbench.")) and frame.f_back:
            frame = frame.f_back
        path = Path(frame.f_code.co_filename).resolve()
        if path.is_relative_to(self._root):
            self._made_at[made] = path.relative_to(self._root).as_posix(), frame.f_lineno

    def _follow(self, loader: object, iterator: object) -> None:
        self._made_at[iterator] = self._made_at.get(loader)
        if type(iterator) not in self._followed:
            self._followed.add(type(iterator))
            self._after(type(iterator), "__next__", self._note_batch)

    def _note_batch(self, iterator: object, batch: object) -> None:
        for tensor in _tensors_in(batch):
            self._made_at[tensor] = self._made_at.get(iterator)


def _tensors_in(batch: object) -> Iterator[torch.Tensor]:
    if isinstance(batch, torch.Tensor):
        yield batch
    elif isinstance(batch, Mapping | list | tuple):
        for item in batch.values() if isinstance(batch, Mapping) else batch:
            yield from _tensors_in(item)

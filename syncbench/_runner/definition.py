"""Running a case file's top level, and reading what it defines."""

import inspect
import marshal
import math
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy
import torch

from syncbench._hooks.patches import patched
from syncbench._runner.failures import DefinitionError, NoStepError
from syncbench._runner.files import NO_VARIANTS, CaseFile
from syncbench._runner.global_settings import settings_restored

DEVICE = "cuda"
SAME_OUTPUTS = "same_outputs"

_SEED = 0
_USERS_MODULE = "__case__"

CaseStep = Callable[[], object]
Functions = dict[str, Callable[..., Any]]


@dataclass(frozen=True)
class Definition:
    variants: Functions
    checks: Functions
    exhibits: Functions
    expected_failures: Mapping[str, frozenset[str]]
    steps: int
    warmup: int
    queued_ms: float | None

    def make_step(self, variant: str) -> CaseStep:
        step: CaseStep = self.variants[variant](DEVICE)
        if not callable(step):
            what = "None" if step is None else f"a {type(step).__name__}"
            raise NoStepError(f"{variant}(device) must return the step function, but it returned {what}")
        if _is_lazy(step):
            raise NoStepError(f"the step of {variant} must be a plain function, with no async and no yield")
        return step

    def expects_failure(self, variant: str, check: str) -> bool:
        return check in self.expected_failures.get(variant, ())


@contextmanager
def fresh(file: CaseFile) -> Iterator[Definition]:
    """Run the file and its neighbours anew from a fixed seed, so that no variant sees what another left."""
    package = "syncbench.cases" if file.is_built_in else ""
    module = ModuleType(f"{package}.{file.name}" if package else _USERS_MODULE)
    vars(module).update(__file__=file.code.co_filename, __package__=package)
    with (
        _neighbours_importable(file),
        _registered(module),
        settings_restored(),
        patched(sys, "argv", [file.argument]),
    ):
        random.seed(_SEED)
        numpy.random.seed(_SEED)
        torch.manual_seed(_SEED)
        # A copy, since Dynamo keeps what it compiled on a code object, for the globals that it had then.
        exec(marshal.loads(marshal.dumps(file.code)), vars(module))
        yield _Reader(file.argument, vars(module)).definition()


@contextmanager
def _neighbours_importable(file: CaseFile) -> Iterator[None]:
    """As for a script. Single files are forgotten afterwards. A package may be a library, and stays."""
    folder, path_before, modules_before = file.path.parent, list(sys.path), set(sys.modules)
    if not file.is_built_in:
        sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path[:] = path_before
        for name in set(sys.modules) - modules_before:
            if getattr(sys.modules[name], "__file__", None) == str(folder / f"{name}.py"):
                del sys.modules[name]


@contextmanager
def _registered(module: ModuleType) -> Iterator[None]:
    """Dataclasses and pickle look a class's module up by its name."""
    previous = sys.modules.get(module.__name__)
    sys.modules[module.__name__] = module
    try:
        yield
    finally:
        sys.modules.pop(module.__name__, None)
        if previous:
            sys.modules[module.__name__] = previous


def _is_lazy(function: object) -> bool:
    """Calling it runs none of its body. Such a step could never sync, and such a check never fail."""
    kinds = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    return any(is_kind(function) for is_kind in kinds)


@dataclass(frozen=True)
class _Reader:
    file: str
    names: Mapping[str, Any]

    def definition(self) -> Definition:
        variants = self._variants()
        checks = self._functions("CHECKS", ("variant", "device"))
        if SAME_OUTPUTS in checks:
            raise self._error(f"{SAME_OUTPUTS} is the name of the built-in check: rename yours")
        return Definition(
            variants=variants,
            checks=checks,
            exhibits=self._functions("EXHIBITS", ("device", "count_syncs")),
            expected_failures=self._expected_failures(variants, checks),
            steps=self._count("STEPS", default=10, least=1),
            warmup=self._count("WARMUP", default=2, least=0),
            queued_ms=self._queued_ms(),
        )

    def _variants(self) -> Functions:
        if "VARIANTS" in self.names:
            variants = self._functions("VARIANTS", ("device",))
        else:
            variants = {name: self.names[name] for name in ("before", "after") if name in self.names}
            for name, variant in variants.items():
                self._require_signature(name, variant, ("device",))
        if not variants:
            raise self._error(NO_VARIANTS)
        return variants

    def _functions(self, setting: str, parameters: tuple[str, ...]) -> Functions:
        listed, functions = self.names.get(setting, []), {}
        if not isinstance(listed, list | tuple):
            raise self._error(f"{setting} must be a list of functions")
        for function in listed:
            name = getattr(function, "__name__", "")
            if not name.isidentifier():
                raise self._error(f"{setting} must be a list of functions that have names, made with def")
            if name in functions:
                raise self._error(f"{setting} has two functions named {name}")
            self._require_signature(name, function, parameters)
            functions[name] = function
        return functions

    def _require_signature(self, name: str, function: Any, parameters: tuple[str, ...]) -> None:
        try:
            inspect.signature(function).bind(*parameters)
        except (TypeError, ValueError):
            raise self._error(f"{name} must be a function that takes ({', '.join(parameters)})") from None
        if _is_lazy(function):
            raise self._error(f"{name} must be a plain function, with no async and no yield")

    def _expected_failures(self, variants: Functions, checks: Functions) -> dict[str, frozenset[str]]:
        expected, check_names = self.names.get("EXPECTED_FAILURES", {}), [*checks, SAME_OUTPUTS]
        if not isinstance(expected, dict) or not all(
            isinstance(names, list | tuple | set) for names in expected.values()
        ):
            raise self._error('EXPECTED_FAILURES must look like {"variant": ["check", ...]}')
        for variant, names in expected.items():
            if variant not in variants:
                raise self._error(f"EXPECTED_FAILURES names {variant!r}, not one of {', '.join(variants)}")
            for name in names:
                if name not in check_names:
                    raise self._error(
                        f"EXPECTED_FAILURES names {name!r}, not one of {', '.join(check_names)}"
                    )
        if all(SAME_OUTPUTS in expected.get(variant, ()) for variant in variants):
            raise self._error(f"all variants are expected to fail {SAME_OUTPUTS}, so none is the reference")
        return {variant: frozenset(names) for variant, names in expected.items()}

    def _count(self, setting: str, *, default: int, least: int) -> int:
        count = self.names.get(setting, default)
        if type(count) is not int or count < least:
            raise self._error(f"{setting} must be a whole number, {least} or more")
        return count

    def _queued_ms(self) -> float | None:
        ms = self.names.get("QUEUED_MS")
        if ms is not None and not (type(ms) in (int, float) and math.isfinite(ms) and ms >= 0):
            raise self._error("QUEUED_MS must be a number of milliseconds, 0 or more")
        return None if ms is None else float(ms)

    def _error(self, cause: str) -> DefinitionError:
        return DefinitionError(f"{self.file}: {cause}")

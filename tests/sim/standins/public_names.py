"""Prints as JSON which public names of torch.cuda and torch.backends raise, on the stub or the simulator.

Each is read, and called if it needs no argument or only a device's index.
"""

import contextlib
import importlib
import inspect
import io
import json
import sys

import torch

import syncbench

MODULES = """
    accelerator backends.cuda backends.cudnn backends.cusparselt backends.mha cuda cuda.memory cuda.nvtx
    cuda.profiler cuda.random cuda.tunable
"""
PLAN_CACHE = [f"torch.backends.cuda.cufft_plan_cache.{name}" for name in ("size", "max_size", "clear()")]


def calls(value):
    for arguments in ((), (0,)):
        with contextlib.suppress(TypeError, ValueError):
            inspect.signature(value).bind(*arguments)
            return [f"({', '.join(map(str, arguments))})"]
    return []


def expressions():
    for path in (f"torch.{name}" for name in MODULES.split()):
        module = importlib.import_module(path)
        for name in dir(getattr(module, "m", module)):
            value = getattr(module, name, None)
            if not name.startswith("_") and not inspect.ismodule(value):
                yield from (f"{path}.{name}{call}" for call in (calls(value) if callable(value) else [""]))
    yield from PLAN_CACHE


def error_of(expression):
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            eval(expression)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


walked = list(expressions())
with syncbench.backend("sim") if sys.argv[1:] else contextlib.nullcontext():
    torch.ones(1, device="cuda")
    print(json.dumps({expression: error_of(expression) for expression in walked}))

"""Keeping `torch.compile` out of our hooks."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

from torch._compile import _disable_dynamo

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def never_compiled(function: Callable[_Parameters, _Returned]) -> Callable[_Parameters, _Returned]:
    """Like `torch.compiler.disable`, whose import takes seconds, but that waits for the first call."""
    return _disable_dynamo(function)

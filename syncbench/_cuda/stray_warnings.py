"""Warnings that C++ issues where no binding passes them to Python, as in DDP's reducer or an extension.

c10 gives those to its base handler, one static object that prints them. It offers no way to replace that
for all threads, so the object is lent another table of virtual functions. Nothing is written unless the
table is found to be laid out as the Itanium C++ ABI says.
"""

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch

from syncbench._hooks.dynamo import unseen_by_dynamo

_GET_HANDLER = "_ZN3c1012WarningUtils19get_warning_handlerEv"  # c10::WarningUtils::get_warning_handler()
_PROCESS = "_ZN3c1014WarningHandler7processERKNS_7WarningE"  # c10::WarningHandler::process(const Warning&)
_MESSAGE = "_ZNK3c107Warning3msgB5cxx11Ev"  # c10::Warning::msg() const

_Process = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
_GetHandler = ctypes.CFUNCTYPE(ctypes.c_void_p)
_Message = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_char_p), ctypes.c_void_p)
"""A std::string starts with the pointer to its characters."""
_lent: list[object] = []
"""Kept for good, since another thread may be inside the function while the table is given back."""


class _Table(ctypes.Structure):
    """An object points at `destructors`."""

    _fields_ = (
        ("type_information", ctypes.c_void_p * 2),
        ("destructors", ctypes.c_void_p * 2),
        ("process", ctypes.c_void_p),
    )


@contextmanager
def intercepted(text: str, heard: Callable[[FrameType], None]) -> Iterator[bool]:
    """Call `heard`, which must not raise, for each that starts with `text`. Yields whether that works."""
    try:
        c10 = ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", "libc10.so"))
        get_handler, message = _GetHandler((_GET_HANDLER, c10)), _Message((_MESSAGE, c10))
        print_it = _Process((_PROCESS, c10))
    except (OSError, AttributeError):
        yield False
        return
    pointer = ctypes.c_size_t.from_address(get_handler())
    original = pointer.value
    table = _Table.from_buffer_copy(_Table.from_address(original - _Table.destructors.offset))
    if table.process != _address(print_it):
        yield False
        return

    @unseen_by_dynamo
    def process(handler: int, warning: int) -> None:
        if message(warning)[0].startswith(text.encode()):
            heard(sys._getframe().f_back or sys._getframe())  # a thread of C++'s own has no other frame
        else:
            print_it(handler, warning)

    function = _Process(process)
    table.process = _address(function)
    _lent.append((table, function))
    pointer.value = ctypes.addressof(table) + _Table.destructors.offset
    try:
        yield True
    finally:
        pointer.value = original


def _address(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value

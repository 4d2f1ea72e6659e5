"""The source of a program that was started as `python -c SOURCE`, which no file holds."""

import linecache
import sys
import warnings
from contextlib import suppress

FILE = "<string>"


def make_readable() -> None:
    """Put it where the source of files is kept. Call from the main thread, or nothing happens."""
    frame = sys._getframe()
    while frame.f_back:
        frame = frame.f_back
    # multiprocessing starts its children so, and then other code of that name would seem to be its line.
    if frame.f_code.co_filename != FILE or "--multiprocessing-fork" in sys.orig_argv:
        return
    for source in (word.removeprefix("-c") for word in sys.orig_argv[1:]):
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            if compile(source, FILE, "exec", dont_inherit=True) == frame.f_code:
                lines = [f"{line}\n" for line in source.split("\n")]
                linecache.cache[FILE] = len(source), None, lines, FILE  # with no time, it never expires
                return

"""Having the kernel refuse writes, where it gives no layer."""

import errno
import os
import struct
from collections.abc import Sequence

from syncbench._sandbox.launcher import linux

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION, _PATH_BENEATH = 1, 1
_FIRST_VERSION = 3
"""Of Linux 6.2. Earlier ones let any file be truncated."""
_WRITE_AND_TRUNCATE = 0x4002
_EVERY_CHANGE = 0x7FF2
"""Those two, and to remove, make and move."""
_NO_NEW_PRIVILEGES = 38
_OUTPUTS = ("/proc/self/fd/1", "/proc/self/fd/2")


def apply_landlock(writable: Sequence[str]) -> None:
    """To this process and all that it starts, for good."""
    if linux.call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION) < _FIRST_VERSION:
        raise OSError(errno.ENOTSUP, "this kernel's Landlock is too old")
    handled = struct.pack("Q", _EVERY_CHANGE)
    ruleset = linux.call("syscall", _CREATE_RULESET, handled, len(handled), 0)
    # Where the user has sent our output to a file, `open("/dev/stdout", "a")` opens that file.
    for path in (*writable, *filter(os.path.isfile, _OUTPUTS)):
        rights = _EVERY_CHANGE if os.path.isdir(path) else _WRITE_AND_TRUNCATE
        rule = struct.pack("=Qi", rights, os.open(path, os.O_PATH))
        linux.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    linux.call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    linux.call("syscall", _RESTRICT_SELF, ruleset, 0)


def sandbox_exec(writable: Sequence[str]) -> list[str]:
    """The words that do the same on macOS. The paths go as parameters, which need no quoting."""
    places = " ".join(f'(subpath (param "P{number}"))' for number in range(len(writable)))
    rules = f"(version 1) (allow default) (deny file-write*) (allow file-write* {places})"
    parameters = (word for number, path in enumerate(writable) for word in ("-D", f"P{number}={path}"))
    return ["/usr/bin/sandbox-exec", *parameters, "-p", rules]

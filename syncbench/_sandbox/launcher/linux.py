"""The system calls that Python does not wrap."""

import ctypes
import os
import struct
from pathlib import Path

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000
_DETACH = 2
_MOUNT_SETATTR, _AT_WORKING_DIRECTORY, _AT_RECURSIVE, _READ_ONLY = 442, -100, 0x8000, 1


def call(function: str, *arguments: int | str | bytes | Path | None) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a and os.fsencode(a) for a in arguments)
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def enter_mount_namespace() -> bool:
    """Returns whether we had the privilege. If not, a user namespace lends it, and knows only our own ids."""
    user, group = os.geteuid(), os.getegid()
    try:
        call("unshare", _NEW_MOUNTS)
        is_privileged = True
    except PermissionError:
        call("unshare", _NEW_MOUNTS | _NEW_USERS)
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
        is_privileged = False
    # Our mounts must not show outside, and a later one from outside would arrive writable.
    call("mount", None, "/", None, _RECURSIVE | _PRIVATE, None)
    return is_privileged


def mount_points() -> set[Path]:
    escaped = (line.split()[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    return {Path(os.fsdecode(name.decode("unicode_escape").encode("latin-1"))) for name in escaped}


def listening_sockets() -> set[Path]:
    rows = (line.split(maxsplit=7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    return {Path(os.fsdecode(row[7])) for row in rows if row[7:] and row[7].startswith(b"/")}


def bind(source: Path, target: Path, *, writable: bool) -> None:
    call("mount", source, target, None, _BIND | _RECURSIVE, None)
    if not writable:
        change = struct.pack("4Q", _READ_ONLY, 0, 0, 0)
        call("syscall", _MOUNT_SETATTR, _AT_WORKING_DIRECTORY, target, _AT_RECURSIVE, change, len(change))


def overlay(lower: Path, upper: Path, work: Path, target: Path, *, is_privileged: bool) -> None:
    handles = [os.open(folder, os.O_PATH) for folder in (lower, upper, work)]
    names = (f"/proc/self/fd/{handle}" for handle in handles)  # which need no quoting
    # With metacopy a file in the upper folder could lack its content, and we read them from outside.
    options = "lowerdir={},upperdir={},workdir={},volatile,index=off,metacopy=off,".format(*names)
    try:
        call("mount", "syncbench", target, "overlay", 0, options + _renaming(is_privileged))
    finally:
        for handle in handles:
            os.close(handle)


def _renaming(is_privileged: bool) -> str:
    """Only a privileged overlay can rename a folder that was there before."""
    return "redirect_dir=on" if is_privileged else "userxattr"


def become_root(folder: Path) -> None:
    """The tree that was the root leaves this namespace, so that no path leads back to it."""
    os.chdir(folder)
    call("pivot_root", ".", ".")
    call("umount2", ".", _DETACH)

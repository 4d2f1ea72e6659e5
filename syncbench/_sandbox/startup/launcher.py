"""Starts one side's command: `python launcher.py SETTINGS COMMAND...`. It becomes that command.

Where Linux allows it, the command gets a view of its own in which the user's folders are overlaid, so
that writes by a shell or by C code, which no Python hook sees, end up in the scratch folder.
"""

import contextlib
import ctypes
import json
import os
import signal
import sys
import tempfile

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_NO_SUID_DEVICES_OR_EXEC = 2 | 4 | 8

_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def _call(function: str, *arguments: object) -> None:
    if getattr(_libc, function)(*arguments):
        raise OSError(ctypes.get_errno(), function)


def _mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    _call("mount", *map(os.fsencode, (source, target, kind)), ctypes.c_ulong(flags), os.fsencode(options))


def _handle(path: str) -> str:
    """A name for it that later mounts do not hide, and that needs no quoting."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def _enter_own_view() -> None:
    user, group = os.geteuid(), os.getegid()
    # As a user of its own, root would lose its right to read everyone's files.
    _call("unshare", _NEW_MOUNTS | (_NEW_USERS if user else 0))
    maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, content in maps.items() if user else ():
        with open(f"/proc/self/{name}", "w", encoding="ascii") as file:
            file.write(content)
    _mount("none", "/", _RECURSIVE | _SLAVE)  # so that no mount of ours shows outside


def _can_enter_own_view() -> bool:
    """Tried in a child, since a process that gets only half way there has no user left."""
    if not (child := os.fork()):
        try:
            _enter_own_view()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _overlay(folder: str, scratch: str) -> None:
    with open("/proc/self/mountinfo", "rb") as file:
        mounts = [line.split()[4].decode("unicode_escape").encode("latin-1") for line in file]
    if any(os.fsdecode(mount).startswith(folder + os.sep) for mount in mounts):
        raise OSError("an overlay would hide the mounts inside it")
    upper, work = (_handle(tempfile.mkdtemp(dir=scratch)) for _ in range(2))
    options = f"lowerdir={_handle(folder)},upperdir={upper},workdir={work}"
    _mount("overlay", folder, 0, "overlay", options + ",userxattr" * bool(os.geteuid()))


def _make_read_only(path: str) -> None:
    _mount(path, path, _BIND | _RECURSIVE)
    locked = os.statvfs(path).f_flag & _NO_SUID_DEVICES_OR_EXEC
    _mount("none", path, _REMOUNT | _BIND | _READ_ONLY | locked)


def _shield(protected: list[str], writable: list[str], scratch: str) -> None:
    _enter_own_view()
    handles = {path: _handle(path) for path in (*writable, scratch) if os.path.isdir(path)}
    # Outer folders first, so that the innermost rule holds.
    for path in sorted({*protected, *writable}):
        with contextlib.suppress(OSError):
            if path in handles:
                _mount(handles[path], path, _BIND | _RECURSIVE)
            elif path in protected:
                try:
                    _overlay(path, handles[scratch])
                except OSError:
                    _make_read_only(path)


def main() -> None:
    with open(sys.argv[1], encoding="ascii") as file:
        settings, command = json.load(file), sys.argv[2:]
    if _libc and _can_enter_own_view():
        _shield(settings["protected"], settings["writable"], settings["overlays"])
    if settings["quiet"]:
        for output in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), output)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would too
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        print(f"syncbench: {command[0]}: cannot run it: {error.strerror}", file=sys.stderr)
        sys.exit(127)


if __name__ == "__main__":
    main()

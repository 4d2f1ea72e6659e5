"""The edits as a patch that `git apply` takes, byte for byte."""

import difflib
import io
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from syncbench._errors import UsageError
from syncbench._fix.applying import rewrite_files


@dataclass(frozen=True)
class Patch:
    root: Path
    files: Mapping[str, tuple[bytes, bytes]]
    """By path from the root: the content before and after."""

    def __bytes__(self) -> bytes:
        return b"".join(line for path in sorted(self.files) for line in _diff(path, *self.files[path]))

    def apply(self) -> None:
        """To all files or to none. A file that was saved during the runs is not the one that was proved."""
        for path, (before, _) in self.files.items():
            if not (self.root / path).is_file() or (self.root / path).read_bytes() != before:
                raise UsageError(f"{path}: it changed while the edits were tried, so nothing was applied")
        rewrite_files({Path(os.path.relpath(self.root / path)): new for path, (_, new) in self.files.items()})


def _diff(path: str, before: bytes, after: bytes) -> Iterator[bytes]:
    old, new = (_header_name(side + os.fsencode(path)) for side in (b"a/", b"b/"))
    lines = (io.BytesIO(content).readlines() for content in (before, after))  # split at LF alone, as git does
    for line in difflib.diff_bytes(difflib.unified_diff, next(lines), next(lines), old, new):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _header_name(name: bytes) -> bytes:
    escaped = re.sub(rb'[\x00-\x1f"\\]', lambda found: b"\\%03o" % found[0][0], name)
    return b'"%s"' % escaped if escaped != name else name + b"\t" * (b" " in name)

"""Writing files so that a crash, a full disk or a second run never leaves half of one."""

import os
import shutil
import uuid
from pathlib import Path

from syncbench._errors import UsageError


def replace_file(path: Path, content: bytes | str) -> None:
    """Put `content` at `path`, whole or not at all."""
    target = Path(os.path.realpath(path))  # write through a symbolic link, not over it
    draft = _draft_in(target.parent)
    try:
        with draft.open("xb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"{path}: cannot write it: {error.strerror}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()


def require_writable_folder(folder: Path) -> None:
    """Make `folder` and try it out, so that a long run does not end with nowhere to write."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft = _draft_in(folder)
        draft.touch(exist_ok=False)
        draft.unlink()
    except FileExistsError:
        raise UsageError(f"{folder}: cannot write there: it is a file, not a folder") from None
    except OSError as error:
        raise UsageError(f"{folder}: cannot write there: {error.strerror}") from None


def _draft_in(folder: Path) -> Path:
    return folder / f".syncbench-{uuid.uuid4().hex}.tmp"

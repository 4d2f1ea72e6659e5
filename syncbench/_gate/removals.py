"""Whether the line of a site that no longer syncs is still in its file. A run cannot tell that."""

import linecache
from pathlib import Path

from syncbench._diff.statements import Spelling, likeness
from syncbench._events import Location
from syncbench._gate.findings import Finding
from syncbench._record.result import Run, Site
from syncbench._source.paths import git_root
from syncbench._source.statements import statement_at


def is_line_gone(finding: Finding, run: Run) -> bool:
    """False if the file is not found, as a library's is not."""
    file, _, statement = finding.identity
    places: list[Site | Location] = [*run.sites, *(loop.location for loop in run.loops)]
    names = [place.repository_path for place in places if place.file == file and place.repository_path]
    candidates = (
        root / name for name in (*names, file) for root in (git_root(Path.cwd()), Path.cwd()) if root
    )
    path = next((str(each) for each in candidates if each.is_file()), None)
    if not (path and statement):
        return False
    linecache.checkcache(path)
    present = {statement_at(path, line + 1) for line in range(len(linecache.getlines(path)))}
    return all(likeness(Spelling(statement), Spelling(each)) is None for each in present if each)

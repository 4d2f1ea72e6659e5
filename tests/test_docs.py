"""Runs the manual. Each page's `sh` and `python` blocks run in order, in one empty folder.

A block with `title="name"` is saved under that name instead, and other languages are only shown.
"""

import os
import re
import subprocess
import sys
import sysconfig

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.one_release
PAGES = [*sorted((ROOT / "docs").rglob("*.md")), ROOT / "CONTRIBUTING.md", ROOT / "benchmarks/README.md"]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}
GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Reader"), ("EMAIL", "reader@example.org"))
}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def has_code(page):
    return any(language in INTERPRETERS for language, _, _ in BLOCK.findall(page.read_text()))


@pytest.mark.parametrize("page", list(filter(has_code, PAGES)), ids=name_of)
def test_the_commands_and_snippets_work(page, tmp_path):
    path = sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]
    outside_ci = {name: value for name, value in os.environ.items() if not name.startswith("GITHUB_")}
    for language, title, code in BLOCK.findall(page.read_text()):
        if title:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(code)
        elif language in INTERPRETERS:
            finished = subprocess.run(
                [*INTERPRETERS[language], code],
                cwd=tmp_path,
                env={**outside_ci, **GIT_IDENTITY, "PATH": path},
                capture_output=True,
                text=True,
            )
            assert finished.returncode == 0, f"{code}\n{finished.stdout}\n{finished.stderr}"


@pytest.mark.parametrize("page", [ROOT / "README.md", *PAGES], ids=name_of)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [name_of(page) for page in PAGES if name_of(page) not in readme] == []


def test_ci_runs_the_readmes_test_command():
    (command,) = [
        line for line in (ROOT / "README.md").read_text().splitlines() if line.endswith("bin/tox -p")
    ]
    assert command in (ROOT / ".ci" / "run").read_text()

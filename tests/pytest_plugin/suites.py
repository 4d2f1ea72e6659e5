"""Running a scratch test suite in a real pytest process."""

import textwrap
from xml.etree import ElementTree

from tests.support import python


def run_pytest(folder, files, *arguments, **options):
    """The finished process, whose `.outcomes` gives "passed", "skipped" or the message, by test name."""
    for name, text in {"pytest.ini": "[pytest]\naddopts = --strict-markers", **files}.items():
        (folder / name).write_text(textwrap.dedent(text))
    report = folder / "junit.xml"
    report.unlink(missing_ok=True)
    environment = {"PYTEST_XDIST_WORKER": "", "PYTEST_ADDOPTS": "", **options.pop("env", {})}
    done = python("-m", "pytest", f"--junitxml={report}", *arguments, cwd=folder, env=environment, **options)
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else []
    done.outcomes = {case.get("name"): _outcome(case) for case in cases}
    return done


def _outcome(case):
    if case.find("skipped") is not None:
        return "skipped"
    return "\n".join(child.text for child in case if child.tag in ("failure", "error")) or "passed"

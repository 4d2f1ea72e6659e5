"""Naming revisions, and keeping the sides apart from each other and from the user's checkout."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from syncbench._compare.workspace import Job, workspace
from syncbench._errors import UsageError
from syncbench._options import RunOptions
from syncbench._record.result import Run
from syncbench._same_results.judge import Judge, overall
from syncbench._sandbox.git import Repository
from tests.compare.projects import REPORTS_ITS_LIBRARY, Project, assert_saw, compare, library
from tests.sandbox.guarded import use


@pytest.fixture
def changed(project):
    """A library with an uncommitted change, and an untracked script."""
    project.commit(library("old", folder=""))
    project.write({**library("new", folder=""), "run.py": REPORTS_ITS_LIBRARY})
    return project


def test_the_merge_base_against_the_working_tree(project):
    base = project.commit({**library("base", folder=""), "run.py": REPORTS_ITS_LIBRARY})
    project.git("branch", "feature")
    project.commit(library("main moved on", folder=""))
    project.git("switch", "feature")
    tip = project.commit(library("committed", folder=""))
    assert [run.revision for run in compare("main...", ".").runs] == [base, tip]

    project.write(library("edited", folder=""))
    result = compare("main...", ".", max_updates=3)

    assert_saw(result, "base", "edited")
    assert [run.revision for run in result.runs] == [base, f"{tip} + uncommitted changes"]
    expected = f"syncbench compare {base} . --backend cuda --max-updates 3 --same seen.json -- "
    assert result.confirm_command.startswith(expected)


def test_the_checkout_index_and_stash_are_untouched(changed):
    changed.git("stash")
    changed.write(library("staged", folder=""))
    changed.git("add", "lib")
    changed.write({**library("new", folder=""), "seen.json": '"the user\'s own"'})
    os.utime(changed.root / "lib/__init__.py", (1, 1))  # tempts git to refresh the index
    hook = changed.root / ".git/hooks/post-index-change"
    hook.parent.mkdir(exist_ok=True)
    hook.write_text(f"#!/bin/sh\ntouch '{changed.root}/hook ran'")
    hook.chmod(0o755)
    untouched = changed.snapshot()
    assert_saw(compare(), "old", "new")
    assert changed.snapshot() == untouched


@pytest.mark.parametrize(
    "sides", [("HEAD", "."), (".", "."), ("main", "HEAD"), ("main...", "."), ("HEAD~2", "HEAD")]
)
def test_a_revision_is_not_compared_with_itself(project, sides):
    for version in ("one", "two", "one"):
        project.commit(library(version, folder=""))
    project.write({"run.py": "raise SystemExit('it must not run')"})
    with pytest.raises(UsageError, match="there is nothing to compare"):
        compare(*sides)


def test_an_untracked_module_that_nothing_imports_is_no_change(project):
    project.commit(library("old", folder=""))
    project.write({"run.py": REPORTS_ITS_LIBRARY, "lib/scribble.py": ""})
    with pytest.raises(UsageError, match="there is nothing to compare"):
        compare()


@pytest.mark.parametrize("name", ["nowhere", "main..", "--all", "^main", "HEAD:lib", "", "nowhere..."])
def test_an_unknown_revision(changed, name):
    with pytest.raises(UsageError, match="unknown revision"):
        compare(name, ".")


def test_mistakes_are_found_before_anything_runs(changed, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="pythonn: command not found"):
        compare("HEAD", ".", "pythonn", "run.py")
    with pytest.raises(UsageError, match="lib: --same needs a file"):
        compare(same=["lib"])
    with pytest.raises(UsageError, match="to compare files, leave out the command"):
        compare("run.py", ".")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match="revisions need a git repository"):
        compare()


def test_ignored_data_neighbouring_data_and_empty_folders_are_there(changed, tmp_path, monkeypatch):
    script = """
        import json, sys
        sys.path.append("..")
        from lib.core import VERSION
        parts = [open(name).read() for name in ("../data/a", "../../beside", "../link/a")]
        json.dump(VERSION + "".join(parts), open("../out/seen.json", "w"))
    """
    changed.write({".gitignore": "data\nout\nscripts", "data/a": "1", "scripts/run.py": script})
    (tmp_path / "beside").write_text("2")
    (changed.root / "link").symlink_to(changed.root / "data")
    (changed.root / "out").mkdir()
    monkeypatch.chdir("scripts")
    result = compare(same=["../out/seen.json"])
    assert_saw(result, "old121", "new121")
    assert result.confirm_command.startswith("cd scripts && syncbench compare")


def test_a_script_that_only_the_newer_commit_has_is_lent_to_the_older(changed):
    changed.commit({**library("new", folder=""), "run.py": REPORTS_ITS_LIBRARY})
    result = compare("HEAD~1", "HEAD")
    assert_saw(result, "old", "new")
    assert any("Taken from the working tree" in note and "run.py" in note for note in result.runs[0].notes)


def test_no_side_sees_anothers_output(changed, tmp_path):
    outside = tmp_path / "outside.log"
    outside.write_text("the user's own")
    script = f"""
        import json, lib.core, os
        for name in ("logs/history", {str(outside)!r}):
            print("ran", file=open(name, "a"), flush=True)
        json.dump([open("logs/history").read(), os.getcwd()], open("seen.json", "w"))
    """
    changed.write({"run.py": script, "logs/history": ""})
    checks = compare(same=["seen.json", outside]).runs[1].checks
    assert [(check.outcome, check.detail) for check in checks[1:3]] == [
        ("same", "the JSON is equal (2 values)"),
        ("same", "the text is equal (1 line)"),
    ]
    assert outside.read_text() == "the user's own"
    assert (changed.root / "logs/history").read_text() == ""


def test_a_file_left_by_an_earlier_run_does_not_pass_for_output(changed):
    changed.write({"run.py": "import lib.core", "seen.json": "1"})
    check = compare().runs[1].checks[1]
    assert (check.passed, check.outcome) == (False, "not checked")


def test_edits_reach_the_run_alone(changed, capfd):
    changed.write({"run.py": REPORTS_ITS_LIBRARY + "    print('chatter')"})
    untouched = changed.snapshot()
    job = Job(command=[sys.executable, "run.py"], options=RunOptions(backend="sim"), same=[Path("seen.json")])
    with workspace(job) as space:
        edited = space.run("after", edits={"lib/core.py": b"VERSION = 1"}, quiet=True)
        assert capfd.readouterr() == ("", "")
        plain = space.run("before")
        assert overall(Judge(plain).checks(edited)) == "changed"
    assert [trial.files["seen.json"].content for trial in (edited, plain)] == [b"1", b'"new"']
    assert changed.snapshot() == untouched


@pytest.mark.parametrize("default", ["GIT_DEFAULT_REF_FORMAT=reftable", "GIT_DEFAULT_HASH=sha256"])
def test_whatever_format_git_gives_new_repositories(tmp_path, monkeypatch, scratch, default):
    """An older git ignores the setting."""
    monkeypatch.setenv(*default.split("="))
    project = Project(tmp_path / "project")
    monkeypatch.chdir(project.root)
    script = """
        import json, subprocess
        json.dump(subprocess.getoutput("git log -1 --format=%h"), open("seen.json", "w"))
    """
    commits = [project.commit({"run.py": script, "version": version}) for version in "12"]
    assert_saw(compare("HEAD~1", "HEAD"), *commits)


def test_a_program_that_is_random_is_not_deterministic(changed):
    changed.write(
        {"run.py": "import lib.core, os; print(hash(os.urandom(9)) % 9999, file=open('seen.json', 'w'))"}
    )
    check = compare().runs[1].checks[1]
    assert (check.passed, check.outcome) == (True, "not deterministic")


def test_git_works_inside_a_side_even_from_a_shallow_linked_worktree(changed, tmp_path, monkeypatch):
    script = """
        import json, subprocess
        history = subprocess.check_output(["git", "log", "--format=%h"], text=True)
        json.dump(history.split()[0], open("seen.json", "w"))
    """
    changed.commit({"run.py": script})
    changed.commit(library("new", folder=""))
    changed.git("clone", "--depth=2", changed.root.as_uri(), str(tmp_path / "shallow"))
    shallow = Project(tmp_path / "shallow")
    shallow.git("worktree", "add", str(tmp_path / "linked"))
    monkeypatch.chdir(tmp_path / "linked")
    assert_saw(compare("HEAD~1", "."), *reversed(shallow.git("log", "--format=%h").split()))


@pytest.mark.parametrize("guard", ["layer", "landlock"])
def test_an_error_names_no_copy_and_no_home_directory(changed, monkeypatch, guard):
    use(guard, monkeypatch)

    def fail(command, options, cwd, variant, **_):
        run = Run(name="run", variant=variant, source="sim", steps=0, sites=[], checks=[], partial=True)
        run.failure = f"neither {cwd}/a nor {cwd.parent}/b is in {cwd}"
        return run

    monkeypatch.setenv("HOME", str(changed.root.parent))
    monkeypatch.setattr("syncbench._profile.program._record", fail)
    assert compare().runs[0].failure == f"neither a nor ~/b is in ~/{changed.root.name}"


def test_a_side_that_fails_ends_the_comparison(changed):
    changed.write({"run.py": "import lib.core, sys; sys.exit(lib.core.VERSION == 'new' and 7)"})
    before, after = compare().runs
    assert (before.partial, after.failure, after.checks) == (False, "the program exited with code 7", [])
    [only] = compare(".", "HEAD").runs
    assert only.partial


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind_and_keeps_the_partial_result(changed, tmp_path, number):
    started = tmp_path / "started"
    script = f"""
        import lib.core, os, time
        if lib.core.VERSION == "new":
            open({str(started)!r}, "w").write(str(os.getpid()))
            time.sleep(600)
    """
    changed.write({"run.py": script})
    untouched = changed.snapshot()
    started.touch()
    options = ["--out", tmp_path / "out", "--allow-write", started]
    arguments = ["compare", "HEAD", ".", *options, "--", sys.executable, "run.py"]
    with subprocess.Popen(
        [sys.executable, "-m", "syncbench", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's `&` has it ignored
    ) as process:
        while not started.read_text():
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
    assert process.returncode == 3
    assert not psutil.pid_exists(int(started.read_text()))
    assert changed.snapshot() == untouched
    runs = json.loads((tmp_path / "out/result.json").read_text())["runs"]
    assert [run.get("partial", False) for run in runs] == [False, True]


def test_a_signal_while_setting_up_leaves_nothing_behind(changed, monkeypatch):
    monkeypatch.setattr(Repository, "files_at", lambda *_: signal.raise_signal(signal.SIGTERM))
    [run] = compare().runs
    assert run.failure == "the comparison was interrupted"

import shutil
import threading

import pytest

from syncbench._errors import UsageError
from syncbench._record import store
from syncbench._render import publish, terminal
from tests.render import records
from tests.support import python

REPORTS = {"result.json", "report.md", "report.html", "sites.csv", "timings.csv"}
MINIMAL = """{"format": 1, "runs": [{"name": "m", "variant": "before", "source": "sim", "steps": 10,
    "sites": [{"kind": "read", "op": "item", "file": "a.py", "line": 1, "function": "f", "count": 20}],
    "checks": [{"name": "same", "passed": true}]}]}"""


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_saved_result_renders_to_the_same_bytes_in_another_process_without_torch(tmp_path):
    publish.publish(records.case(), tmp_path / "first")
    (tmp_path / "matplotlibrc").write_text("font.size: 30\nsavefig.dpi: 20\ntext.usetex: True\n")
    script = """
import sys
from pathlib import Path
from syncbench._record.store import load
from syncbench._render.publish import publish
result = load(Path("first/result.json"))
publish(result, None)
assert not {"matplotlib", "jinja2"} & set(sys.modules)
publish(result, Path("second"))
assert not {"torch", "pandas", "matplotlib.pyplot"} & set(sys.modules)
"""
    done = python("-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    first = contents(tmp_path / "first")
    assert first == contents(tmp_path / "second")
    topics = ["syncs", "times", "timeline", "cost-by-site", "sweep", "gradients"]
    assert set(first) == REPORTS | {f"average-{topic}.{form}" for topic in topics for form in ("png", "svg")}


def test_the_plots_of_a_trace_or_a_program_need_no_matplotlib(tmp_path):
    store.save(records.trace(), tmp_path / "saved.json")
    finished = python(
        "-X", "importtime", "-m", "syncbench", "report", "saved.json", "--out", "out", cwd=tmp_path
    )
    assert (tmp_path / "out" / "timeline.png").exists()
    assert "PIL.Image" in finished.stderr
    assert "matplotlib" not in finished.stderr


def test_the_least_result_renders(tmp_path, capsys):
    (tmp_path / "least.json").write_text(MINIMAL)
    publish.publish(store.load(tmp_path / "least.json"), tmp_path / "out")
    assert "a.py:1" in capsys.readouterr().out
    assert set(contents(tmp_path / "out")) == REPORTS | {"syncs-by-site.png", "syncs-by-site.svg"}


def test_our_stale_plots_go_and_everything_else_stays(tmp_path):
    publish.write(records.trace(), tmp_path)
    shutil.copy(tmp_path / "timeline.png", tmp_path / "keep.png")
    shutil.copy(tmp_path / "report.md", tmp_path / "old report.md")
    (tmp_path / "photo.png").write_bytes(b"mine")
    (tmp_path / "folder.svg").mkdir()
    publish.write(records.comparison(), tmp_path)
    theirs = {"keep.png", "old report.md", "photo.png", "folder.svg"}
    assert {path.name for path in tmp_path.iterdir()} == REPORTS | theirs | {
        "pr.md",
        "pr.png",
        "pr.svg",
        "syncs-by-site.png",
        "syncs-by-site.svg",
    }


def test_a_foreign_file_with_one_of_our_names_is_set_aside_with_a_warning(tmp_path, capsys):
    names = [*REPORTS, "syncs-by-site.png"]
    for name in [*names, "report.kept.md"]:
        (tmp_path / name).write_text(f"my {name}")
    publish.write(records.comparison(), tmp_path)
    assert {f"my {name}".encode() for name in [*names, "report.kept.md"]} <= set(contents(tmp_path).values())
    assert (tmp_path / "report.kept-2.md").read_text() == "my report.md"
    assert capsys.readouterr().err.count("was not written by syncbench") == len(names)


@pytest.mark.parametrize(
    ("out", "cause"), [("file", "it is a file"), ("file/out", "cannot write"), (".", "is a folder")]
)
def test_a_bad_folder_is_refused_before_the_work(tmp_path, out, cause):
    (tmp_path / "file").touch()
    (tmp_path / "report.html").mkdir()
    with pytest.raises(UsageError, match=cause):
        publish.prepare(tmp_path / out)


def test_output_that_cannot_be_written_does_not_cost_the_files(tmp_path, monkeypatch):
    def refuse(*_):
        raise UsageError("standard output: cannot write it")

    monkeypatch.setattr(terminal, "show", refuse)
    with pytest.raises(UsageError):
        publish.publish(records.comparison(), tmp_path)
    assert set(contents(tmp_path)) >= REPORTS


def test_two_runs_into_one_folder_leave_one_whole_report(tmp_path):
    results = [records.trace(), records.comparison()]
    writers = [threading.Thread(target=publish.write, args=(result, tmp_path / "both")) for result in results]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    last = store.load(tmp_path / "both" / "result.json").runs[0].name
    publish.write(next(result for result in results if result.runs[0].name == last), tmp_path / "alone")
    assert contents(tmp_path / "both") == contents(tmp_path / "alone")

"""The untracked files that the confirming command needs."""

import sys

from syncbench._compare.bundle import copy_sources
from syncbench._compare.revisions import compare_revisions
from syncbench._compare.workspace import Job
from syncbench._options import RunOptions
from tests.compare.projects import library

FILES = {
    "bench.py": "import lib.core, settings, client, tools.plot\nopen('rows.csv').read()\n",
    "tools/plot.py": "def plot(): ...\n",
    "settings.py": "import os\nROOT = os.getcwd()\n",
    "client.py": "def connect():\n    return dict(password='correct horse battery')\n",
    "unused.py": "print()\n",
    "rows.csv": "1,2\n",
}


def test_only_the_code_that_ran_is_copied_and_nothing_of_the_users_is_replaced(project, tmp_path):
    project.commit(library("old", folder=""))
    project.write(library("new", folder="") | FILES)
    job = Job(command=[sys.executable, "bench.py", "--rows=rows.csv"], options=RunOptions(backend="sim"))
    result = compare_revisions("HEAD", ".", job)
    assert result.untracked == ["bench.py", "client.py", "rows.csv", "settings.py", "tools/plot.py"]

    folder = tmp_path / "out/reproduce"
    folder.mkdir(parents=True)
    (folder / "bench.py").write_text("mine")
    copy_sources(result, folder.parent)
    assert result.bundled == ["bench.py", "tools/plot.py"]
    copies = {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*.*")}
    assert copies == {name: FILES[name] for name in result.bundled} | {"bench.kept.py": "mine"}

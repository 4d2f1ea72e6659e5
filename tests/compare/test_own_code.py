"""Each side runs its own code, however the checkout is installed."""

import shutil
import subprocess
import sys
import zipfile

import pytest

from syncbench._errors import UsageError
from tests.compare.projects import REPORTS_ITS_LIBRARY, Project, assert_saw, compare, environment, library
from tests.sandbox.guarded import use

PYPROJECT = """
    [project]
    name = "lib"
    version = "1"
    [tool.setuptools]
    packages = ["lib"]
    package-dir = {"lib" = "%s"}
"""


@pytest.fixture(params=["layer", "landlock"])
def in_place_or_in_a_copy(request, monkeypatch):
    use(request.param, monkeypatch)


def install_with_setuptools(project, site_packages, mode):
    pytest.importorskip("setuptools", minversion="70.1")
    wheels = site_packages / "wheels"
    settings = {"editable_mode": mode} if mode else {}
    build = f"import setuptools.build_meta as b; b.build_editable({str(wheels)!r}, {settings})"
    subprocess.run([sys.executable, "-c", build], cwd=project.root, check=True, capture_output=True)
    zipfile.ZipFile(next(wheels.glob("*.whl"))).extractall(site_packages)


@pytest.mark.usefixtures("in_place_or_in_a_copy")
@pytest.mark.parametrize(
    "style", ["path file", "link", "copy", "PYTHONPATH", "finder", "strict", "other clone"]
)
def test_every_style_of_install(project, tmp_path, monkeypatch, style):
    # The old side also has a module that the working tree lacks, so that no install knows of it.
    old = {
        **library("old"),
        "src/lib/core.py": "from lib.gone import *",
        "src/lib/gone.py": "VERSION = 'old'",
    }
    project.commit({**old, "pyproject.toml": PYPROJECT % "src/lib"})
    project.write({**library("new"), "run.py": REPORTS_ITS_LIBRARY})
    (project.root / "src/lib/gone.py").unlink()
    python, site_packages = environment(tmp_path / "env")
    source = project.root / "src"
    if style == "path file":
        (site_packages / "lib.pth").write_text(str(source))
    elif style == "link":
        (site_packages / "lib").symlink_to(source / "lib")
    elif style == "copy":
        shutil.copytree(source / "lib", site_packages / "lib")
    elif style == "PYTHONPATH":
        monkeypatch.setenv("PYTHONPATH", str(source))
    elif style == "other clone":
        (site_packages / "lib.pth").write_text(str(shutil.copytree(source, tmp_path / "other")))
    else:
        install_with_setuptools(project, site_packages, "strict" if style == "strict" else None)
    untouched = project.snapshot()

    result = compare("HEAD", ".", python, "run.py")

    assert_saw(result, "old", "new")
    assert project.snapshot() == untouched
    says_so = any("The installed lib belongs to neither side" in note for note in result.runs[0].notes)
    assert says_so == (style in ("copy", "other clone"))


def test_a_package_whose_folder_has_another_name(project, tmp_path):
    files = {"code/__init__.py": "", "code/core.py": "VERSION = 'old'", "pyproject.toml": PYPROJECT % "code"}
    project.commit(files)
    project.write({"code/core.py": "VERSION = 'new'", "run.py": REPORTS_ITS_LIBRARY})
    python, site_packages = environment(tmp_path / "env")
    install_with_setuptools(project, site_packages, None)
    assert_saw(compare("HEAD", ".", python, "run.py"), "old", "new")


@pytest.mark.usefixtures("in_place_or_in_a_copy")
def test_a_namespace_package_and_an_environment_inside_the_checkout(project):
    project.commit({"src/lib/core.py": "from helper import OLD as VERSION", ".gitignore": ".venv"})
    project.write({"src/lib/core.py": "from helper import NEW as VERSION", "run.py": REPORTS_ITS_LIBRARY})
    python, site_packages = environment(project.root / ".venv")
    (site_packages / "lib.pth").write_text(str(project.root / "src"))
    (site_packages / "helper.py").write_text("OLD, NEW = 'old', 'new'")
    assert_saw(compare("HEAD", ".", python, "run.py"), "old", "new")
    assert_saw(compare("HEAD", ".", ".venv/bin/python", "run.py"), "old", "new")


def test_a_package_that_moved_into_src(project, tmp_path):
    project.commit(library("old", folder=""))
    project.git("rm", "-r", "lib")
    project.commit(library("new"))
    project.write({"scripts/run.py": REPORTS_ITS_LIBRARY})
    python, site_packages = environment(tmp_path / "env")
    (site_packages / "lib.pth").write_text(str(project.root / "src"))
    assert_saw(compare("HEAD~1", "HEAD", python, "scripts/run.py"), "old", "new")


def test_an_installed_package_that_only_shares_a_name_is_left_alone(project, tmp_path):
    project.commit({"src/lib/__init__.py": "", "src/lib/ours.py": "1", "src/lib/more.py": "", "name": "old"})
    script = "import json, lib.theirs; json.dump(open('name').read(), open('seen.json', 'w'))"
    project.write({"src/lib/ours.py": "2", "name": "new", "run.py": script})
    python, site_packages = environment(tmp_path / "env")
    (site_packages / "lib").mkdir()
    for name in ("__init__", "theirs", "other"):
        (site_packages / f"lib/{name}.py").touch()
    assert_saw(compare("HEAD", ".", python, "run.py"), "old", "new")


@pytest.mark.usefixtures("in_place_or_in_a_copy")
def test_absolute_paths_in_the_command_and_in_child_processes(project, tmp_path):
    project.commit(library("old"))
    child = f"import sys; sys.path.insert(0, {str(project.root / 'src')!r})\n"
    parent = "import subprocess, sys; subprocess.run([sys.executable, sys.argv[1][8:]], check=True)"
    project.write({**library("new"), "run.py": parent, "child.py": REPORTS_ITS_LIBRARY})
    (project.root / "child.py").write_text(child + (project.root / "child.py").read_text())
    command = [sys.executable, project.root / "run.py", f"--child={project.root}/child.py"]

    result = compare("HEAD", ".", *command, same=[project.root / "seen.json"])

    assert_saw(result, "old", "new")
    assert result.runs[0].command[1:] == ["./run.py", "--child=./child.py"]


def test_the_programs_own_sitecustomize_still_runs(project, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.mark = '!'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    script = "import json, sys; json.dump(%r + sys.mark, open('seen.json', 'w'))"
    project.commit({"run.py": script % "old"})
    project.write({"run.py": script % "new"})
    assert_saw(compare(), "old!", "new!")


@pytest.mark.usefixtures("in_place_or_in_a_copy")
def test_an_untracked_module_of_a_package_belongs_to_the_working_tree(project):
    fallback = "try:\n    from lib.fast import VERSION\nexcept ImportError:\n    VERSION = 'old'"
    project.commit({"lib/__init__.py": "", "lib/core.py": fallback})
    project.write({"lib/fast.py": "VERSION = 'new'", "run.py": REPORTS_ITS_LIBRARY})
    result = compare()
    assert_saw(result, "old", "new")
    assert result.runs[1].revision.endswith(" + uncommitted changes")


def test_a_module_that_became_an_untracked_package_does_not_shadow_the_old_one(project):
    project.commit({"lib/core.py": "VERSION = 'old'"})
    (project.root / "lib/core.py").unlink()
    project.write({"lib/core/__init__.py": "VERSION = 'new'", "run.py": REPORTS_ITS_LIBRARY})
    assert_saw(compare(), "old", "new")


@pytest.mark.usefixtures("in_place_or_in_a_copy")
def test_submodules_are_at_each_sides_commit(project, tmp_path):
    inner = Project(tmp_path / "inner")
    inner.commit({"__init__.py": "", "core.py": "VERSION = 'old'"})
    project.git("submodule", "add", str(inner.root), "lib")
    project.commit({"run.py": REPORTS_ITS_LIBRARY})
    Project(project.root / "lib").commit({"core.py": "VERSION = 'new'"})
    result = compare()
    assert_saw(result, "old", "new")
    assert not any("opened none" in note for note in result.runs[0].notes)


def test_reading_a_changed_file_from_the_checkout_is_refused_in_a_copy(project, monkeypatch):
    use("landlock", monkeypatch)
    project.commit({"model.py": "old = 1"})
    project.write(
        {"model.py": "new = 1", "run.py": f"import runpy; runpy.run_path({str(project.root / 'model.py')!r})"}
    )
    with pytest.raises(UsageError, match=r"model\.py: \w+ opened it in your checkout"):
        compare()


def test_a_copy_that_imports_cannot_be_steered_away_from_is_refused(project, tmp_path):
    project.commit(library("old", folder="deep/down"))
    project.write({**library("new", folder="deep/down"), "run.py": REPORTS_ITS_LIBRARY})
    python, site_packages = environment(tmp_path / "env")
    shutil.copytree(project.root / "deep/down/lib", site_packages / "lib")
    with pytest.raises(UsageError, match=r"deep/down/lib/core\.py: the program ran .* in its place"):
        compare("HEAD", ".", python, "run.py")


def test_a_command_that_never_enters_the_repository_is_refused(project, tmp_path):
    project.commit(library("old"))
    project.write(library("new"))
    (tmp_path / "outside.py").write_text("import json")
    with pytest.raises(UsageError, match="both sides ran the same code"):
        compare("HEAD", ".", sys.executable, tmp_path / "outside.py")


def test_a_change_that_the_program_does_not_reach_is_pointed_out(project):
    project.commit({"run.py": "", "README": "old", "kernel.cu": "old"})
    project.write({"README": "new", "kernel.cu": "new"})
    notes = " ".join(compare(same=()).runs[1].notes)
    assert "differ in 2 files, of which the program opened none" in notes
    assert "Nothing was rebuilt" in notes

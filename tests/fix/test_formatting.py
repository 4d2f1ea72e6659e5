"""Edited lines follow the repository's settings, and no other line changes."""

import libcst as cst
import pytest

from syncbench._fix import helpers
from syncbench._fix.changes import Define, set_keyword
from syncbench._fix.files import Files
from syncbench._fix.syntax import walk
from tests.fix.bench import cuda, fixed

BEFORE = """\
import torch
ugly = {  'a':1 }
def f():
    if ugly  :
        y = move(ugly, 'somewhere')  # why
        return  y
"""
EDITED = "        y = move(ugly, 'somewhere')  # why\n"
WRAPPED = "        y = move(\n            ugly, {}, later=True\n        )  # why\n"


def edited(root, settings, text=BEFORE, helper=None):
    for name, content in {"a.py": text, **settings}.items():
        (root / name).write_bytes(content.encode())
    files = Files(root.resolve(), ["a.py"])
    call = next(node for node in walk(files.open("a.py").module) if isinstance(node, cst.Call))
    added = [Define(call, helper.code.format(name=helper.name, torch="torch"))] if helper else []
    return files.patched([set_keyword(call, "later", "True"), *added])["a.py"], files.original("a.py")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "        y = move(ugly, 'somewhere', later=True)  # why\n"),
        ({"pyproject.toml": "[tool.black]"}, '        y = move(ugly, "somewhere", later=True)  # why\n'),
        ({"pyproject.toml": "[tool.black]\nline-length = 45"}, WRAPPED.format('"somewhere"')),
        ({"ruff.toml": "line-length = 45\nformat.quote-style = 'single'"}, WRAPPED.format("'somewhere'")),
        ({"pyproject.toml": "[tool.ruff]\nline-length = 45\nunknown = 1"}, WRAPPED.format("'somewhere'")),
        ({"setup.cfg": "[flake8]\nmax-line-length = 45"}, WRAPPED.format("'somewhere'")),
    ],
)
def test_only_the_edited_line_is_laid_out(tmp_path, settings, expected):
    patched, source = edited(tmp_path, settings)
    assert patched.content.decode() == BEFORE.replace(EDITED, expected)
    last = patched.content.count(b"\n")
    assert [source.line(patched.origins[line]) for line in (5, last - 1, last)] == [5, 5, 6]


@pytest.mark.parametrize(("indent", "newline"), [("\t", "\n"), ("  ", "\r\n")])
def test_indentation_and_line_ends_are_kept(tmp_path, indent, newline):
    def styled(text):
        return text.replace("    ", indent).replace("\n", newline)

    patched, _ = edited(tmp_path, {"ruff.toml": "line-length = 42"}, styled(BEFORE))
    assert patched.content.decode() == styled(BEFORE.replace(EDITED, WRAPPED.format('"somewhere"')))


@pytest.mark.parametrize(
    "settings", [{"ruff.toml": "line-length = 79"}, {".flake8": "[flake8]\nmax-line-length=79"}]
)
def test_an_added_function_fits_the_width(tmp_path, settings):
    patched, _ = edited(tmp_path, settings, helper=helpers.TO_HOST)
    assert max(map(len, patched.content.splitlines())) <= 79


def test_a_file_that_cannot_be_written_back_is_left_alone(tmp_path):
    (tmp_path / "a.py").write_bytes(b"# coding: cp932\n# \x87\x90\nx = 1\n")
    files = Files(tmp_path.resolve(), ["a.py"])
    assert (files.open("a.py"), files.unreadable) == (None, {"a.py"})


def test_a_sibling_that_the_run_never_reached_is_named():
    code = """
        def f(x, copy):
            if copy:
                return torch.tensor([1, 2], device=x.device)
            return torch.as_tensor([1, 2], device=x.device)
    """
    assert fixed(code, lambda: (cuda(1), True), header="import torch\n").unreached == [5]

import subprocess

import libcst as cst
import pytest
import torch

from syncbench._errors import UsageError
from syncbench._fix.changes import with_keyword, without_keywords
from syncbench._fix.patch import Patch
from syncbench._fix.syntax import code
from tests.fix.bench import assert_left, assert_same, cuda, fixed


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("f()", "f(k=1)"),
        ("f(a)", "f(a, k=1)"),
        ("f(a, k=0, b=2)", "f(a, k=1, b=2)"),
        ("f(\n    a, b\n)", "f(\n    a, b, k=1\n)"),
        ("f(\n    a,\n    b,  # why\n)", "f(\n    a,\n    b,  # why\n    k=1,\n)"),
        ("f(\n    a,\n    b  # why\n)", "f(\n    a,\n    b,  # why\n    k=1\n)"),
        ("f(a,\n  b)", "f(a,\n  b, k=1)"),
    ],
)
def test_a_new_argument_is_laid_out_like_the_others(before, after):
    assert code(with_keyword(cst.parse_expression(before), "k", cst.Integer("1"))) == after


def test_dropping_the_last_argument_leaves_no_comma():
    assert code(without_keywords(cst.parse_expression("f(a, k=1)"), "k")) == "f(a)"


def test_edits_nest():
    source = """
        def f(x):
            total = 0.0
            for _ in range(3):
                total += (x * torch.arange(4).to(x.device))[x > 0].mean().item()  # all at once
            return total
    """
    result = fixed(source, lambda: [cuda(4)], left=1)
    assert result.edits == 3
    assert "# all at once" in result.code
    assert_same(result, torch.arange(4.0))


def test_an_edit_that_would_drop_a_comment_is_not_made():
    source = "def f(x):\n    return x[\n        x > 0  # the hits\n    ].sum()\n"
    assert_left(source, lambda: [cuda(4)], "drop a comment")


def test_the_probes_leave_other_syntax_working():
    source = """
        def f(x, *rest, scale: float = 1.0):
            "A docstring."
            class Local:
                size: int = len(rest)
            match [x.dim()]:
                case [1, *others] if not others:
                    first, *_ = [name := f"{scale=}", *rest]
            try:
                assert name == "scale=1.0", first
                del first
            except (KeyError, math.inf.__class__.__base__) as error:
                raise ValueError from error
            return[(lambda y=x: y[y > Local.size].sum())()]
    """
    fixed(source, lambda: [cuda(4)], header='"""About."""\nfrom __future__ import annotations\nimport math\n')


@pytest.mark.parametrize("name", ["a.py", "src/my model.py", 'é"\t.py'])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\n", b"a\nc\n"),
        (b"\xef\xbb\xbfa\r\nb\r\n", b"\xef\xbb\xbfz\r\nb\r\n"),
        (b"# \xe9\x0c\nb", b"# \xe9\x0c\nc"),
    ],
)
def test_git_applies_the_patch(tmp_path, name, before, after):
    file = tmp_path / name
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(before)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    subprocess.run(
        ["git", "apply"], input=bytes(Patch(tmp_path, {name: (before, after)})), cwd=tmp_path, check=True
    )
    assert file.read_bytes() == after


def test_nothing_is_applied_if_a_file_was_saved_meanwhile(tmp_path):
    (tmp_path / "a.py").write_text("old")
    (tmp_path / "b.py").write_text("the user's")
    with pytest.raises(UsageError, match=r"b\.py: it changed"):
        Patch(tmp_path, dict.fromkeys(["a.py", "b.py"], (b"old", b"new"))).apply()
    assert [(tmp_path / name).read_text() for name in ("a.py", "b.py")] == ["old", "the user's"]

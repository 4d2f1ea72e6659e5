"""Rewrites a function in this process: the steps of `syncbench fix`, without the copies and the proof."""

import tempfile
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from hypothesis import settings
from hypothesis import strategies as st

import syncbench
from syncbench._capture import backends, probe
from syncbench._fix.facts import Facts
from syncbench._fix.files import Files
from syncbench._fix.proposals import marked_up, propose
from syncbench._record.result import Site

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
HEADER = "import math\n\nimport numpy as np\nimport torch\nimport torch.nn.functional as F\n\n\n"
seeded = settings(derandomize=True, max_examples=25, deadline=None, database=None)


@dataclass
class Rewritten:
    before: Callable
    after: Callable
    code: str
    syncs: tuple[int, int]
    reasons: list[str]
    edits: int
    conditions: list[str]
    unreached: list[int]


def rewritten(code, example, header=HEADER, unsafe=False):
    """`code` defines `f`. `example` makes its arguments, on the simulated device."""
    with tempfile.TemporaryDirectory() as folder, backends.running("sim"):
        root = Path(folder).resolve()
        (root / ".git").mkdir()
        original = (header + textwrap.dedent(code).lstrip("\n")).encode()

        def run(name, content):
            (root / name).write_bytes(content)
            namespace = {"__file__": str(root / name), "__name__": "module"}
            exec(compile(content, root / name, "exec"), namespace)
            torch.manual_seed(0)
            given = example()
            with syncbench.watch() as recording:
                namespace["f"](*given)
            return namespace["f"], recording.syncs

        before, syncs = run("before.py", original)
        files, facts = Files(root, ["before.py"]), Facts(root / "log")
        targets = files.targets(map(_site, dict.fromkeys(syncs)))
        with probe.probe(str(root / "log"), root).patches:
            run("before.py", marked_up(targets, facts)["before.py"])
        (root / "before.py").write_bytes(original)
        facts.read_log()
        proposed = propose(targets, facts, files, unsafe=unsafe)
        assert not any("a bug of" in each for each in proposed.reasons.values()), proposed.reasons
        changes = [change for each in proposed.proposals for change in each.edit.changes]
        content = files.patched(changes)["before.py"].content if changes else original
        after, left = run("after.py", content)
    return Rewritten(
        before,
        after,
        content.decode(),
        (len(syncs), len(left)),
        list(proposed.reasons.values()),
        len(proposed.proposals),
        [each.edit.condition for each in proposed.proposals if each.edit.condition],
        [line for each in proposed.proposals for line in each.unreached],
    )


def _site(sync):
    where = sync.site
    fields = {"file": where.file, "line": where.line, "function": where.function, "caller": sync.caller}
    return Site(kind=sync.kind, op=sync.op, count=1, repository_path=where.repository_path, **fields)


def fixed(code, example, left=0, **options):
    result = rewritten(code, example, **options)
    assert result.syncs[0] > result.syncs[1] == left, (result.syncs, result.reasons, result.code)
    return result


def fixed_if(condition, code, example, left=0):
    """An unsafe edit is only named, with its condition, until it is asked for."""
    by_default = rewritten(code, example)
    assert by_default.syncs[1] > left, by_default.code
    assert any(condition in each for each in by_default.reasons), by_default.reasons
    result = fixed(code, example, left, unsafe=True)
    assert any(condition in each for each in result.conditions), result.conditions
    return result


def assert_left(code, example, reason=None, **options):
    result = rewritten(code, example, **options)
    assert result.syncs[0], "the example does not sync"
    assert not result.edits, result.code
    assert reason is None or any(reason in each for each in result.reasons), result.reasons


def assert_same(result, *arguments, exact=True):
    """That both forms give the same value and the same gradients, or raise the same kind of error."""
    before, after = (_outcome(function, arguments) for function in (result.before, result.after))
    assert type(before[0]) is type(after[0]), (before, after)
    if not isinstance(before[0], Exception):
        tolerance = {"rtol": 0, "atol": 0} if exact else {}
        torch.testing.assert_close(after, before, equal_nan=True, **tolerance)


def assert_same_on_sim(result, *arguments, exact=True):
    """The same, with the tensors among the arguments on the simulated device, where the helpers do more."""
    with backends.running("sim"):
        moved = [
            a.detach().cuda().requires_grad_(a.requires_grad) if torch.is_tensor(a) else a for a in arguments
        ]
        assert_same(result, *moved, exact=exact)


def _outcome(function, arguments):
    copies = [
        a.detach().clone().requires_grad_(a.requires_grad) if torch.is_tensor(a) else a for a in arguments
    ]
    torch.manual_seed(0)
    try:
        value = function(*copies)
    except (ArithmeticError, IndexError, RuntimeError, ValueError) as error:
        return error, None
    leaves = [each for each in copies if torch.is_tensor(each) and each.requires_grad]
    has_graph = torch.is_tensor(value) and value.requires_grad and leaves
    return value, torch.autograd.grad(value.sum(), leaves, allow_unused=True) if has_graph else None


awkward = st.sampled_from([0.0, -1.0, 0.5, 2.0, 3.0, float("nan"), float("inf"), -float("inf")])


@st.composite
def tensors(draw, shape, dtypes=FLOATS, elements=awkward):
    count = torch.Size(shape).numel()
    values = draw(st.lists(elements, min_size=count, max_size=count))
    return torch.tensor(values, dtype=draw(st.sampled_from(dtypes))).reshape(shape)


def masks(shape):
    return tensors(shape, [torch.bool], st.booleans()) | st.just(torch.zeros(shape, dtype=torch.bool))


def cuda(*shape, **options):
    return torch.randn(shape, device="cuda", **options)

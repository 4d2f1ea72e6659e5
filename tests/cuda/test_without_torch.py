"""The parts that rest on the interpreter's internals, and so may break with a new Python."""

import sys
import warnings

import pytest

from syncbench._cuda import bytecode
from syncbench._cuda.warning_tap import WarningTap


class Anything:
    """Notes the caller's frame whenever it is called, subscripted or tested."""

    def __init__(self):
        self.actions, self.positions = [], []

    def _note(self):
        frame = sys._getframe(2)
        self.actions.append(bytecode.action_at(frame.f_code, frame.f_lasti))
        self.positions.append(bytecode.position_of(frame, ()))

    def __getattr__(self, name):
        return self

    def __call__(self, *args, **kwargs):
        self._note()
        return self

    def __getitem__(self, index):
        self._note()


@pytest.mark.parametrize(
    ("statement", "instruction", "callee"),
    [
        ("x.linalg.inv(1, out=len(''))", "CALL", ("x", "linalg", "inv")),
        ("x.cat(*[], **{})", "CALL", ("x", "cat")),
        ("(x\n.first()\n.second())", "CALL", ("second",)),
        ("x[len('')]", "BINARY_SUBSCR", ()),
    ],
)
def test_actions(statement, instruction, callee):
    x = Anything()
    exec(statement, {"x": x})
    assert (x.actions[-1].instruction, x.actions[-1].callee) == (instruction, callee)


@pytest.mark.parametrize(
    ("between", "at_once"), [("y = 1", True), ("len('')", False), ("y = [] + []", False)]
)
def test_what_lies_between_two_calls(between, at_once):
    x = Anything()
    exec(f"for _ in 'ab': x.copy()\n{between}\nx.stream().wait()", {"x": x})
    assert bytecode.follows_at_once(x.positions[1], x.positions[-1]) == at_once


def test_the_tap_hears_each_warning_and_leaves_the_filters_alone():
    heard = []
    with warnings.catch_warnings(), WarningTap("tapped", heard.append).installed():
        warnings.resetwarnings()
        warnings.simplefilter("error")
        for _ in range(100):  # enough for the interpreter to specialise these instructions
            warnings.warn("tapped", stacklevel=1)
            assert warnings.filters == [("error", None, Warning, None, 0)]
    assert heard == [sys._getframe()] * 100

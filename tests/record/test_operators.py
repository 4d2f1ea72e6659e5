from collections import defaultdict

import pytest

from syncbench._record.operators import cause_of, kind_of, plain_name
from syncbench._sim.rules import RULES
from syncbench._sim.rules.forms import Waits


@pytest.mark.parametrize(
    "op", ["aten::linalg_inv", "linalg_inv", "inv", "aten.linalg_inv.default", "_linalg_inv.out"]
)
def test_every_source_spells_an_operator_its_own_way(op):
    assert (plain_name(op), kind_of([op])) == ("inv", "error_check")


def test_the_simulators_rules_give_each_operator_the_tables_kind():
    simulated = defaultdict(set)
    for rule in RULES:
        for target in rule.targets.split() if isinstance(rule, Waits) else ():
            simulated[plain_name(target)].add(rule.kind)
    named = {op: kind for op in simulated if (kind := kind_of([op])) != "unknown"}
    assert len(named) > 25
    assert {op: kind for op, kind in named.items() if kind not in simulated[op]} == {}


@pytest.mark.parametrize(
    ("op", "kind", "cause"),
    [
        ("aten::index", "shape", "mask"),
        ("__getitem__", "shape", "mask"),
        ("aten::_index_put_impl_", "upload", "index_upload"),
        ("bincount", "error_check", "bincount"),
        ("__getitem__", "unknown", None),
        (None, "shape", None),
    ],
)
def test_causes(op, kind, cause):
    assert cause_of(op, kind) == cause

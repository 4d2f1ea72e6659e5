"""Finding the rules for a target, and applying them to a call."""

import functools
import pkgutil
from collections import defaultdict
from collections.abc import Sequence

from syncbench._hooks.faults import guarded
from syncbench._sim.device.gpu import gpu
from syncbench._sim.private import dispatcher
from syncbench._sim.private.internals import RELEASE
from syncbench._sim.rules import RULES
from syncbench._sim.rules.forms import Call, Cautions, Hides, LooksUp, ReadsOnHost, Refuses, Rule, Waits


@functools.cache
def _by_target() -> dict[str, list[Rule]]:
    rules = defaultdict(list)
    for rule in RULES:
        for target in rule.targets.split() if RELEASE in rule.releases else ():
            rules[target].append(rule)
    return dict(rules)


@functools.cache
def for_operators() -> dict[str, list[Rule]]:
    """By ATen overload. An operator that this release lacks is left out."""
    rules: dict[str, list[Rule]] = defaultdict(list)
    for target, entries in _by_target().items():
        for overload in dispatcher.overloads_of(target):
            rules[overload] += entries
    return dict(rules)


def for_foreign_operator(qualified_name: str) -> list[Rule]:
    return _by_target().get(qualified_name, [])


@functools.cache
def for_functions() -> dict[object, list[Rule]]:
    rules: dict[object, list[Rule]] = defaultdict(list)
    for target, entries in _by_target().items():
        if target.startswith("torch."):
            rules[pkgutil.resolve_name(target)] += entries
    return dict(rules)


@functools.cache
def for_nodes() -> dict[str, list[Rule]]:
    return {target: entries for target, entries in _by_target().items() if target[0].isupper()}


def apply(rules: Sequence[Rule], op: str, call: Call) -> bool:
    """Raise or wait as the rules say, and tell whether they hide the waits inside the call.

    The caller has switched the interception off, since the rules compute with tensors.
    """
    for rule in rules:
        if isinstance(rule, Refuses) and _times(rule, call):
            raise rule.error(rule.message)
        if isinstance(rule, Cautions):
            gpu.caution(rule.text)
        if isinstance(rule, LooksUp) and rule.when(call):
            rule.cache(call).look_up(rule.key(call))
        if isinstance(rule, ReadsOnHost):
            gpu.host_reads(call[name] for name in rule.parameters.split())
    for rule in rules:
        if isinstance(rule, Waits):
            for _ in range(_times(rule, call) or 0):
                gpu.wait(rule.kind, op, operands=call.args)
    return hides(rules, call)


def hides(rules: Sequence[Rule], call: Call) -> bool:
    return any(isinstance(rule, Hides) and _times(rule, call) for rule in rules)


@guarded
def _times(rule: Waits | Refuses | Hides, call: Call) -> int:
    """How often a rule applies to a call."""
    if not rule.when(call):
        return 0
    return (rule.times(call) if callable(rule.times) else rule.times) if isinstance(rule, Waits) else 1

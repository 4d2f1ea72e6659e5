"""Options of libraries that turn a sync off. Each gives something up, so all are unsafe."""

import re
from typing import NamedTuple

import libcst as cst

from syncbench._advice.switches import switches_for
from syncbench._fix.changes import set_keyword
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.syntax import Node, code, keywords, own_nodes, walk
from syncbench._record.result import Site


class _Option(NamedTuple):
    callee: str
    """A pattern for the full name of what takes it, or for its code where it is not imported."""
    keyword: str
    value: str
    mention: str = ""
    """A pattern for the text of a file that may hold the call, since to parse a whole library takes minutes.
    Without one, the call is in the statement that syncs."""
    only_if_given: bool = False


_USED = r"(\(| as )"
_ARGUMENTS = r"transformers\.(\w+\.)*\w*TrainingArguments"
_CLASSIFICATION = (
    r"torchmetrics\.((functional\.)?classification\.[\w.]+|(functional\.)?(?i:accuracy|auroc|average_?precision"
    r"|confusion_?matrix|f1_?score|jaccard_?index|precision|recall|specificity))"
)
_OPTIONS = {
    "distribution_checks": _Option(
        r"torch\.distributions\.(\w+\.)?[A-Z]\w+(?<!Transform)", "validate_args", "False"
    ),
    "nonfinite_norm": _Option(r"torch\.nn\.utils\..*", "error_if_nonfinite", "False", only_if_given=True),
    "accelerate_uploads": _Option(
        r"accelerate\.(\w+\.)*DataLoaderConfiguration",
        "non_blocking",
        "True",
        f"DataLoaderConfiguration{_USED}",
    ),
    "trainer_uploads": _Option(
        _ARGUMENTS, "accelerator_config", '{"non_blocking": True}', f"TrainingArguments{_USED}"
    ),
    "nan_filter": _Option(_ARGUMENTS, "logging_nan_inf_filter", "False", f"TrainingArguments{_USED}"),
    "progress_bar": _Option(r"self\.log(_dict)?", "prog_bar", "False", "prog_bar", only_if_given=True),
    "nan_strategy": _Option(
        r"torchmetrics\.(aggregation\.)?(Cat|Max|Mean|Min|Sum)Metric",
        "nan_strategy",
        '"disable"',
        "torchmetrics",
    ),
    "metric_checks": _Option(_CLASSIFICATION, "validate_args", "False", "torchmetrics"),
}


def has_switch(site: Site) -> bool:
    return any(offer.name in _OPTIONS for offer in switches_for(site))


def switched(node: Node, context: Context) -> Edit | None:
    """Set the options that the advice names for the statement's sites, wherever the program can give them."""
    if node is not context.statement:
        return None
    offers = {o.name: o for site in context.sites for o in switches_for(site) if o.name in _OPTIONS}
    found = {name: calls for name in offers if (calls := _takers(_OPTIONS[name], context))}
    if not found:
        return None
    options = [_OPTIONS[name] for name in found]
    changes = [
        set_keyword(c, o.keyword, o.value)
        for o, calls in zip(options, found.values(), strict=True)
        for c in calls
    ]
    prices = " ".join(dict.fromkeys(offers[name].price for name in found))
    return Edit(
        "passes " + " and ".join(dict.fromkeys(f"`{each.keyword}={each.value}`" for each in options)),
        changes,
        f"you accept this: {prices[0].lower()}{prices[1:].removesuffix('.')}",
    )


def _takers(option: _Option, context: Context) -> list[cst.Call]:
    if not option.mention:
        places = [(context.source, own_nodes(context.statement))]
    else:
        places = [(source, walk(source.module)) for source in context.search(option.mention)]
    return [
        node
        for source, nodes in places
        for node in nodes
        if isinstance(node, cst.Call)
        and re.fullmatch(option.callee, source.called(node) or code(node.func))
        and (given := keywords(node)) is not None
        and (option.keyword in given) == option.only_if_given
    ]

"""GradScaler with an optimizer that cannot take the overflow flag on the device."""

import libcst as cst

from syncbench._fix.changes import Replace, with_keyword, without_keywords
from syncbench._fix.rewrite import Context, Declined, Edit
from syncbench._fix.syntax import Node, arguments, literal, method_call, number
from syncbench._record.result import Site

_FUSABLE = {
    f"torch.optim.{module}{name}" for name in ("Adam", "AdamW", "SGD") for module in ("", f"{name.lower()}.")
}
_HARMLESS = ("param_groups", "step", "zero_grad")
_CONDITION = (
    "it never loads a state that was saved without `fused`, which would make the next step fail, and no code "
    "takes a call of `step` for an update, since that is now also called when the gradients overflow"
)


def is_overflow_check(site: Site) -> bool:
    return site.file == "torch/amp/grad_scaler.py" and site.function == "_maybe_opt_step"


def fused(node: Node, context: Context) -> Edit | None:
    """The optimizer of `scaler.step(optimizer)` is built with `fused=True`."""
    step = method_call(node, ["step"])
    if not step:
        return None
    optimizer = (arguments(step.call, "optimizer") or {}).get("optimizer")
    if optimizer is None and context.facts[step.receiver].are("optimizer"):
        raise Declined(
            "a library calls the scaler, and with `fused=True` it may no longer notice a skipped step, "
            "as accelerate's `optimizer_step_was_skipped` does not"
        )
    if optimizer is None or not context.facts[optimizer].are("optimizer"):
        return None
    if not isinstance(context.source.parent(node), cst.Expr):
        raise Declined(
            "the result of `step` is used, and a fused optimizer is called even for a skipped step"
        )
    calls = [_fusable(made_at, context) for made_at in context.facts[optimizer].each("made_at")]
    condition = "" if _is_only_stepped(optimizer, calls, context) else _CONDITION
    return Edit(
        "builds the optimizer with `fused=True`", list(map(_fuse, calls)), condition, subject=calls[0]
    )


def _is_only_stepped(optimizer: cst.BaseExpression, calls: list[cst.Call], context: Context) -> bool:
    """Whether every use of the optimizer is in sight, and none loads a state or counts its calls."""
    source = context.source
    if not (isinstance(optimizer, cst.Name) and context.is_private(optimizer)):
        return False
    mentions = source.mentions(optimizer)
    bindings = [each for each in mentions if not source.is_read(each)]
    if source.values(optimizer) != calls or len(getattr(source.parent(calls[0]), "targets", ())) != len(
        bindings
    ):
        return False
    for use in (source.parent(each) for each in mentions if source.is_read(each)):
        call = source.parent(use)
        is_handed_over = isinstance(use, cst.Arg) and (
            method_call(call, ("step", "unscale_"))
            or source.called(call).startswith("torch.optim.lr_scheduler.")
        )
        if not (is_handed_over or (isinstance(use, cst.Attribute) and use.attr.value in _HARMLESS)):
            return False
    return True


def _fusable(made_at: tuple[str, int] | None, context: Context) -> cst.Call:
    made = context.maker(made_at, _FUSABLE)
    if not made:
        raise Declined("this repository does not build the optimizer by calling torch's Adam, AdamW or SGD")
    call, name = made
    is_sgd = name.endswith("SGD")
    given = arguments(call, "params", "lr", *(("momentum",) if is_sgd else ("betas", "eps", "weight_decay")))
    if given is None or given.keys() & {"fused", "differentiable"}:
        raise Declined("the optimizer's arguments may already say whether it is fused")
    if "foreach" in given and literal(given["foreach"]) is None:
        raise Declined("`foreach` is chosen at run time, and it excludes `fused`")
    if is_sgd and _may_have_momentum(given, context):
        raise Declined("fused SGD leaves its momentum uninitialized when the scaler skips the first step")
    return call


def _may_have_momentum(given: dict[str, cst.BaseExpression], context: Context) -> bool:
    """Groups of parameters can each have their own."""
    has_groups = not method_call(given["params"], ["parameters"])
    if has_groups and context.facts[given["params"]].only("dtype") in ("Parameter", "Tensor"):
        has_groups = False
    return has_groups or ("momentum" in given and number(given["momentum"]) != 0)


def _fuse(call: cst.Call) -> Replace:
    return Replace(
        call, lambda now: with_keyword(without_keywords(now(call), "foreach"), "fused", cst.Name("True"))
    )

"""Operators that wait in order to raise. Their other forms change how an error surfaces."""

from syncbench._fix.rewrite import Context, Declined
from syncbench._fix.syntax import Node, method_call

_WITH_STATUS = {
    "cholesky": "cholesky_ex",
    "inv": "inv_ex",
    "inverse": "inv_ex",
    "ldl_factor": "ldl_factor_ex",
    "lu_factor": "lu_factor_ex",
    "solve": "solve_ex",
}


def suggest(node: Node, context: Context) -> None:
    method = method_call(node, _WITH_STATUS)
    name = method.name if method else context.source.called(node).rpartition(".")[2]
    if name in _WITH_STATUS:
        raise Declined(
            f"suggested, not applied: `torch.linalg.{_WITH_STATUS[name]}` does not wait, but for "
            "a matrix that it cannot handle it returns a status where this raises"
        )

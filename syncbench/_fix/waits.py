"""Code that relies on a wait without saying so: timers, other streams, and copies that do not block."""

import libcst as cst

from syncbench._fix.changes import Insert
from syncbench._fix.rewrite import Context, Edit
from syncbench._fix.source import LOOPS
from syncbench._fix.syntax import keywords, literal, method_call, walk

_CLOCKS = (
    "time.time",
    "time.perf_counter",
    "time.monotonic",
    "timeit.default_timer",
    "datetime.datetime.now",
)
_STREAMS = ("torch.cuda.stream", "torch.cuda.set_stream", "torch.cuda.Stream", "torch.Stream")


def reliance(edit: Edit, context: Context, *, is_read: bool) -> str:
    """The condition under which nothing nearby needs the wait that the edit removes, or "" if nothing could.

    Clocks count for reads alone: an upload starts a step, and nobody times a step by it.
    """
    source, statement = context.source, context.statement
    function = source.function_of(statement)
    around = [node for node in source.ancestors(statement) if source.function_of(node) is function]
    loops = [node for node in around if isinstance(node, LOOPS)]
    put_off_to = [change.node for change in edit.changes if isinstance(change, Insert) and not change.before]
    region = next(iter(put_off_to or loops[-1:]), function or source.module)
    calls = [node for node in walk(function or source.module) if isinstance(node, cst.Call)]
    if edit.keeps_a_wait:
        return ""
    if any(source.called(call) in _STREAMS for call in calls):
        return "no other stream uses the result before it has arrived"
    for call in sorted(calls, key=source.start):
        line = source.line(call)
        if _may_download_without_waiting(call, context):
            return f"nothing reads the copy of line {line} on the strength of this wait"
        if source.start(call) < source.start(statement):
            continue
        if method_call(call, ["synchronize"]) and source.parent(source.statement_of(call)) in around:
            break
        if method_call(call, ["elapsed_time"]):
            return f"the events that line {line} times are over without this wait"
        if is_read and source.called(call).startswith(_CLOCKS) and region in source.ancestors(call):
            return f"the clock on line {line} need not include the GPU's work"
    return ""


def _may_download_without_waiting(call: cst.Call, context: Context) -> bool:
    flag = (keywords(call) or {}).get("non_blocking")
    if flag is None or literal(flag) is False:
        return False
    names_the_host = any(literal(argument.value) == "cpu" for argument in call.args)
    return names_the_host or context.facts[call].are("tensor", on_device=False)

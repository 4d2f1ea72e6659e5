"""What the cuda backend counts, and that it leaves the program alone."""

import ctypes
import sys
import threading
import warnings
import weakref

import pytest
import torch

import syncbench
from syncbench._capture import backends
from syncbench._cuda.backend import CudaBackend
from syncbench._cuda.debug_mode import WARNING
from syncbench._options import RunOptions
from syncbench._session.session import Session
from tests.cuda.devices import only_on_stub, traced_waits, true_waits
from tests.support import python

pytestmark = pytest.mark.gpu


def next_line():
    return sys._getframe(1).f_lineno + 1


def names():
    matrix = torch.eye(2, 3, device="cuda")
    module = torch.nn.Module()
    module.register_buffer("rows", torch.tensor([0, 1]))
    return {
        "torch": torch,
        "x": torch.ones(4, device="cuda"),
        "matrix": matrix,
        "host": torch.ones(4),
        "pinned": torch.ones(2, 3).pin_memory(),
        "mask": torch.ones(4, device="cuda", dtype=torch.bool),
        "module": module,
        "stream": torch.cuda.current_stream(),
        "synchronize": torch.cuda.synchronize,
    }


DOWNLOAD, FENCE = ("download", "copy_"), ("explicit", "Stream.synchronize")
STATEMENTS = {
    "x.sum().item()": [("read", "item")],
    "float(x[0])": [("read", "item")],
    "if x[0] > 0: pass": [("read", "item")],
    "x.tolist()": [("download", "tolist")],
    "(x +\n x).nonzero(\n)": [("shape", "nonzero")],
    "x[x > 0]": [("shape", "__getitem__")],
    "x[~mask & mask]": [("shape", "__getitem__")],
    "matrix[:, matrix[0].isnan()]": [("shape", "__getitem__")],
    "(lambda chosen: x[chosen])(mask)": [("shape", "__getitem__")],
    "x[mask] = matrix[0, :1]": [("shape", "__setitem__")],
    "matrix[-1, :][mask[:3]]": [("unknown", "__getitem__")],
    "x[mask] += 1": [("shape", "__getitem__"), ("shape", "__setitem__")],
    "x[[0, 1]]": [("upload", "__getitem__")],
    "matrix[module.rows, 1:]": [("upload", "__getitem__")],
    "n = x.long().sum(); x[:n]": [("read", "__getitem__")],
    # Without the sum, Python 3.12 would copy the subscript into each branch.
    "x[mask if x.dim() else host.long()] + 1 + 2": [("unknown", "__getitem__")],
    "x[:2] = host[:2]": [("upload", "__setitem__")],
    "host[0] = x[0]": [("download", "__setitem__")],
    "x[0] = 1": [("upload", "__setitem__")] * (torch.__version__ < "2.15"),
    "torch.tensor([1], device='cuda')": [("unknown", "tensor")],
    "import math; math.isnan(x[0])": [("unknown", None)],
    "torch.linalg.inv(matrix[:, :2])": [("error_check", "inv")],
    "host.cuda()": [("upload", "cuda")],
    "host.to('cuda')": [("upload", "to")],
    "x.to('cpu')": [("download", "to")],
    "x.copy_(host)": [("upload", "copy_")],
    "host.copy_(x)": [DOWNLOAD],
    "torch.ops.aten.nonzero(x)": [("shape", "nonzero")],
    "torch.ops.aten.nonzero.default(x)": [("shape", "nonzero")],
    "torch.ops.aten.index(x, [mask])": [("shape", "index")],
    "torch._foreach_copy_([x], [host])": [("upload", "_foreach_copy_")],
    "synchronize()": [("explicit", "torch.cuda.synchronize")],
    "torch.accelerator.synchronize()": [("explicit", "torch.cuda.synchronize")],
    "stream.synchronize()": [FENCE],
    "torch.accelerator.current_stream().synchronize()": [FENCE],
    "stream.record_event().synchronize()": [("explicit", "Event.synchronize")],
    "torch.Stream('cuda').record_event().synchronize()": [("explicit", "Event.synchronize")],
    "torch.cuda.Event().synchronize()": [],
    "torch.Event('cuda').synchronize()": [],
    "host.copy_(x, non_blocking=True)": [DOWNLOAD],
    "host.copy_(x, True)": [DOWNLOAD],
    "host[:0].copy_(x[:0], True)": [],
    "x.copy_(host, True)": [],
    "pinned.copy_(matrix, True)": [],
    "pinned.copy_(matrix.half(), True)": [],
    "pinned.t().copy_(matrix.t(), True)": [],
    "pinned.t().copy_(matrix.t().contiguous(), True)": [DOWNLOAD],
    "pinned[:, ::2].copy_(matrix[:, ::2], True)": [DOWNLOAD],
    "pinned.t()[:, None].copy_(matrix.t().as_strided((3, 1, 2), (1, 7, 3)), True)": [],
    "pinned.t().copy_(matrix.t()[:, :1], True)": [DOWNLOAD],
    "matrix.t().to('cpu', non_blocking=True)": [],
    "matrix.t().to('cpu', torch.half, True)": [("download", "to")],
    "torch._foreach_copy_([host, pinned, host], [x, matrix, x], True)": [("download", "_foreach_copy_")] * 2,
    "host.untyped_storage().copy_(x.untyped_storage(), non_blocking=True)": [DOWNLOAD],
    "x.untyped_storage().cpu()": [DOWNLOAD],
    "host.copy_(x, True); stream.synchronize()": [DOWNLOAD],
    "host.copy_(x, True); stream.synchronize(); stream.synchronize()": [DOWNLOAD, FENCE],
    "host.copy_(x, True); x * 2; stream.synchronize()": [DOWNLOAD, FENCE],
    "host.copy_(x, True); synchronize()": [DOWNLOAD, ("explicit", "torch.cuda.synchronize")],
    "for _ in 'ab': host.copy_(x, True)\ntorch.cuda.current_stream().synchronize()": [DOWNLOAD] * 2,
    "with torch.cuda.stream(stream): host.copy_(x, True)\nstream.synchronize()": [DOWNLOAD],
    "def f(): host.copy_(x, True)\nf(); stream.synchronize()": [DOWNLOAD],
    "def f(): host.copy_(x, True); x.neg()\nf(); stream.synchronize()": [DOWNLOAD, FENCE],
    "with torch.device('cuda'): host.copy_(x, True)": [DOWNLOAD],
}


@pytest.mark.parametrize(("statement", "expected"), STATEMENTS.items())
def test_each_wait_counts_once(statement, expected, tmp_path):
    scope, file = names(), tmp_path / "statement.py"
    file.write_text(statement)  # the kind of a subscript is read from its source
    statement = compile(statement, file, "exec")
    exec(statement, scope)  # a first call may load a library, which waits
    with true_waits() as witness:
        exec(statement, scope)
    with syncbench.backend("cuda"), syncbench.watch() as recording:
        exec(statement, scope)
    assert [(sync.kind, sync.op) for sync in recording.syncs] == expected
    assert witness["syncs"] == len(expected)


@only_on_stub
def test_a_trace_shows_as_many_waits():
    """On a GPU the trace is the only witness, so here it is held to the stub's counters."""
    differing = []
    for statement, expected in STATEMENTS.items():
        scope = names()
        with traced_waits() as witness:
            exec(statement, scope)
        differing += [statement] * (witness["syncs"] != len(expected))
    assert differing == []


@pytest.mark.parametrize(
    "meddling",
    [
        "warnings.simplefilter('ignore')",
        "warnings.simplefilter('error')",
        "warnings.simplefilter('once')",
        "warnings.resetwarnings()",
        "warnings.filters = [('ignore', None, Warning, None, 0)]",
        "warnings.filters.insert(0, ('error', None, Warning, None, 0))",
        "warnings.showwarning = None",
        "torch.cuda.set_sync_debug_mode('default')",
    ],
)
def test_counts_hold_whatever_the_program_does_to_warnings(x, meddling):
    with syncbench.watch() as recording, warnings.catch_warnings(record=True) as caught:
        exec(meddling)
        for _ in range(3):
            x.tolist()
    assert len(recording.syncs) == 3
    assert not caught


def test_other_warnings_and_the_programs_filters_are_left_alone():
    before = list(warnings.filters)
    with syncbench.backend("cuda"):
        assert warnings.filters == before
        with pytest.warns(UserWarning, match="unrelated"):
            warnings.warn("unrelated", stacklevel=1)
        warnings.simplefilter("error", ImportWarning)
    assert warnings.filters[0] == ("error", None, ImportWarning, None, 0)


def test_the_programs_own_debug_mode_still_works(x):
    assert torch.cuda.get_sync_debug_mode() == 0
    with syncbench.watch() as recording, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        torch.cuda.set_sync_debug_mode("warn")
        for _ in range(3):
            line = next_line()
            x.to("cpu")
        torch.cuda.set_sync_debug_mode("error")
        with pytest.raises(RuntimeError, match=WARNING):
            x.tolist()
        torch.cuda.set_sync_debug_mode("default")
    assert [(warning.filename, warning.lineno) for warning in caught] == [(__file__, line)]
    assert len(recording.syncs) == 4


def test_leaving_restores_everything():
    owners = (torch, torch._C, torch.Tensor, torch.Event, torch.cuda.Event, torch.autograd, warnings)
    before = [dict(vars(owner)) for owner in owners]
    torch.cuda.set_sync_debug_mode("error")
    with pytest.raises(KeyError), syncbench.backend("cuda"):
        raise KeyError
    assert torch.cuda.get_sync_debug_mode() == 2
    torch.cuda.set_sync_debug_mode("default")
    assert [dict(vars(owner)) for owner in owners] == before
    assert type(warnings) is type(sys)


def test_all_threads_count_and_no_sync_binds_only_its_own(x):
    threads = [threading.Thread(target=lambda: [x.tolist() for _ in range(50)]) for _ in range(4)]
    with syncbench.watch() as recording, syncbench.no_sync():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(recording.syncs) == 200


@pytest.mark.parametrize("statement", ["x.tolist()", "synchronize()", "torch.ops.aten.nonzero(x)"])
def test_no_sync_raises_at_the_line(x, statement):
    scope = names()
    with syncbench.no_sync(), pytest.raises(RuntimeError, match=r"no_sync\(\) at <program>:2"):
        exec(compile(f"x + 1\n{statement}\nfinished = True", "<program>", "exec"), scope)
    assert "finished" not in scope


def test_errors_pass_through_torch_ops(x):
    with pytest.raises(IndexError, match="out of range"):
        torch.ops.aten.select(x, 0, 9)


def test_a_backward_sync_points_to_the_backward_call(x):
    volume = x.requires_grad_().prod()
    with syncbench.watch() as recording:
        line = next_line()
        volume.backward()
    assert [(sync.line, sync.in_backward, sync.op) for sync in recording.syncs] == [(line, True, None)]


def test_a_hook_on_the_autograd_thread_has_the_programs_stack_and_rules(x):
    line = next_line()
    x.requires_grad_().register_hook(lambda grad: grad * grad.sum().item())
    with syncbench.watch() as recording, syncbench.allow("logged"):
        x.sum().backward()
    (sync,) = recording.syncs
    assert (sync.line, sync.stack[1].line, sync.allowed, sync.in_backward) == (line, line + 2, "logged", True)
    with syncbench.no_sync(), pytest.raises(RuntimeError, match="no_sync"):
        x.sum().backward()


def test_subclasses_see_torchs_own_methods():
    seen, expected = [], [torch.Tensor.to, torch.Tensor.copy_]

    class Spy(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    spy = torch.ones(2).as_subclass(Spy)
    with syncbench.backend("cuda"):
        spy.to("cuda").copy_(spy)
    assert seen == expected


def test_compiled_code_stays_one_graph_and_tracing_it_counts_nothing(x):
    def fetch(host, x):
        return host.copy_(torch.ops.aten.neg(x).to(torch.half), non_blocking=True)

    with syncbench.watch() as recording:
        torch.compile(fetch, backend="eager", fullgraph=True)(torch.ones(4), x)
    assert len(recording.syncs) == 1


def test_device_work_takes_as_long_as_it_says_and_counts_no_sync(x):
    backend = backends.active()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    uses = backend.device_uses()
    with syncbench.watch() as recording:
        syncbench.device_work(500)  # keeps the device busy, so that a slow host leaves no gap below
        start.record()
        syncbench.device_work(50)
        end.record()
    end.synchronize()
    assert start.elapsed_time(end) == pytest.approx(50, rel=0.2)
    assert not recording.syncs
    assert backend.device_uses() > uses


def test_stalls_are_listed_and_not_counted(x):
    events, large = [], torch.ones(1 << 19)
    with backends.active().session.listening(events.append):
        large.cuda(non_blocking=True)
        large.pin_memory().cuda(non_blocking=True)
        large[:8].to("cuda", non_blocking=True)
        torch.cuda.empty_cache()
    assert [(type(event).__name__, event.sync.kind) for event in events] == [
        ("Stall", "upload"),
        ("Stall", "explicit"),
    ]


def test_naming_a_subscript_keeps_no_tensor_alive(x):
    mask = x > 0
    dropped = weakref.ref(mask)
    x[mask]
    del mask
    assert dropped() is None


def test_naming_a_subscript_leaves_the_programs_locals_alone(x):
    def train(rate=0.1):
        config = locals()
        before, mask = dict(config), x > 0
        x[mask]
        return config, before

    with syncbench.watch() as recording:
        config, before = train()
    assert config.keys() == before.keys() == {"rate", "x"}
    assert [sync.kind for sync in recording.syncs] == ["shape"]


def test_a_subscript_without_source_is_counted_with_no_kind(x):
    with syncbench.watch() as recording:
        exec("x[x > 0]", {"x": x})
    assert [(sync.kind, sync.op) for sync in recording.syncs] == [("unknown", "__getitem__")]


def wait_in_an_extension():
    """As any C++ that torch's bindings do not wrap."""
    ctypes.CDLL(f"{torch.__path__[0]}/lib/libc10_cuda.so")._ZN3c104cuda21warn_or_error_on_syncEv()


def test_a_wait_that_only_cpp_warns_of_is_counted_and_not_printed(x, capfd):
    with syncbench.watch() as recording:
        wait_in_an_extension()
    assert [sync.function for sync in recording.syncs] == ["wait_in_an_extension"]
    with pytest.raises(RuntimeError, match=r"no_sync\(\) at .*test_backend.py"), syncbench.no_sync():
        wait_in_an_extension()
    assert not capfd.readouterr().err


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_once_the_backend_is_off_cpp_prints_its_warnings_again(capfd):
    with syncbench.backend("cuda"):
        pass
    torch.cuda.set_sync_debug_mode("warn")
    wait_in_an_extension()
    torch.cuda.set_sync_debug_mode("default")
    assert WARNING in capfd.readouterr().err


def test_starting_leaves_cuda_uninitialised():
    program = """
import syncbench, torch
from syncbench._capture import backends
with backends.running("cuda") as backend:
    unused = backend.device_uses()
    print(torch.cuda.is_initialized(), backend.device_uses() > unused)
    torch.ones(1, device="cuda")
    print(torch.cuda.is_initialized(), backend.device_uses() > unused)
"""
    finished = python("-c", program)
    assert (finished.stdout, finished.stderr) == ("False False\nTrue True\n", "")


def test_on_request_a_backward_sync_points_to_its_forward_line():
    session, events = Session(), []
    session.options = RunOptions(operators=True)
    x = torch.ones(4, device="cuda", requires_grad=True)
    x.register_hook(lambda grad: grad * grad.sum().item())
    with CudaBackend(session).activated(), session.listening(events.append):
        line = next_line()
        volume = x.prod()
        (volume * 2).backward()
    assert [(event.sync.op, event.sync.line) for event in events] == [
        ("item", line - 3),
        ("ProdBackward0", line),
    ]
    assert not torch.is_anomaly_enabled()

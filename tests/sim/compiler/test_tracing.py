"""Dynamo traces, breaks, guards and fails as it does on a GPU."""

import inspect
import threading

import pytest
import torch
import torch._dynamo.testing

from tests.sim.observe import kinds, syncs

pytestmark = pytest.mark.filterwarnings("ignore:syncbench")


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def ones(*shape):
    return torch.ones(shape or 2, device="cuda")


def test_traced_code_sees_the_device_and_that_it_is_compiled():
    @torch.compile(fullgraph=True)
    def facts(x):
        return x + 1, torch.compiler.is_compiling(), x.device, x.is_cuda

    result, *seen = facts(ones())
    assert (result.tolist(), result.is_cuda, seen) == ([2, 2], True, [True, torch.device("cuda", 0), True])


def test_a_backend_of_the_programs_own_gets_the_graphs_and_a_moved_tensor_recompiles():
    counter = torch._dynamo.testing.CompileCounter()
    scale = torch.compile(lambda x: x * torch.tensor(2.0, device=x.device), backend=counter)
    on_device, on_host = ones(), torch.ones(2)
    assert [kinds(lambda x=x: scale(x)) for x in (on_device, on_device, on_host)] == [["upload"]] * 2 + [[]]
    assert counter.frame_count == 2


def test_fullgraph_raises_at_a_branch_on_a_value():
    with pytest.raises(torch._dynamo.exc.Unsupported, match="branching"):
        torch.compile(lambda x: x + 1 if x.sum() > 0 else x, fullgraph=True)(ones())


def test_a_fault_of_the_program_still_raises(untraceable):
    with pytest.raises(RuntimeError, match="same device"):
        torch.compile(lambda x, y: x + y)(ones(), torch.ones(2))


@pytest.mark.parametrize("backend", ["inductor", "aot_eager", "eager"])
def test_a_sync_in_a_graph_is_sited_at_its_line_forward_and_backward(backend):
    def weigh(x, table):
        doubled = x * 2
        return doubled * table.to(x.device)

    def outer(x, table):
        return weigh(x, table).sum()

    x, table = ones(), torch.ones(2, requires_grad=True)
    found = syncs(lambda: torch.compile(outer, backend=backend)(x, table).backward())
    place = line_of(weigh, "table.to"), "weigh"
    assert [(sync.kind, sync.line, sync.function) for sync in found] == [
        ("upload", *place),
        ("download", *place),
    ]
    assert found[0].stack[1].function == "outer"
    assert not any(sync.breaks_graph for sync in found)


def test_syncs_that_break_a_graph_are_marked():
    def top(x):
        return x.max().item()

    def step(x, table, position):
        y = x * table.cuda()
        if y.sum() > 0:
            y = y * top(y)
        y = y[None][
            :, y > 0
        ][0]  # fmt: skip
        y[position] += 1
        for _ in range(2):
            y = y + y.tolist()[0]
        return y

    compiled, arguments = torch.compile(step), (ones(), torch.ones(2), ones(1).long()[0])
    compiled(*arguments)
    found = syncs(lambda: compiled(*arguments))
    assert [(sync.kind, sync.function, sync.breaks_graph) for sync in found] == [
        ("upload", "step", False),
        ("read", "step", True),
        ("read", "top", True),
        ("shape", "step", True),
        *[("read", "step", True)] * 2,
        *[("download", "step", True)] * 2,
    ]
    assert not syncs(lambda: arguments[0].sum().item())[0].breaks_graph


@pytest.fixture
def untraceable():
    """Dynamo fails on this as on an operator whose fake kernel asks for the driver."""
    library = torch.library.Library("syncbench_tests", "FRAGMENT")
    library.define("needs_driver(Tensor x) -> Tensor")
    library.impl("needs_driver", lambda x: x + 1, "CompositeExplicitAutograd")

    @torch.library.register_fake("syncbench_tests::needs_driver", lib=library)
    def _(x):
        raise RuntimeError("Found no NVIDIA driver on your system")

    yield torch.ops.syncbench_tests.needs_driver
    library._destroy()


@pytest.mark.parametrize("fullgraph", [False, True])
def test_what_cannot_be_traced_runs_eagerly_and_is_marked(sim, untraceable, fullgraph):
    @torch.compile(fullgraph=fullgraph)
    def scale(x):
        return untraceable(x) * torch.tensor(2.0, device="cuda")

    x = ones()
    assert scale(x).tolist() == [4, 4]
    found = syncs(lambda: scale(x).tolist())
    assert [(sync.kind, sync.ran_eagerly) for sync in found] == [("upload", True), ("download", False)]
    assert ["could not trace scale" in note for note in sim.session.notes] == [True]


def test_a_gradient_inside_a_full_graph_does_not_stop_the_program(untraceable):
    slopes = torch.compile(torch.func.vmap(torch.func.grad(torch.square)), fullgraph=True)
    assert slopes(ones()).tolist() == [2, 2]


def test_a_lazy_module_and_a_device_context_are_traced():
    layer = torch.nn.LazyLinear(3).cuda()

    @torch.compile(fullgraph=True)
    def forward(x):
        with torch.cuda.device(x.device):
            return layer(x)

    assert (forward(ones()).shape, layer.weight.is_cuda) == ((3,), True)


def test_a_sync_in_code_with_a_constant_that_cannot_be_hashed():
    x, rows = ones(2, 2), ones() > 0
    assert kinds(lambda: torch.compile(lambda: x[rows, 1:])()) == ["shape"]


def test_a_default_device_holds_in_and_around_compiled_code():
    def inside(x):
        with torch.device("cuda"):
            y = x + torch.ones(2)
            return y + torch.full((2,), y.sum().item())

    x = ones()
    assert torch.compile(inside)(x).tolist() == [6, 6]
    with torch.device("cuda"):
        assert torch.compile(lambda: torch.ones(2) * 2, fullgraph=True)().is_cuda
    assert (kinds(x.tolist), torch.ones(1).is_cuda) == (["download"], False)


def test_streams_and_events_are_traced():
    @torch.compile(fullgraph=True)
    def aside(x):
        side, done = torch.cuda.Stream(), torch.cuda.Event()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y = x + 1
            done.record()
        done.synchronize()
        return y

    x = ones()
    (sync,) = syncs(lambda: aside(x))
    assert (sync.op, sync.line) == ("Event.synchronize", line_of(aside, "done.synchronize"))


def test_an_event_that_a_stream_makes_in_compiled_code_is_waited_for():
    @torch.compile
    def wait(x):
        y = x + 1
        torch.cuda.current_stream().record_event().synchronize()
        return y

    x = ones()
    assert [sync.op for sync in syncs(lambda: wait(x))] == ["Event.synchronize"]


def test_another_thread_can_compile():
    x, results = ones(), []
    scale = torch.compile(lambda x: x * torch.tensor(2.0, device="cuda"), fullgraph=True)
    worker = threading.Thread(target=lambda: results.append(scale(x)))
    worker.start()
    worker.join()
    assert (results[0].is_cuda, results[0].tolist(), kinds(lambda: scale(x))) == (True, [2, 2], [])


def test_an_operator_with_no_meta_kernel_is_traced():
    drawn = torch.compile(torch._sample_dirichlet, fullgraph=True)(ones())
    assert (drawn.is_cuda, drawn.sum().item()) == (True, pytest.approx(1))


@pytest.mark.parametrize("strict", [False, True])
def test_export_still_works(strict):
    model, x = torch.nn.Linear(2, 2).cuda(), ones()
    assert torch.equal(torch.export.export(model, (x,), strict=strict).module()(x), model(x))

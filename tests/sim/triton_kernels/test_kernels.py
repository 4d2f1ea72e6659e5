"""Triton kernels give the values that torch gives, wait where they do on a GPU, or are refused by name."""

import pytest
import torch

from syncbench._events import RaceEvent, Stall
from tests.sim.observe import kinds, only, syncs

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")
tanh, load = libdevice.tanh, tl.load

pytestmark = [pytest.mark.usefixtures("sim"), pytest.mark.filterwarnings("ignore:syncbench")]
SIZE = 16


@triton.jit
def apply(first, second, target, number, FORMULA: tl.constexpr):
    at = tl.arange(0, 16)
    tl.store(target + at, FORMULA(tl.load(first + at), tl.load(second + at), number))


# fmt: off
@triton.jit
def arithmetic(x, y, number): return (x + y) * y - x
@triton.jit
def literals(x, y, number): return -x * 0.3 + 1
@triton.jit
def float_argument(x, y, number): return x * number + y
@triton.jit
def comparisons(x, y, number): return tl.where((x < y) & (y >= -0.5), x, y)
@triton.jit
def keywords(x, y, number): return tl.where((x > 0 and not y > 0) or -1 < y < -0.5, x, y)
@triton.jit
def extremes(x, y, number): return tl.maximum(x, y) + min(x, y).abs()
@triton.jit
def clamped(x, y, number): return tl.clamp(x, -0.5, 0.25)
@triton.jit
def fused(x, y, number): return tl.fma(x, y, x)
@triton.jit
def through_integers(x, y, number): return (x * 8).to(tl.int32).to(x.dtype) + y
@triton.jit
def through_half(x, y, number): return x.to(tl.float16).to(tl.bfloat16)
@triton.jit
def through_fp8(x, y, number): return (x * 256).to(tl.float8e4nv).to(tl.float32)
@triton.jit
def summed(x, y, number): return x.sum() + y
@triton.jit
def largest(x, y, number): return tl.max(x, 0) - tl.min(y, 0) + tl.argmax(x, 0) + 0 * x
@triton.jit
def scanned(x, y, number): return tl.cumsum(x, 0)
@triton.jit
def larger(a, b): return max(a, b)
@triton.jit
def own_reduction(x, y, number): return tl.reduce(x, 0, larger) + 0 * y
@triton.jit
def ordered(x, y, number): return tl.sort(x)
@triton.jit
def product(x, y, number): return tl.dot(x.reshape(4, 4), y.reshape(4, 4)).reshape(16)
@triton.jit
def library(x, y, number): return tanh(x.to(tl.float32)) + libdevice.pow(y.to(tl.float32), 2.0)
@triton.jit
def rounded(x, y, number): return tl.extra.cuda.libdevice.round(x.to(tl.float32) * 0 + tl.arange(0, 16) - 7.5)
@triton.jit
def softmax(x, y, number): return tl.softmax(x.to(tl.float32))
@triton.jit
def assembly(x, y, number): return tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, True, 1)
@triton.jit
def bessel(x, y, number): return libdevice.j0(x)
# fmt: on


FORMULAS = {
    arithmetic: lambda x, y: (x + y) * y - x,
    literals: lambda x, y: -x * x.new_tensor(0.3) + 1,
    float_argument: lambda x, y: x.float() * 0.3 + y,
    comparisons: lambda x, y: torch.where((x < y) & (y >= -0.5), x, y),
    keywords: lambda x, y: torch.where((x > 0) & (y <= 0) | (y > -1) & (y < -0.5), x, y),
    extremes: lambda x, y: x.float().maximum(y) + x.minimum(y).abs(),
    clamped: lambda x, y: x.clamp(-0.5, 0.25),
    fused: lambda x, y: x.double() * y + x,
    through_integers: lambda x, y: (x * 8).int().to(x.dtype) + y,
    through_half: lambda x, y: x.half().bfloat16(),
    through_fp8: lambda x, y: (x * 256).clamp(-448, 448).to(torch.float8_e4m3fn),
    summed: lambda x, y: x.sum() + y,
    largest: lambda x, y: (x.max().float() - y.min() + x.argmax()).expand(SIZE),
    scanned: lambda x, y: x.float().cumsum(0),
    own_reduction: lambda x, y: x.max().expand(SIZE),
    ordered: lambda x, y: x.sort().values,
    product: lambda x, y: (x.float().view(4, 4) @ y.float().view(4, 4)).flatten(),
    library: lambda x, y: x.float().tanh() + y.float() ** 2,
    rounded: lambda x, y: torch.tensor([*range(-8, 0), *range(1, 9)]),
    softmax: lambda x, y: x.float().softmax(0),
}


def computed(formula, dtype=torch.float32):
    torch.manual_seed(0)
    x, y, target = torch.randn(3, SIZE, device="cuda").to(dtype)
    apply[(1,)](x, y, target, 0.3, formula)
    return x.cpu(), y.cpu(), target.cpu()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula.__name__)
def test_values_are_torchs_and_in_bf16_to_the_bit(formula, dtype):
    x, y, got = computed(formula, dtype)
    exactly = {"rtol": 0, "atol": 0} if dtype == torch.bfloat16 else {}
    torch.testing.assert_close(got, FORMULAS[formula](x, y).to(dtype), **exactly)


@pytest.mark.parametrize(("formula", "lack"), [(assembly, "inline assembly"), (bessel, "libdevice.j0")])
def test_what_cannot_be_computed_is_refused_by_name(sim, formula, lack):
    with pytest.raises(RuntimeError, match=f"Triton kernel apply, which uses {lack}.*PyTorch version"):
        computed(formula)
    assert any(lack in note for note in sim.session.notes)


@triton.jit
def narrow(source, target, ROUNDING: tl.constexpr):
    at = tl.arange(0, 4)
    tl.store(target + at, load(source + at).to(tl.bfloat16, fp_downcast_rounding=ROUNDING))


def test_conversion_rounds_ties_to_even_or_towards_zero():
    source = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 2 - 2**-9, -2 + 2**-9], device="cuda")
    target = torch.empty_like(source, dtype=torch.bfloat16)
    narrow[(1,)](source, target, "rtne")
    assert target.tolist() == [1, 1 + 2**-6, 2, -2]
    narrow[(1,)](source, target, "rtz")
    assert target.tolist() == [1, 1 + 2**-7, 2 - 2**-7, -2 + 2**-7]


@triton.jit
def add_up(source, totals, size, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, size, tl.num_programs(0) * BLOCK):
        at = start.to(tl.int64) + tl.arange(0, BLOCK)
        tl.atomic_add(totals + at % 2, tl.load(source + at, mask=at < size), mask=at < size)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_atomics_from_several_programs(dtype):
    source, totals = torch.arange(11, device="cuda", dtype=dtype), torch.zeros(2, device="cuda", dtype=dtype)
    assert syncs(lambda: add_up[(2,)](source, totals, 11, BLOCK=4, num_warps=2)) == []
    assert totals.tolist() == [30, 25]


def test_a_launch_is_one_kernel(events):
    source, totals = torch.ones(2, 2, device="cuda")
    events.clear()
    add_up[(1,)](source, totals, 2, 2)
    assert [(event.name, event.nbytes) for event in events] == [("add_up", 16)]


def test_a_device_tensor_in_the_grid_is_a_sync():
    source, totals = torch.ones(2, 2, device="cuda")
    programs = torch.ones((), dtype=torch.int64, device="cuda")
    assert kinds(lambda: add_up[(programs,)](source, totals, 2, 2)) == ["read"]


def test_only_pinned_host_memory_may_be_passed():
    totals = torch.zeros(2, device="cuda")
    with pytest.raises(ValueError, match="cpu tensor"):
        add_up[(1,)](torch.ones(2), totals, 2, 2)
    add_up[(1,)](torch.ones(2).pin_memory(), totals, 2, 2)
    assert totals.tolist() == [1, 1]


def test_an_autotuner_waits_for_each_new_key_and_leaves_no_choice_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    configs = [triton.Config({"BLOCK": 2}), triton.Config({"BLOCK": 4})]
    with_size = triton.heuristics({"size": lambda arguments: arguments["source"].numel()})
    tuned = with_size(triton.autotune(configs, key=["size"], cache_results=True)(add_up))
    totals = torch.zeros(2, device="cuda")

    def launch(size):
        source = torch.ones(size, device="cuda")
        return len(syncs(lambda: tuned[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](source, totals)))

    assert [launch(4), launch(4), launch(6)] == [6, 0, 6]
    assert (totals.tolist(), list(tmp_path.iterdir())) == ([7, 7], [])


def test_the_driver_describes_the_simulated_gpu():
    driver = triton.runtime.driver.active
    assert driver.get_active_torch_device() == torch.device("cuda", 0)
    assert (driver.get_current_target().backend, driver.get_current_target().arch) == ("cuda", 80)
    assert driver.utils.get_device_properties(0)["multiprocessor_count"] == 108


def test_a_kernel_in_a_compiled_graph():
    @torch.compile(fullgraph=True)
    def totals_of(source):
        totals = source.new_zeros(2)
        add_up[(1,)](source * torch.tensor(2.0, device="cuda"), totals, 4, BLOCK=4)
        return totals

    source = torch.ones(4, device="cuda")
    assert totals_of(source).tolist() == [4, 4]
    assert syncs(lambda: totals_of(source)) == []


def test_a_captured_kernel_runs_when_its_graph_is_replayed():
    source, totals, graph = (
        torch.ones(2, device="cuda"),
        torch.zeros(2, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        add_up[(1,)](source, totals, 2, 2)
    assert totals.tolist() == [0, 0]
    source *= 3
    graph.replay()
    graph.replay()
    assert totals.tolist() == [6, 6]


def test_a_kernel_on_another_stream_races_with_readers_of_what_it_writes_only(events):
    source, totals, side = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        add_up[(1,)](source, totals, 2, 2)
    source.sum()
    assert not only(events, RaceEvent)
    totals.sum()
    assert only(events, RaceEvent)


def test_triton_is_as_it_was_after_a_launch():
    before = tl.load, tl.range, libdevice.tanh, set(globals())
    computed(library)
    assert (tl.load, tl.range, libdevice.tanh, set(globals())) == before
    with pytest.raises(RuntimeError, match="outside of the scope of a kernel"):
        larger(1, 2)


@triton.jit
def clear(target, length, BLOCK: tl.constexpr):
    tl.store(target + tl.arange(0, BLOCK), 0, mask=tl.arange(0, BLOCK) < length)


@pytest.mark.parametrize(("key", "changes"), [(["length"], ["", "length 2, then 3"]), ([], [""])])
def test_a_new_key_of_the_autotuner_is_a_stall_at_the_launch(events, key, changes):
    kernel = triton.autotune([triton.Config({"BLOCK": block}) for block in (4, 8)], key=key)(clear)
    for length in (2, 3, 2):
        kernel[(1,)](torch.ones(4, device="cuda"), length)
    assert [stall.changes for stall in only(events, Stall)] == changes
    assert all(stall.sync.site.statement.startswith("kernel[") for stall in only(events, Stall))

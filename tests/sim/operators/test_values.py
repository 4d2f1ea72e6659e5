"""fp32 equals the CPU, half precision really rounds, and the device draws its own random numbers."""

import copy
import functools
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

import syncbench
from syncbench._sim.operators import autocast
from tests.sim.observe import kinds


def trained(device, **options):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    model = nn.Sequential(nn.Embedding(5, 8), layer, nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), **options)
    tokens = torch.randint(5, (3, 4)).to(device)
    for _ in range(3):
        optimizer.zero_grad()
        functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
    return [parameter.detach().cpu() for parameter in model.parameters()]


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_fp32_training_equals_the_cpus_bit_for_bit(options):
    expected = trained("cpu", **options)
    with syncbench.backend("sim"):
        found = trained("cuda", **options)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@pytest.mark.parametrize(("value", "in_fp16"), [(300.0, torch.inf), (1e-5, 0.0)])
def test_fp16_overflows_and_underflows_where_bf16_does_not(sim, value, in_fp16):
    x = torch.full((1, 1), value, device="cuda")
    with torch.autocast("cuda", torch.float16):
        assert (x @ x).item() == in_fp16
    with torch.autocast("cuda", torch.bfloat16):
        assert (x @ x).item() == pytest.approx(value**2, rel=0.02)


def test_half_products_sum_in_fp32_and_refuse_mixed_types(sim):
    ones = torch.ones(1, 4096, device="cuda", dtype=torch.float16)
    assert (ones @ ones.T).item() == 4096  # a running sum in fp16 would stop at 2048
    with pytest.raises(RuntimeError, match="dtype"):
        ones @ ones.T.float()


def test_a_half_product_can_keep_its_fp32_sum(sim):
    x = torch.full((1, 1), 300.0, device="cuda", dtype=torch.float16)
    assert torch.mm(x, x, out_dtype=torch.float32).item() == 90_000
    assert torch.addmm(x, x, x, out_dtype=torch.float32, beta=2).item() == 90_600


def test_a_half_kernel_that_only_the_cpu_lacks_runs(sim):
    volume = torch.ones(1, 1, 2, 2, 2, device="cuda", dtype=torch.float16)
    pooled = functional.avg_pool3d(volume, 2)
    assert (pooled.dtype, pooled.is_cuda, pooled.item()) == (torch.float16, True, 1)


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        (lambda half: functional.linear(half.float(), half.float()), torch.float16),
        (
            lambda half: functional.scaled_dot_product_attention(*[half.float()[None, None]] * 3),
            torch.float16,
        ),
        (lambda half: nn.GRU(2, 2).cuda()(half.float())[0], torch.float16),
        (lambda half: half + half, torch.float16),
        (lambda half: half.softmax(0), torch.float32),
        (lambda half: half.sum(dtype=torch.float16), torch.float16),
        (lambda half: half**2, torch.float32),
        (lambda half: functional.layer_norm(half, (2,)), torch.float32),
        (lambda half: functional.cross_entropy(half, half.argmax(1)), torch.float32),
        (lambda half: torch.dot(half[0], half[0].float()), torch.float32),
        (lambda half: half.double() @ half.double(), torch.float64),
        (lambda half: half.cpu().float() @ half.cpu().float(), torch.float32),
    ],
)
def test_autocast_follows_cudas_lists(sim, call, dtype):
    half = torch.ones(2, 2, device="cuda", dtype=torch.float16)
    with torch.autocast("cuda"):
        assert call(half).dtype == dtype


def test_autocast_bans_what_cuda_bans_and_the_cpus_leaves_the_device_alone(sim):
    x = torch.ones(2, 2, device="cuda")
    with torch.autocast("cuda"), pytest.raises(RuntimeError, match="unsafe to autocast"):
        functional.binary_cross_entropy(x, x)
    with torch.autocast("cpu"):
        assert ((x @ x).dtype, (x.cpu() @ x.cpu()).dtype) == (torch.float32, torch.bfloat16)


def test_autocast_sees_a_weight_change_between_regions(sim):
    weight = torch.ones(1, 1, device="cuda", requires_grad=True)
    products = []
    for _ in range(2):
        with torch.autocast("cuda"):
            products.append((weight @ weight).item())
        weight.data += 1
    assert products == [1, 4]


@pytest.mark.parametrize(
    ("macro", "ours"),
    [
        ("LOWER_PRECISION_FP", autocast.LOWER_PRECISION),
        ("FP32", autocast.FP32),
        ("FP32_SET_OPT_DTYPE", autocast.FP32_UNLESS_TOLD),
        ("PROMOTE", autocast.WIDEST),
    ],
    ids=["lower", "fp32", "optional dtype", "widest"],
)
def test_the_lists_are_those_of_this_torch(macro, ours):
    path = Path(torch.__file__).parent / "include/ATen/autocast_mode.h"
    if not path.exists():
        pytest.skip("this torch comes without its headers")
    header = path.read_text().replace("\\\n", "")
    entries = re.findall(r"\b_\((\w+)(?:, (\w+))?\)", re.search(rf"AT_FORALL_{macro}\(_\)(.*)", header)[1])
    theirs = {".".join(filter(None, entry)) for entry in entries if "name" not in entry[1].lower()}
    assert theirs == {name for name in ours.split() if not name.startswith("norm.")}


class Quantized(torch.Tensor):
    """A wrapper subclass in torchao's style."""

    def __new__(cls, codes):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, device=codes.device)

    def __init__(self, codes):
        self.codes = codes

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func is functional.linear:
            return func(args[0], args[1].codes.float())
        with torch._C.DisableTorchFunctionSubclass():
            return func(*args, **kwargs or {})

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        options = {name: value for name, value in (kwargs or {}).items() if name != "dtype"}
        return cls(func(*tree_map_only(cls, lambda wrapper: wrapper.codes, args), **options))


def test_a_tensor_subclass_moves_and_is_autocast(sim):
    weight = Quantized(torch.ones(2, 2, dtype=torch.int8))
    assert kinds(weight.cuda) == ["upload"]
    weight = weight.cuda().detach()
    assert (weight.is_cuda, weight.codes.is_cuda, weight.cpu().codes.is_cuda) == (True, True, False)
    x = torch.ones(1, 2, device="cuda", requires_grad=True)
    with torch.autocast("cuda"):
        y = functional.linear(x, weight)
    (y.float() * 1e-9).sum().backward()
    assert (y.dtype, x.grad.tolist()) == (torch.float16, [[0, 0]])


def test_the_programs_own_dispatch_mode_adds_no_waits(sim):
    x = torch.ones(2, 2, device="cuda", requires_grad=True)
    with FlopCounterMode(display=False) as counter:
        assert kinds(lambda: (x.double() @ x.double()).sum().backward()) == []
    assert (counter.get_total_flops(), x.grad.is_cuda) == (48, True)


def test_attention_runs_when_only_a_fused_backend_is_allowed(sim):
    query = torch.ones(1, 1, 2, 8, device="cuda")
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
        assert torch.equal(functional.scaled_dot_product_attention(query, query, query), query)


DRAWS = {
    "randn": lambda device: torch.randn(32, device=device),
    "randperm": lambda device: torch.randperm(32, device=device),
    "in place": lambda device: torch.empty(32, device=device).uniform_(),
    "dropout": lambda device: functional.dropout(torch.ones(64, device=device)),
    "no generator argument": lambda device: torch.native_dropout(torch.ones(64, device=device), 0.5, True)[0],
    "multinomial": lambda device: torch.ones(32, device=device).multinomial(32),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_device_draws_from_its_own_generator(sim, name):
    draw = DRAWS[name]
    torch.manual_seed(1)
    host_state = torch.get_rng_state()
    first, second = draw("cuda").tolist(), draw("cuda").tolist()
    assert torch.equal(torch.get_rng_state(), host_state)
    assert first != second
    assert first != draw("cpu").tolist()
    torch.cuda.manual_seed(1)
    assert draw("cuda").tolist() == first


def test_cudas_state_functions_control_the_draws(sim):
    torch.cuda.manual_seed_all(5)
    torch.rand(1, device="cuda")
    state = torch.cuda.get_rng_state()
    with torch.random.fork_rng():
        expected = torch.rand(4, device="cuda")
    assert torch.equal(torch.rand(4, device="cuda"), expected)
    torch.cuda.set_rng_state(state)
    assert torch.equal(torch.rand(4, device="cuda"), expected)
    assert (torch.cuda.initial_seed(), state.shape) == (5, (16,))


def test_seeding_reaches_a_device_known_only_by_its_index(sim):
    draws = [(torch.manual_seed(0), torch.rand(4, device="cuda:3").tolist())[1] for _ in range(2)]
    assert draws[0] == draws[1]


def test_a_generator_serves_only_its_own_place(sim):
    generator = torch.Generator("cuda").manual_seed(3)
    twin = copy.deepcopy(generator)
    assert isinstance(generator, torch.Generator)
    assert torch.equal(*(torch.randn(4, device="cuda", generator=each) for each in (generator, twin)))
    with pytest.raises(RuntimeError, match="Expected a 'cpu' device type for generator"):
        torch.randn(4, generator=generator)
    with pytest.raises(RuntimeError, match="Expected a 'cuda' device type for generator"):
        torch.randn(4, device="cuda", generator=torch.Generator())


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_checkpointing_replays_dropout_and_autocast(sim, use_reentrant):
    layers = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 8)).cuda()
    gradients = []
    for run in (layers, lambda x: checkpoint(layers, x, use_reentrant=use_reentrant)):
        x = torch.ones(4, 8, device="cuda", requires_grad=True)
        torch.manual_seed(0)
        with torch.autocast("cuda"):
            y = run(x)
        y.sum().backward()
        gradients.append(x.grad)
    assert torch.equal(*gradients)


def test_selective_checkpointing_gives_the_same_gradients(sim):
    layers = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).cuda()
    keep_products = functools.partial(create_selective_checkpoint_contexts, [torch.ops.aten.addmm.default])
    gradients = []
    for run in (layers, lambda x: checkpoint(layers, x, use_reentrant=False, context_fn=keep_products)):
        x = torch.ones(4, 8, device="cuda", requires_grad=True)
        run(x).sum().backward()
        gradients.append(x.grad)
    assert torch.equal(*gradients)

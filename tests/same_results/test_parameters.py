"""What training left in memory: what is found, how it is paired, and where rounding ends."""

import copy
import functools
import random
import types
import weakref

import pytest
import torch
from torch import nn

from syncbench._capture.tensors.reading import summary_of
from syncbench._same_results.gaps import distance
from syncbench._same_results.judge import Judge, overall
from tests.compare.trials import trial, verdicts


class Attention(nn.Module):
    """A third of its input's bias belongs to the keys, and has no gradient but rounding error."""

    def __init__(self):
        super().__init__()
        self.qkv, self.head = nn.Linear(32, 96), nn.Linear(32, 1)

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        return self.head(x + (q @ k.T / 6).softmax(-1) @ v)


MODELS = {
    "plain": lambda: nn.Sequential(nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, 1)),
    "batch norm": lambda: nn.Sequential(nn.Linear(32, 48), nn.BatchNorm1d(48), nn.GELU(), nn.Linear(48, 1)),
    "attention": Attention,
}


class Average:
    def __init__(self, parameters):
        self.shadows = [parameter.detach().clone() for parameter in parameters]


def train(kind="plain", steps=6, lr=1e-3, autocast=None, dtype=torch.float32, decay=0.99, **changes):
    model = MODELS[kind]().to(dtype)
    ema = Average(model.parameters())
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr, **changes.get("adam", {}))
    for step in range(steps):
        x = torch.randn(16, 32)
        with torch.autocast("cpu", autocast or torch.bfloat16, enabled=bool(autocast)):
            y = model(x.to(dtype))
            y = y / 3 * 3 if changes.get("rounds") else y
        optimizer.zero_grad()
        (y.float() - x[:, :4].sum(1, keepdim=True).sin()).square().mean().backward()
        if changes.get("noise"):
            for parameter in model.parameters():
                parameter.grad[0] *= 1 + random.SystemRandom().uniform(-1, 1) * changes["noise"]
        if step != changes.get("skips"):
            optimizer.step()
        for shadow, parameter in zip(ema.shadows, model.parameters(), strict=True):
            if changes.get("lerps"):
                shadow.lerp_(parameter.detach(), 1 - decay)
            else:
                shadow.mul_(decay).add_(parameter.detach(), alpha=1 - decay)


def verdict(*args, **kwargs):
    return verdicts(*args, **kwargs)["parameters"]


FUSED = {"adam": {"fused": True}}
PRECISIONS = [{}, {"autocast": torch.float16}, {"autocast": torch.bfloat16}, {"dtype": torch.bfloat16}]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("precision", PRECISIONS, ids=str)
def test_rounding_is_told_from_a_change(kind, precision):
    before = {"kind": kind, **precision}
    judge = Judge(trial(train, **before))

    def parameters(**change):
        return judge.checks(trial(train, **before | change))[0]

    # On some CPUs the fused kernel gives the very same bits.
    assert parameters(**FUSED).outcome in ("same", "equal up to rounding")
    check = parameters(rounds=True, **FUSED)
    assert (check.outcome, check.passed) == ("equal up to rounding", True), check.detail
    for change in ({"lr": 1.01e-3, "rounds": True}, {"decay": 0, **FUSED}, {"skips": 4, **FUSED}):
        check = parameters(**change)
        assert (check.outcome, check.passed) == ("changed", False), (change, check.detail)


def test_16_bits_prove_nothing_without_a_run_in_fp32():
    before, after = (trial(train, autocast=torch.bfloat16, rounds=rounds) for rounds in (False, True))
    after.repeat = None
    check = Judge(before).checks(after)[0]
    assert (check.outcome, check.inconclusive) == ("not checked", True)
    assert Judge(before, tolerance=0.5).checks(after)[0].outcome == "equal up to rounding"


@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
@pytest.mark.parametrize("adam", [{"weight_decay": 0}, {"betas": (0.9, 0.99)}, {"eps": 1e-5}])
def test_a_slight_change_to_the_optimizer_is_no_rounding(autocast, adam):
    assert verdict(train, {"autocast": autocast, "steps": 10}, adam=adam).outcome == "changed"


def test_a_tiny_learning_rate():
    assert verdict(train, {"lr": 1e-6}, lr=1.1e-6).outcome == "changed"
    assert verdict(train, {"lr": 1e-6}, lr=1.01e-6).outcome == "changed"
    assert (
        verdict(train, {"lr": 1e-6, "kind": "attention"}, rounds=True, **FUSED).outcome
        == "equal up to rounding"
    )


def test_a_slow_average_may_round_otherwise_but_not_decay_otherwise():
    assert verdict(train, {"decay": 0.9999}, lerps=True).outcome == "equal up to rounding"
    check = verdict(train, {"decay": 0.9999}, decay=0.999)
    assert check.outcome == "changed"
    assert check.detail.startswith("ema.shadows[")


def test_rounding_that_has_grown_large_proves_nothing():
    check = verdict(train, {"autocast": torch.bfloat16, "steps": 120, "lr": 1e-2}, rounds=True)
    assert (check.outcome, check.passed) == ("not checked", True)
    assert "--max-updates" in check.detail


def test_the_tolerance():
    assert verdict(train, tolerance=0).outcome == "same"
    assert verdict(train, tolerance=0, rounds=True).outcome == "changed"
    assert verdict(train, tolerance=0.2, lr=1.1e-3).outcome == "equal up to rounding"
    assert verdict(train, tolerance=0.05, lr=1.1e-3).outcome == "changed"


def test_a_difference_has_its_size_and_its_names():
    def program(factor=1):
        net = nn.ModuleDict({"left": nn.Linear(40, 40), "right": nn.Linear(40, 40)})
        groups = [{"params": net.left.parameters()}, {"params": [net.right.weight], "lr": 0.1 * factor}]
        (net.left(torch.randn(40)) + net.right(torch.randn(40))).sum().backward()
        torch.optim.SGD(groups, lr=0.1).step()

    expected = "net.right.weight differs by 0.5 of how far training moved it; two runs of before agree"
    assert verdict(program, factor=1.5).detail == expected


def test_a_gpu_that_does_not_repeat_excuses_no_large_change():
    noisy = {"noise": 0.1}
    check = verdict(train, noisy, source="cuda")
    assert (check.outcome, check.passed) == ("not deterministic", True)
    assert "use_deterministic_algorithms" in check.detail
    assert "--backend sim" in check.detail
    assert verdict(train, noisy, source="cuda", lr=3e-3).outcome == "changed"


def fit(*models, steps=3, after_step=lambda: None, lr=0.1):
    optimizer = torch.optim.SGD([p for model in models for p in model.parameters()], lr=lr)
    for _ in range(steps):
        sum(model(torch.ones(4, 3).cumsum(0)).square().mean() for model in models).backward()
        optimizer.step()
        optimizer.zero_grad()
        after_step()


def seeded(seed):
    torch.manual_seed(seed)
    return nn.Linear(3, 3)


def test_order_names_and_wrappers_do_not_matter():
    def program(reworked=False):
        if reworked:
            second, first = seeded(2), nn.Sequential(seeded(1))
            first.register_buffer("ramp", torch.arange(3.0))
            fit(second, first)
        else:
            one, two = seeded(1), seeded(2)
            fit(one, two)

    check = verdict(program, reworked=True)
    assert (check.outcome, check.detail) == (
        "same",
        "4 tensors, equal bit for bit. Only after has first.ramp",
    )


def test_swapped_roles_do_matter():
    def program(seeds=(1, 2)):
        student, teacher = map(seeded, seeds)
        fit(student, teacher)

    assert verdict(program, seeds=(2, 1)).outcome == "changed"


class Slotted:
    __slots__ = ("kept", "never_set")

    def __init__(self, kept):
        self.kept = kept

    def get(self):
        return self.kept


def in_a_generator(kept):
    def forever(kept):
        while True:
            yield kept

    return functools.partial(next, forever(kept))


def in_an_optimizer(kept):
    optimizer = torch.optim.SGD([torch.zeros(1)])
    optimizer.kept = kept
    return lambda: optimizer.kept


def in_a_class(kept):
    holder = type("Holder", (), {"kept": kept})
    return lambda: holder.kept


def in_a_python_module(kept):
    holder = types.ModuleType("averaging")
    holder.kept = kept
    return lambda: holder.kept


HIDING_PLACES = {
    "closure": lambda kept: torch.no_grad()(lambda: kept),
    "default": lambda kept: lambda kept=kept: kept,
    "partial": lambda kept: functools.partial(list, tuple(kept)),
    "slot": lambda kept: Slotted(kept).get,
    "generator": in_a_generator,
    "optimizer": in_an_optimizer,
    "class": in_a_class,
    "python module": in_a_python_module,
}


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_an_average_is_found_wherever_it_is_kept(place):
    def program(weight=0.1):
        model = seeded(0)
        means = HIDING_PLACES[place]([parameter.detach().clone() for parameter in model.parameters()])
        fit(model, after_step=lambda: means()[0].lerp_(model.weight.detach(), weight))

    assert verdict(program).outcome == "same"
    assert verdict(program, weight=1).outcome == "changed"


@pytest.mark.parametrize("copy_of", [copy.deepcopy, torch.clone])
def test_an_average_may_require_gradients(copy_of):
    def program(weight=0.1):
        model = seeded(0)
        means = [copy_of(parameter) for parameter in model.parameters()]
        fit(model, after_step=lambda: means[0].data.lerp_(model.weight.detach(), weight))

    assert verdict(program).outcome == "same"
    assert verdict(program, weight=1).outcome == "changed"


@pytest.mark.parametrize("name", ["model.weight.mean_", "optimizer.state[model.weight].mean_"])
def test_an_average_may_be_kept_with_its_parameter(name):
    def program(weight=0.1):
        model = seeded(0)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

        def place():  # no variable leads to it
            return optimizer.state[model.weight] if "state" in name else vars(model.weight)

        place()["mean_"] = model.weight.detach().clone()
        for _ in range(3):
            model(torch.ones(3)).sum().backward()
            optimizer.step()
            place()["mean_"] = place()["mean_"].lerp(model.weight.detach(), weight)

    assert verdict(program).detail == "3 tensors, equal bit for bit"  # momentum is not among them
    check = verdict(program, weight=1)
    assert (check.outcome, check.detail.split()[0]) == ("changed", name)


@pytest.mark.parametrize("form", ["module", "late module", "dict", "one tensor", "flat"])
def test_every_form_of_average(form):
    def program(weight=0.1):
        model = seeded(0)
        if form == "late module":
            fit(model, steps=20)
        if form.endswith("module"):
            mean = copy.deepcopy(model).requires_grad_(False)
            fit(model, after_step=lambda: mean.weight.lerp_(model.weight.detach(), weight), steps=2)
        elif form == "dict":
            mean = {name: tensor.clone() for name, tensor in model.state_dict().items()}
            fit(model, after_step=lambda: mean.update(bias=mean["bias"].lerp(model.bias.detach(), weight)))
        else:

            def now():
                return nn.utils.parameters_to_vector(model.parameters()) if form == "flat" else model.weight

            mean = now().detach().clone()
            fit(model, after_step=lambda: mean.lerp_(now().detach(), weight))

    assert verdict(program).outcome == "same"
    check = verdict(program, weight=1.0)
    assert (check.outcome, check.detail[:4]) == ("changed", "mean")


def test_what_may_go_and_what_may_not():
    def program(counts=True, tracks=True):
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3, track_running_stats=tracks))
        if counts:
            model.register_buffer("count", torch.tensor(0))
        fit(model, after_step=lambda: counts and model.count.add_(1))

    assert verdict(program, counts=False).outcome == "same"
    assert verdict(program, tracks=False).detail.startswith("only before has model.1.running_mean")


def test_a_checkpoint_that_is_loaded_late_is_no_movement():
    def program(lr=1e-6):
        model = seeded(0)
        model(torch.ones(3)).sum().backward()
        model.load_state_dict(seeded(1).state_dict())
        fit(model, lr=lr)

    assert verdict(program, lr=1.1e-6).outcome == "changed"


def test_tensors_of_no_module_and_updates_by_no_optimizer():
    def bare(lr=0.1, order=1):
        weights = [torch.randn(3, requires_grad=True) for _ in range(2)]
        (weights[0] * weights[1]).sum().backward()
        torch.optim.SGD(weights[::order], lr=lr).step()

    def by_hand(lr=0.1):
        model = seeded(0)
        model(torch.ones(3)).sum().backward()
        model.weight.data -= lr * model.weight.grad

    assert verdict(bare, order=-1).outcome == verdict(by_hand).outcome == "same"
    assert verdict(bare, lr=0.2).outcome == verdict(by_hand, lr=0.2).outcome == "changed"


@pytest.mark.parametrize(("lr", "reason"), [(0.0, "nothing moved"), (float("inf"), "NaN or infinity")])
def test_training_that_came_to_nothing_checks_nothing(lr, reason):
    def program():
        model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        fit(model, lr=lr)
        torch.save(model.state_dict(), "last.pt")

    checks = list(verdicts(program).values())
    assert [check.outcome for check in checks[:2]] == ["not checked"] * 2
    assert overall(checks) == "not checked"
    assert reason in checks[0].detail


def test_a_model_that_the_program_drops_is_let_go():
    def program():
        first = seeded(0)
        fit(first)
        weight = weakref.ref(first.weight)
        del first
        fit(seeded(1))
        assert weight() is None

    assert sum(kept.role == "trained" for kept in trial(program).live) == 4


def test_placeholders_are_passed_over_and_unusual_tensors_are_read():
    def program(scale=1):
        model, unused = seeded(0), nn.Sequential(nn.LazyLinear(2), nn.Linear(2, 2, device="meta"))
        model.register_buffer("sparse", (scale * torch.eye(2)).to_sparse())
        model.register_buffer("turns", torch.ones(2, dtype=torch.complex64))
        fit(model)
        return unused

    assert verdict(program).detail == "4 tensors, equal bit for bit"
    assert verdict(program, scale=2).detail.startswith("model.sparse differs")


@pytest.mark.parametrize("where", [(0, 0), (700, slice(None)), (slice(None), 3), ...], ids=str)
def test_a_sketch_is_small_and_sees_any_difference(where):
    torch.manual_seed(0)
    one = torch.randn(1000, 600)
    other = one.clone()
    other[where] += 1e-3
    sketches = [summary_of(tensor).sketch for tensor in (one, other.T.contiguous().T)]
    assert len(sketches[0]) < 10_000
    assert distance(*sketches) == pytest.approx((one - other).double().norm().item(), rel=0.1)

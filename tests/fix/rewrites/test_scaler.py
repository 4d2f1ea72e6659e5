import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from syncbench._capture import backends
from tests.fix.bench import assert_left, assert_same, fixed, fixed_if, seeded

TRAINING = """
def f(factors):
    model = torch.nn.Linear(2, 2, device="cuda")
    optimizer = torch.optim.{}
    scaler = torch.amp.GradScaler(init_scale=4)
    for factor in factors:
        optimizer.zero_grad()
        scaler.scale(model.weight.square().sum() * factor).backward()
        {}scaler.step(optimizer)
        scaler.update()
    return model.weight.detach()
"""


@pytest.mark.parametrize(
    "optimizer",
    [
        "AdamW(model.parameters())",
        "Adam(model.parameters(), 0.1, foreach=True)",
        "SGD(model.parameters(), lr=0.1)",
    ],
)
def test_updates_are_the_same_whichever_steps_overflow(optimizer):
    result = fixed(TRAINING.format(optimizer, ""), lambda: [[1.0, 2.0]])
    assert "fused=True)" in result.code

    @settings(seeded, max_examples=12)
    @given(st.lists(st.sampled_from([1.0, -2.0, torch.inf, torch.nan]), min_size=1, max_size=4))
    def check(factors):
        with backends.running("sim"):
            assert_same(result, factors, exact=False)

    check()


@pytest.mark.parametrize(
    ("optimizer", "use", "reason"),
    [
        ("SGD(model.parameters(), 0.1, momentum=0.9)", "", "momentum uninitialized"),
        ("SGD([{'params': model.parameters(), 'momentum': 0.9}])", "", "momentum uninitialized"),
        ("RMSprop(model.parameters())", "", "Adam, AdamW or SGD"),
        ("Adam(model.parameters(), **{})", "", "may already say"),
        ("Adam(model.parameters())", "stepped = ", "result of `step` is used"),
    ],
)
def test_what_fusing_would_change_is_left(optimizer, use, reason):
    assert_left(TRAINING.format(optimizer, use), lambda: [[1.0]], reason)


@pytest.mark.parametrize(
    "use",
    ["factor or optimizer.load_state_dict({}); ", "resumable = [optimizer]; ", "optimizer.state_dict(); "],
)
def test_an_optimizer_whose_state_may_travel_is_fused_only_when_asked(use):
    fixed_if("saved without `fused`", TRAINING.format("Adam(model.parameters())", use), lambda: [[1.0]])

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from syncbench._releases import Release
from tests.fix.bench import FLOATS, assert_left, assert_same, awkward, cuda, fixed, seeded, tensors

positions = st.lists(st.integers(-4, 4), max_size=4)


@pytest.mark.parametrize("index", ["rows", "0, 1", "rows, rows", ":, rows", "[0, 2]", "-1, -1"])
def test_a_number_is_written_the_same(index):
    if Release.of(torch.__version__) >= (2, 15):
        pytest.skip("from torch 2.15 on, the number is not uploaded")
    code = f"def f(x, rows, value):\n    x = x.clone()\n    x[{index}] = value\n    return x\n"
    result = fixed(code, lambda: (cuda(4, 4), torch.arange(2, device="cuda"), 1.0))
    assert "x.new_full((), value)" in result.code
    dtypes = [*FLOATS, torch.int64, torch.uint8, torch.bool]

    @seeded
    @given(
        tensors((4, 4), dtypes, st.integers(0, 1)), positions, awkward | st.integers(-9, 9) | st.booleans()
    )
    def check(x, rows, value):
        assert_same(result, x.requires_grad_(x.is_floating_point()), torch.tensor(rows).long(), value)

    check()


def test_a_number_under_one_mask_is_left_since_it_does_not_wait():
    assert_left("def f(x):\n    x[x > x.sum().item()] = 0.0\n", lambda: [cuda(3)])


@pytest.mark.parametrize(
    "expression",
    [
        "x[picks]",
        "x[:, picks]",
        "x[picks, picks]",
        "x[..., (0, 2)]",
        "x[range(2), [1, 1]]",
        "x[np.array(picks, dtype=int)]",
        "x[torch.tensor(picks).long()]",
        "(x + torch.rand_like(x))[:, [3, 0]]",
    ],
)
def test_a_list_picks_the_same(expression):
    result = fixed(f"def f(x, picks):\n    return {expression}\n", lambda: (cuda(4, 4), [0, 3]))

    @seeded
    @given(tensors((4, 4)), positions)
    def check(x, picks):
        assert_same(result, x.requires_grad_(), picks)

    check()


@pytest.mark.parametrize("expression", ["x[[True, False]]", "x[:, [[0, 1], [1, 0]]]"])
def test_other_lists_are_left(expression):
    assert_left(f"def f(x):\n    return {expression}\n", lambda: [cuda(2, 2)])

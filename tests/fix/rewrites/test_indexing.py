import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from syncbench._releases import Release
from tests.fix.bench import (
    FLOATS,
    assert_left,
    assert_same,
    assert_same_on_sim,
    awkward,
    cuda,
    fixed,
    fixed_if,
    masks,
    seeded,
    tensors,
)

positions = st.lists(st.integers(-4, 4), max_size=4)


@pytest.mark.parametrize("index", ["rows", "0, 1", "rows, rows", ":, rows", "[0, 2]", "-1, -1"])
def test_a_number_is_written_the_same(index):
    if Release.of(torch.__version__) >= (2, 15):
        pytest.skip("from torch 2.15 on, the number is not uploaded")
    code = f"def f(x, rows, value):\n    x = x.clone()\n    x[{index}] = value\n    return x\n"
    result = fixed(code, lambda: (cuda(4, 4), torch.arange(2, device="cuda"), 1.0))
    dtypes = [*FLOATS, torch.int64, torch.uint8, torch.bool]

    @seeded
    @given(
        tensors((4, 4), dtypes, st.integers(0, 1)), positions, awkward | st.integers(-9, 9) | st.booleans()
    )
    def check(x, rows, value):
        assert_same(result, x.requires_grad_(x.is_floating_point()), torch.tensor(rows).long(), value)

    check()


@pytest.mark.parametrize(("number", "is_filled"), [("1.0", True), ("-math.inf", True), ("-1e9", False)])
def test_a_number_that_half_cannot_hold_is_not_filled_in(number, is_filled):
    if Release.of(torch.__version__) >= (2, 15):
        pytest.skip("from torch 2.15 on, the number is not uploaded")
    code = f"def f(x, rows):\n    x[rows] = {number}\n    return x\n"
    result = fixed(code, lambda: (cuda(4), torch.arange(2, device="cuda")))
    assert ("new_full" in result.code) == is_filled
    assert_same_on_sim(result, torch.zeros(4).half(), torch.arange(2))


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
        assert_same_on_sim(result, x.requires_grad_(), picks)

    check()


@pytest.mark.parametrize("expression", ["x[[True, False]]", "x[:, [[0, 1], [1, 0]]]"])
def test_other_lists_are_left(expression):
    assert_left(f"def f(x):\n    return {expression}\n", lambda: [cuda(2, 2)])


def test_another_caller_may_give_any_other_index():
    result = fixed("def f(x, index):\n    return x[index]\n", lambda: (cuda(2, 2), [1, 0]))
    x = torch.arange(4.0).view(2, 2)
    for index in ([True, False], [], 1, slice(1), (0, 1), ([0, 1], [1, 0]), None, x > 1, torch.tensor(1)):
        assert_same(result, x, index)
        assert_same_on_sim(result, x, index)


def test_indices_are_uploaded_once_where_they_are_made():
    code = """
        def f(x):
            y = x * 2
            pairs = torch.randperm(2), torch.randperm(2)
            return y[pairs] + y.exp()[pairs]
    """
    result = fixed(code, lambda: [cuda(2, 2)])
    assert "return y[pairs] + y.exp()[pairs]" in result.code
    assert_same_on_sim(result, torch.randn(2, 2))


def test_an_index_that_its_maker_may_change_is_uploaded_at_each_use():
    code = """
        def f(x):
            y, kept = x * 2, [0]
            rows = (lambda: kept)()
            first = y[rows]
            kept[0] = 1
            return first + y[rows]
    """
    assert_same_on_sim(fixed(code, lambda: [cuda(2)]), torch.arange(2.0))


def test_constant_indices_are_made_on_the_device_or_before_the_loop():
    code = """
        def f(batches):
            picked = []
            for x in batches:
                picked.append(x[torch.arange(len(x)), 0] + x[:, [2, 0]].sum(1))
            return picked
    """
    result = fixed(code, lambda: [cuda(3, 2, 3)], left=1)
    assert "non_blocking" not in result.code
    for count in (0, 2):
        assert_same(result, torch.randn(count, 2, 3))


def test_a_row_under_a_mask_reaches_the_aliases_whatever_is_assigned():
    code = "def f(x, mask, row):\n    x = x + 0\n    alias = x[:]\n    x[mask] = row\n    return alias\n"
    result = fixed(code, lambda: (cuda(3, 3), cuda(3) > 0, cuda(3)))
    rows = st.sampled_from([(), (3,), (1, 3), (2, 3), (3, 3)]).flatmap(lambda s: tensors(s, [torch.float32]))

    @seeded
    @given(tensors((3, 3), [torch.float32]), masks((3,)) | st.just(torch.tensor([2, 0])), rows)
    def check(x, mask, row):
        assert_same(result, x.requires_grad_(), mask, row.requires_grad_())

    check()


def test_a_conditional_fill_is_unsafe():
    code = """
        def f(x):
            for k in range(2):
                if x[k, 0] > x[k, 1]:
                    x[k, 1:] = -math.inf
            return x
    """
    result = fixed_if("is a view", code, lambda: [torch.tensor([[2.0, 1, 0], [0, 1, 2]], device="cuda")])
    assert_same(result, torch.tensor([[0.0, 1, 2], [2, 1, 0]]))

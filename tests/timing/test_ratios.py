import pytest

from syncbench._timing.ratios import paired_ratio


@pytest.mark.parametrize(("pairs", "low", "high"), [(6, 1, 6), (9, 2, 8), (20, 6, 15), (100, 40, 61)])
def test_the_interval_has_the_ranks_of_the_sign_tests_table(pairs, low, high):
    ratio = paired_ratio([1] * pairs, range(pairs, 0, -1))
    assert (ratio.low, ratio.median, ratio.high) == (low, (pairs + 1) / 2, high)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (0.90, 0.98, "faster"),
        (1.02, 1.50, "slower"),
        (0.98, 1.02, "within noise"),
        (1.002, 1.004, "within noise"),
        (0.99, 1.08, "inconclusive"),
        (0.80, 1.00, "inconclusive"),
    ],
)
def test_verdicts(low, high, verdict):
    assert paired_ratio([1] * 20, [low, high] * 10).verdict == verdict


def test_a_clock_too_coarse_for_a_block_gives_no_ratio():
    assert paired_ratio([1, 0, 1, 1, 1, 1], [1] * 6) is None


def test_a_few_pairs_get_students_interval():
    ratio = paired_ratio([1] * 3, [0.5, 1, 2])  # their logarithms have a deviation of log 2
    assert (ratio.median, ratio.verdict) == (1, "inconclusive")
    assert ratio.high == pytest.approx(2 ** (4.303 / 3**0.5)) == pytest.approx(1 / ratio.low)
    assert paired_ratio([3, 3], [2, 2.01]).verdict == "faster"


def test_one_pair_is_refused():
    with pytest.raises(ValueError, match="at least 2 pairs"):
        paired_ratio([1], [1])

"""Results whose size depends on values."""

import torch

from syncbench._releases import Releases
from syncbench._sim.rules.forms import Call, Hides, Rule, Waits


def _has_elements(call: Call) -> bool:
    return bool(call["self"].numel())


def _unique_waits(call: Call) -> int:
    """Along a dimension the work is Thrust's, and each of its algorithms ends in a wait."""
    if call["dim"] is None:
        return 1
    return 2 + 3 * bool(call["return_inverse"]) + bool(call["return_counts"])


def _sorts_to_search(call: Call) -> bool:
    """torch compares each pair while there are few elements to test against."""
    elements = call["elements"].numel()
    return bool(elements and call["test_elements"].numel() >= int(10 * elements**0.145))


RULES: tuple[Rule, ...] = (
    Waits("nonzero masked_select", "shape", why="The number of true entries is read."),
    Waits(
        "_unique _unique2 unique_consecutive unique_dim unique_dim_consecutive",
        "shape",
        when=_has_elements,
        times=_unique_waits,
        why="The number of distinct entries is read.",
    ),
    Waits("unique_dim", "shape", when=_has_elements, why="Thrust sorts the slices first."),
    Waits("bincount", "shape", when=_has_elements, why="The largest value gives the number of bins."),
    Waits(
        "bincount",
        "error_check",
        when=lambda call: _has_elements(call) and call["self"].dtype != torch.uint8,
        why="The smallest value must not be negative.",
    ),
    Waits(
        "repeat_interleave.Tensor",
        "shape",
        when=lambda call: call["output_size"] is None and call["repeats"].numel(),
        times=2,
        why="The total is read, and the counts are checked for negative ones.",
    ),
    Hides("one_hot", why="Only the CPU checks the range of the classes."),
    Waits(
        "one_hot",
        "shape",
        when=lambda call: call["num_classes"] == -1 and _has_elements(call),
        why="The largest value gives the number of classes.",
    ),
    Waits(
        "isin.Tensor_Tensor isin.Tensor_Tensor_out",
        "shape",
        when=lambda call: _sorts_to_search(call) and not call["assume_unique"],
        times=2,
        why="Both sides are made unique before they are sorted together.",
    ),
    Waits(
        "isin.Tensor_Tensor isin.Tensor_Tensor_out",
        "upload",
        when=_sorts_to_search,
        releases=Releases(until="2.14"),
        why="One entry of the sorted matches is set from the host.",
    ),
    Waits(
        "isin.Scalar_Tensor isin.Scalar_Tensor_out",
        "shape",
        when=lambda call: call["test_elements"].numel() >= 10,
        times=lambda call: 1 if call["assume_unique"] else 3,
        why="The number becomes a tensor of one element, which is searched for as above.",
    ),
)

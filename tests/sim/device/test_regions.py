import random

import numpy as np
import torch

from syncbench._sim.device.regions import Region


def random_view(rng, base):
    view = base.view(rng.choice([(120,), (10, 12), (4, 5, 6), (6, 20)]))
    starts = [rng.randrange(size) for size in view.shape]
    slices = [
        slice(a, rng.randint(a + 1, b), rng.randint(1, 3)) for a, b in zip(starts, view.shape, strict=True)
    ]
    return view[tuple(slices)].permute(rng.sample(range(view.dim()), view.dim()))


def test_overlap_is_exact():
    rng, base, outcomes = random.Random(0), torch.arange(120), []
    for _ in range(3000):
        one, other = random_view(rng, base), random_view(rng, base)
        ones, others = set(one.flatten().tolist()), set(other.flatten().tolist())
        outcomes.append(Region.of(one).overlaps(Region.of(other)))
        assert outcomes[-1] == bool(ones & others)
        assert ones >= others or not Region.of(one).covers(Region.of(other))
    assert 200 < sum(outcomes) < 2800


def test_expanded_and_reversed_views():
    assert Region.of(torch.zeros(4)[1:3].expand(5, 2)) == Region(4, 8)
    backwards = np.zeros(8, np.int16)[5:1:-1]
    assert Region.strided(10, 2, backwards.shape, backwards.strides) == Region(4, 8)

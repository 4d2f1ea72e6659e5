"""Telling updates from optimizer steps. A GAN's two optimizers, or Muon's and Adam's, share one update."""

from array import array
from collections.abc import Iterable, Iterator

from syncbench._capture.journal import Backward, Entry, OptimizerStep


def steps_that_end_updates(entries: Iterable[Entry]) -> Iterator[bool]:
    """For each optimizer step in turn, whether it is the last of its update."""
    optimizers, follows_backward = array("I"), array("B")
    first_step: dict[int, int] = {}
    last_step: dict[int, int] = {}
    saw_backward = False
    for entry in entries:
        if isinstance(entry, Backward):
            saw_backward = True
        elif isinstance(entry, OptimizerStep):
            last_step[entry.optimizer] = len(optimizers)
            first_step.setdefault(entry.optimizer, len(optimizers))
            optimizers.append(entry.optimizer)
            follows_backward.append(saw_backward)
            saw_backward = False

    update: set[int] = set()
    for index, optimizer in enumerate(optimizers[:-1]):
        update.add(optimizer)
        following = optimizers[index + 1]
        take_turns = first_step[following] < last_step[optimizer]  # rather than one replacing the other
        is_last = following in update or (bool(follows_backward[index + 1]) and not take_turns)
        if is_last:
            update.clear()
        yield is_last
    yield True

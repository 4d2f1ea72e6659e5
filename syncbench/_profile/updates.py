"""Where updates begin and end. Only hindsight can tell."""

from array import array
from collections.abc import Iterable, Iterator

from syncbench._capture.journal import Backward, Entry, Forward, OptimizerStep


def places_that_begin_updates(entries: Iterable[Entry]) -> set[int]:
    """Those of the module calls that came before two steps in a row of one optimizer. Maybe none.

    A shape check, or an evaluation without `no_grad`, records gradients too, but it begins no update.
    """
    regular: set[int] = set()
    before_last_step: dict[int, set[int]] = {}
    places: set[int] = set()
    for entry in entries:
        if isinstance(entry, Forward):
            places.add(entry.place)
        elif isinstance(entry, OptimizerStep):
            regular |= places & before_last_step.get(entry.optimizer, set())
            before_last_step[entry.optimizer], places = places, set()
    return regular


def steps_that_end_updates(entries: Iterable[Entry]) -> Iterator[bool]:
    """For each optimizer step in turn, whether it is the last of its update.

    A GAN's two optimizers, or Muon's and Adam's, share one update.
    """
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

"""What to do about a sync: a library's switch where one is known, and otherwise a way to write the code."""

from syncbench._advice.rewrites import ADVICE, BROKEN_GRAPH, STALLS, advice, topic
from syncbench._advice.switches import SWITCHES, Offer, call_paths, switches_for

__all__ = [
    "ADVICE",
    "BROKEN_GRAPH",
    "STALLS",
    "SWITCHES",
    "Offer",
    "advice",
    "call_paths",
    "switches_for",
    "topic",
]

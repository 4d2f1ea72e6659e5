"""Short ways to ask the simulator what a call did."""

import syncbench


def syncs(call):
    with syncbench.watch() as recording:
        call()
    return recording.syncs


def kinds(call):
    return [sync.kind for sync in syncs(call)]


def only(events, cls):
    return [event for event in events if isinstance(event, cls)]

"""One model of the host, its streams and its waits, for simulated runs and for traces.

`simulated` and `recorded` each turn their source into a `Program`. `replay` times it, and `what_if`
replays it again without some of its syncs. `estimate` and `traced` put the answers into a run.
"""

"""Small Kineto traces, written event by event with every time spelled out. Times are microseconds."""

import itertools
import json

from syncbench._traces.reader import read_activities, read_run

MAIN, BACKWARD, SIDE = 1, 2, 3


class BuiltTrace:
    def __init__(self):
        self.events = []
        self._correlations = itertools.count(1)

    def span(self, name, start, end, thread=MAIN, category="cpu_op", **args):
        event = {"ph": "X", "cat": category, "name": name, "pid": 100, "tid": thread, "args": args}
        self.events.append({**event, "ts": start, "dur": end - start})

    def step(self, number, start, end):
        self.span(f"ProfilerStep#{number}", start, end, category="user_annotation")

    def call(self, name, start, end, thread=MAIN):
        correlation = next(self._correlations)
        self.span(name, start, end, thread, "cuda_runtime", correlation=correlation)
        return correlation

    def work(self, correlation, start, end, stream=7, name="gemm", category="kernel", **args):
        self.span(
            name, start, end, stream, category, correlation=correlation, stream=stream, device=0, **args
        )
        self.events[-1]["pid"] = 0

    def launch(self, at, runs, *, returns=None, thread=MAIN, **work):
        self.work(self.call("cudaLaunchKernel", at, returns or at + 5, thread), *runs, **work)

    def unlaunched(self, runs, **work):
        self.work(next(self._correlations), *runs, **work)

    def copy(self, way, call, runs, nbytes=4, stream=7, thread=MAIN):
        correlation = self.call("cudaMemcpyAsync", *call, thread)
        self.work(correlation, *runs, stream, f"Memcpy {way}", "gpu_memcpy", bytes=nbytes)

    def sync(self, site, start, end, name="cudaStreamSynchronize", thread=MAIN):
        """The operator around it is named `site`, and so the site is too."""
        self.span(site, start, end, thread)
        return self.call(name, start, end, thread)

    def detail(self, correlation, kind, at, **args):
        """What newer profilers can record of a sync or of a wait between streams."""
        self.work(correlation, at, at, name=kind, category="cuda_sync", cuda_sync_kind=kind, **args)

    def save(self, path, **metadata):
        path.write_text(json.dumps({"schemaVersion": 1, **metadata, "traceEvents": self.events}))
        return path

    def run(self, folder):
        return read_run(self.save(folder / "trace.json"))

    def activity(self, folder):
        [activity] = read_activities(self.save(folder / "trace.json"))
        return activity


def savings(run):
    return {site.op: site.saving for site in run.sites}

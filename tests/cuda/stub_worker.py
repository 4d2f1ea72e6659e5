"""Runs tests in a second pytest process that has the stub preloaded, and reports each as if it had run here.

The stub must be loaded before torch, so no fixture can provide it. One worker serves a whole session.
"""

import json
import os
import subprocess
import sys
import tempfile

import pytest
from _pytest.runner import runtestprotocol

from tests.support import NULLCUDA, ROOT

_PIPES = "SYNCBENCH_TEST_PIPES"


class Worker:
    def __init__(self, config, files):
        self._config = config
        (their_requests, requests), (reports, their_reports) = os.pipe(), os.pipe()
        self._requests, self._reports = open(requests, "w"), open(reports)  # noqa: SIM115
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        self._process = subprocess.Popen(
            [NULLCUDA, sys.executable, "-m", "pytest", "-p", __name__, "-p", "no:cacheprovider", *files],
            cwd=ROOT,
            env={
                **environment,
                _PIPES: f"{their_requests} {their_reports}",
                "OMP_NUM_THREADS": "1",
                "NULLCUDA_KERNEL_US": "0",
            },
            pass_fds=[their_requests, their_reports],
            stdout=self._output,
            stderr=subprocess.STDOUT,
        )
        os.close(their_requests)
        os.close(their_reports)

    @property
    def is_alive(self):
        return self._process.poll() is None

    def run(self, item):
        """The reports of its set-up, call and teardown."""
        print(item.nodeid, file=self._requests, flush=True)
        if line := self._reports.readline():
            load = self._config.hook.pytest_report_from_serializable
            reports = [load(config=self._config, data=data) for data in json.loads(line)]
            for report in reports:
                if isinstance(report.longrepr, list):  # a skip's, which JSON has no tuple for
                    report.longrepr = tuple(report.longrepr)
            return reports
        code = self._process.wait()
        self._output.seek(0)
        text = f"The stub's process ended with code {code}:\n{self._output.read()[-5000:]}"
        return [
            pytest.TestReport(item.nodeid, item.location, {}, "failed", text, "call"),
            pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "teardown"),
        ]

    def close(self):
        self._requests.close()
        self._process.wait()
        self._reports.close()
        self._output.close()


# The rest is the worker's own plugin.


def pytest_runtestloop(session):
    config, items = session.config, {item.nodeid: item for item in session.items}
    reading, writing = map(int, os.environ[_PIPES].split())
    os.set_inheritable(writing, False)  # or a test's child would keep the pipe open after a crash
    with open(reading) as requests, open(writing, "w") as answers:
        for line in requests:
            reports = runtestprotocol(items[line.rstrip("\n")], log=False)
            dump = config.hook.pytest_report_to_serializable
            print(
                json.dumps([dump(config=config, report=each) for each in reports]), file=answers, flush=True
            )
    return True

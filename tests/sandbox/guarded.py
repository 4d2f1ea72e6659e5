"""Choosing the guard that a test runs under."""

import functools
import os

import pytest

from syncbench._sandbox import guards

_works = functools.cache(guards._works)


def require(guard):
    if not _works(guard):
        give_up = pytest.fail if os.environ.get("SYNCBENCH_REQUIRE_SANDBOX") else pytest.skip
        give_up(f"this system has no {guard}")


def use(guard, monkeypatch):
    require(guard)
    monkeypatch.setattr(guards, "available", lambda: guard)

"""Profiling a program from a test that is marked `gpu`, and so has a GPU or the stub already."""

import sys
from pathlib import Path

from syncbench._options import RunOptions
from syncbench._profile.program import profile

PROGRAMS = Path(__file__).with_name("programs")


def profiled(*arguments, cwd=None, env=None, **options):
    """As the command does, but with no reports to draw."""
    options = RunOptions(**{"backend": "cuda", "measure": "profile", "timeout": 400, **options})
    run = profile([sys.executable, *map(str, arguments)], options, cwd=cwd, env=env)
    assert not run.partial, run.failure
    return run


def site_of(run, statement):
    [site] = (site for site in run.sites if site.statement == statement)
    return site

"""Running cases from start to end."""

import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from syncbench._capture import backends
from syncbench._model.estimate import add_estimates, add_sweep
from syncbench._model.gpus import gpu_profile
from syncbench._options import RunOptions
from syncbench._record import environment
from syncbench._record.result import FORMAT, Case, Result, Run
from syncbench._runner.checks import add_output_check, own_check
from syncbench._runner.counting import CountingPass
from syncbench._runner.definition import Definition, fresh
from syncbench._runner.exhibits import add_exhibit
from syncbench._runner.failures import Attempt, one_line
from syncbench._runner.files import CaseFile, find_cases
from syncbench._runner.same_outputs import Outputs
from syncbench._secrets import redact_command


def run_cases(
    names_or_files: Sequence[str | Path],
    *,
    backend: str,
    gpu: str | None = None,
    out: Path | None = None,
    counts_only: bool = False,
    progress: Callable[[str], None] = lambda doing: None,
) -> Result:
    """Run the cases, or with none named the built-in ones. A variant that raises gives a partial run.

    `out` receives the profiler's traces. `counts_only` leaves out all times, plots and tables.
    """
    files = find_cases(names_or_files)
    gpu = gpu_profile(gpu).name
    cases: list[_RunningCase] = []
    try:
        with backends.running(backend, options=RunOptions(gpu=gpu)) as active:
            cases = [_RunningCase(file, active, gpu, counts_only, progress) for file in files]
            for case in cases:  # all of them first, so that a mistake in the last is not found late
                case.load()
            for case in cases:
                case.count_and_check()
        if active.name == "cuda" and not counts_only:
            with backends.running("cuda", instrumented=False):
                for case in cases:
                    case.time(with_sweep=out is not None)
            # Last, since CUPTI stays attached once a profiler has run, and slows the host.
            with backends.running("cuda") as active:
                for case in cases:
                    case.profile(active, out)
    except KeyboardInterrupt:
        started = [run for case in cases for run in case.runs]
        if not started:
            raise
        _mark_partial(started[-1], "interrupted")
    words = ["syncbench", "run", "--backend", "cuda", *(_portable(file) for file in files if names_or_files)]
    return Result(
        format=FORMAT,
        runs=[run for case in cases for run in case.runs],
        cases=[case.record for case in cases if case.runs],
        confirm_command=shlex.join(redact_command(words)),
    )


@dataclass
class _RunningCase:
    file: CaseFile
    backend: backends.Backend
    gpu: str
    counts_only: bool
    progress: Callable[[str], None]
    runs: list[Run] = field(default_factory=list)
    record: Case = field(init=False)
    _definition: Definition | None = None
    _outputs: dict[str, Outputs] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.record = Case(name=self.file.name, summary=one_line(self.file.summary))

    def load(self) -> None:
        with self._attempt("import") as attempt, fresh(self.file) as loaded:
            self._definition = loaded
        if attempt.failure:
            run = Run(
                name=self.file.name, variant="import", source=self.backend.name, steps=0, sites=[], checks=[]
            )
            _mark_partial(self._keep(run), attempt.failure)

    def count_and_check(self) -> None:
        if not (definition := self._definition):
            return
        for variant in definition.variants:
            run = self._count(variant)
            for check in () if run.partial else definition.checks:
                with self._attempt(f"{check} of {variant}") as attempt, fresh(self.file) as loaded:
                    run.checks.append(own_check(loaded, check, variant))
                _mark_partial(run, attempt.failure)
        for run in self.runs:
            with self._attempt(f"comparing the outputs of {run.variant}") as attempt:
                add_output_check(run, definition, self._outputs)  # runs the outputs' own __eq__
            _mark_partial(run, attempt.failure)
        self._outputs.clear()
        if not self.counts_only and not any(run.partial for run in self.runs):
            self._add_exhibits(definition)

    def time(self, *, with_sweep: bool) -> None:
        from syncbench._runner.measuring import add_times  # sim need not load the trace reader

        # A ratio is read as one to the first variant, so no other may take its place.
        if self.runs and not self.runs[0].partial:
            self.progress(f"{self.file.name}: timing")
            add_times(self.file, [run for run in self.runs if not run.partial], with_sweep=with_sweep)

    def profile(self, backend: backends.Backend, out: Path | None) -> None:
        from syncbench._runner.measuring import add_profile

        for run in self.runs:
            if not run.partial:
                self.progress(f"{self.file.name}: profiling {run.variant}")
                add_profile(self.file, run, backend.session, out)

    def _count(self, variant: str) -> Run:
        assert self._definition
        is_modelled = self.backend.name == "sim" and not self.counts_only
        counting = CountingPass(self.backend, for_model=is_modelled)
        self.backend.session.notes.clear()  # a session gives each note once, but each run needs its own
        try:
            with self._attempt(variant) as attempt, fresh(self.file) as loaded:
                counting.run(loaded, variant)
        finally:  # also after an interrupt
            run = self._keep(
                counting.fold.run(name=self.file.name, variant=variant, source=self.backend.name)
            )
            run.used_device = counting.used_device
            run.notes = list(dict.fromkeys([*self.backend.session.limits, *run.notes]))
            run.undercounts = bool(self.backend.session.blind_spots)
        if attempt.failure:
            _mark_partial(run, attempt.failure)
            return run
        self._outputs[variant] = counting.outputs
        if (queued_ms := self._definition.queued_ms) is not None:
            run.queued_us = 1000 * queued_ms
        if is_modelled:
            add_estimates(run, counting.window.events, self.gpu)
            if queued_ms is not None:
                add_sweep(run, counting.window.events, self.gpu)
        return run

    def _add_exhibits(self, definition: Definition) -> None:
        for name in definition.exhibits:
            with self._attempt(name) as attempt, fresh(self.file) as loaded:
                add_exhibit(self.record, loaded, name)
            _mark_partial(self.runs[-1], attempt.failure)

    def _keep(self, run: Run) -> Run:
        if run.source == "sim":
            run.environment.gpu = self.gpu
        run.environment = environment.current(run)
        self.runs.append(run)
        return run

    def _attempt(self, doing: str) -> Attempt:
        self.progress(f"{self.file.name}: {doing}")
        return Attempt(self.file.name, doing)


def _mark_partial(run: Run, failure: str | None) -> None:
    if failure:
        run.partial, run.failure = True, run.failure or failure


def _portable(file: CaseFile) -> str:
    """The argument for a reviewer, whose checkout lies elsewhere."""
    if file.is_built_in:
        return file.argument
    if file.path.is_relative_to(Path.cwd()):
        return file.path.relative_to(Path.cwd()).as_posix()
    # A relative path into the home folder would spell it in a form that cannot be hidden.
    home = os.path.expanduser("~")
    enters_home = file.path.is_relative_to(home) and not Path.cwd().is_relative_to(home)
    return str(file.path) if enters_home else file.argument

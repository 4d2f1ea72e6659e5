"""The whole of `syncbench fix`: profile, look at the values, propose, and try."""

import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from syncbench._compare.revisions import confirm_command
from syncbench._compare.workspace import Job, Workspace, workspace
from syncbench._fix import reasons
from syncbench._fix.changes import Patched
from syncbench._fix.counts import Counts
from syncbench._fix.facts import Facts
from syncbench._fix.patch import Patch
from syncbench._fix.proposals import Files, Proposal, marked_up, may_be_rewritten, propose
from syncbench._fix.search import Failure, Found, search
from syncbench._record.result import AGREEING, FORMAT, Fix, KeptEdit, LeftSite, Result, Run, Site, worst_check
from syncbench._same_results.judge import Judge
from syncbench._same_results.trial import Trial
from syncbench._sandbox.git import WORKING_TREE
from syncbench._text.units import counted

_ONLY_LOGGED = (
    "An edit touches a value that may only be logged, and the parameters say nothing of that. "
    "To compare it, write it to a file and name that with --same."
)


@dataclass(frozen=True)
class _Proof:
    run: Run
    edited: Mapping[str, Patched]
    counts: Counts


class _Stopped(Exception):
    """The program fails as it stands, or the user has interrupted a run."""

    def __init__(self, run: Run) -> None:
        self.run = run


def find_fixes(job: Job) -> tuple[Result, Patch]:
    with workspace(job) as space:
        try:
            return _Fixing(space).finish()
        except _Stopped as stop:
            return Result(format=FORMAT, runs=[stop.run]), Patch(space.repository.root, {})


class _Fixing:
    def __init__(self, space: Workspace) -> None:
        self._space = space
        self._before = space.run("before")
        if self._before.run.partial:
            raise _Stopped(self._before.run)
        self._judge = Judge(self._before, lambda: self._run("before again"), space.job.tolerance)
        self._files = Files(space.repository.root, self._before.opened)
        self._reasons: dict[object, str] = {}
        """By `Site.key`."""

    def finish(self) -> tuple[Result, Patch]:
        before, root = self._before.run, self._space.repository.root
        found = search(self._proposals(), self._attempt)
        for proposal, reason in found.rejected.items():
            tried = f"tried an edit that {proposal.edit.summary}, but {reason}"
            self._reasons |= {site.key: tried for site in proposal.sites}
        if not found.proof:
            left = [_left(site, self._reason(site)) for site in before.sites]
            return Result(format=FORMAT, runs=[before], fix=Fix(left=left)), Patch(root, {})
        files = {p: (self._files.original(p).content, new.content) for p, new in found.proof.edited.items()}
        result = Result(format=FORMAT, runs=[before, found.proof.run], fix=self._account(found, found.proof))
        head, working_tree = map(self._space.repository.resolve, ("HEAD", WORKING_TREE))
        result.confirm_command = confirm_command(self._space, head, working_tree.edited())
        if not self._space.job.same and any(proposal.edit.changes_logging for proposal in found.kept):
            found.proof.run.notes.append(_ONLY_LOGGED)
        return result, Patch(root, files)

    def _proposals(self) -> list[Proposal]:
        run = self._before.run
        sites = [site for site in run.sites if not reasons.not_tried(site) and may_be_rewritten(site)]
        if not (targets := self._files.targets(sites)):
            return []
        with tempfile.TemporaryDirectory(dir=self._space.exchange) as folder:
            facts = Facts(Path(folder, "values"))
            probed = self._run("with probes", marked_up(targets, facts), keep_values=False).run
            facts.read_log()
        if probed.partial:  # what it saw is not all that there is to see
            unseen = f"the run that looks at the types of its values failed: {probed.failure}"
            self._reasons = {site.key: unseen for site in sites}
            return []
        proposals, self._reasons = propose(targets, facts, self._files)
        return proposals

    def _attempt(self, proposals: list[Proposal]) -> _Proof | Failure[Proposal]:
        edited = self._files.patched(proposals)
        contents = {path: each.content for path, each in edited.items()}
        after = self._run(f"with {counted(len(proposals), 'edit')}", contents)
        before, run = self._before.run, after.run
        if run.partial:
            return Failure(f"the program failed with it: {run.failure}")
        counts = Counts(before, run, self._files, edited)
        if idle := [proposal for proposal in proposals if counts.fall(proposal) <= 0]:
            return Failure("the syncs did not fall", idle)
        if run.syncs >= before.syncs:
            return Failure("the syncs did not fall")
        if successor := counts.successor(proposals):
            return Failure(f"the wait moved to `{successor.statement or successor.label}`")
        if race := counts.new_race():
            return Failure(f"`{race.later.statement}` then races with `{race.earlier.statement}`")
        if stall := counts.new_stall():
            return Failure(f"`{stall.statement}` then stalls in the driver")
        run.checks += self._judge.checks(after)
        worst = worst_check(run.checks)
        if worst and worst.outcome == "changed":
            return Failure(f"the results changed ({worst.name}: {worst.detail})")
        if not worst or worst.outcome not in AGREEING or not worst.passed:  # no other group would fare better
            why = f"{worst.outcome} ({worst.name}: {worst.detail})" if worst else "not checked"
            return Failure(f"it is not proved, since the results are {why}", proposals)
        run.variant, run.revision = "after", f"{before.revision} + the patch"
        return _Proof(run, edited, counts)

    def _account(self, found: Found[Proposal, _Proof], proof: _Proof) -> Fix:
        counts, before = proof.counts, self._before.run
        edits = [_kept(proposal, counts.fall(proposal)) for proposal in found.kept]
        earlier = {counts.place(site, is_after=False): site for site in before.sites}
        left = []
        for site in proof.run.sites:
            was = earlier.get(counts.place(site, is_after=True))
            left.append(_left(site, self._reason(was) if was else reasons.PUT_OFF))
        return Fix(edits=sorted(edits, key=lambda edit: (edit.file, edit.line)), left=left)

    def _reason(self, site: Site) -> str:
        return reasons.not_tried(site) or self._reasons.get(site.key) or reasons.no_rewrite(site)

    def _run(self, variant: str, edits: Mapping[str, bytes] | None = None, keep_values: bool = True) -> Trial:
        """Without the program's output, which the first run has shown."""
        print(f"syncbench: running {variant}", file=sys.stderr, flush=True)
        trial = self._space.run(variant, edits=edits, keep_values=keep_values, quiet=True)
        if trial.is_interrupted:
            trial.run.partial, trial.run.failure = True, trial.run.failure or "fix was interrupted"
            raise _Stopped(trial.run)
        return trial


def _kept(proposal: Proposal, fall: int) -> KeptEdit:
    site = max(proposal.sites, key=lambda site: site.count)
    where = site if site.repository_path or not site.caller else site.caller
    return KeptEdit(
        rewrite=proposal.rewrite,
        file=where.repository_path or "",
        line=where.line or 0,
        summary=proposal.edit.summary,
        syncs=fall,
        caveat=proposal.edit.caveat,
    )


def _left(site: Site, reason: str) -> LeftSite:
    return LeftSite(site=site.label, syncs=site.count, reason=reason)

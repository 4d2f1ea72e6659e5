"""Verdicts on tensors: those that a program holds at its end, and those that it saved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from syncbench._capture.tensors.summaries import EPSILON, TensorRecord
from syncbench._record.result import Check, Outcome
from syncbench._same_results.gaps import Gap, Pairing, has_moved, paired, share
from syncbench._same_results.rounding import Rounding, drift_of, spread_factor
from syncbench._secrets import redact_text
from syncbench._text.units import clipped, counted, listed

_MOST_NAMED = 3


def not_checked(name: str, reason: str, *, inconclusive: bool = True) -> Check:
    return Check(
        name=name, passed=True, outcome="not checked", detail=reason, reason=reason, inconclusive=inconclusive
    )


@dataclass(frozen=True)
class TensorCheck:
    name: str
    before: Sequence[TensorRecord]
    pairing: Pairing
    rounding: Rounding

    def verdict(self, again: Callable[[], Sequence[TensorRecord] | None], remedy: str) -> Check:
        """`again` gives the tensors of a second run of "before". `remedy` is for a program that varies."""
        beyond = self.rounding.unexplained(self.pairing.gaps)
        lost = [kept for kept in self.pairing.lost if _is_missed(kept)]
        if not (beyond or lost):
            return self._agreement()
        if (second := again()) is None:
            return self._check("changed", f"{_sizes(beyond, lost)}; no second run tells whether it repeats")
        spread = paired(self.before, second)
        unsteady = {id(kept) for kept in spread.lost}
        outliers = [
            gap
            for gap in _beyond_spread(beyond, spread.gaps + spread.plain_numbers)
            if id(gap.before) not in unsteady
        ]
        missed = [kept for kept in lost if id(kept) not in unsteady]
        varying = [gap for gap in spread.gaps if not gap.is_equal]
        if not (outliers or missed):
            also = f" ({_sizes(varying, [], most=1)})" if varying else ""
            detail = f"{_sizes(beyond, lost)}; two runs of before differ about as much{also}: {remedy}"
            return self._check("not deterministic", detail)
        rerun = "two runs of before differ far less" if varying else "two runs of before agree"
        return self._check("changed", f"{_sizes(outliers, missed)}; {rerun}")

    def _agreement(self) -> Check:
        gaps, rounding = self.pairing.gaps, self.rounding
        differing = [gap for gap in gaps if not gap.is_equal]
        if differing and rounding.is_past_telling:
            detail = (
                f"the difference began as rounding, and grew to {rounding.drift:.1e} of how far training "
                f"moved the model in {counted(rounding.updates, 'update')}. A real change could hide in "
                "that: compare fewer updates with --max-updates, or accept it with --tolerance"
            )
            return self._not_checked("rounding has grown as large as a real change", detail)
        gone = [kept for kept in self.pairing.lost if kept.role == "copy" and _has_evolved(kept)]
        hidden = [kept for kept in self.pairing.unread if kept.role in ("trained", "saved")]
        if gone or hidden or not gaps:
            agree = f"{counted(len(gaps), 'tensor')} could be compared, and none changed"
            reason = "after has no counterpart to a copy of the weights" if gone else "some cannot be read"
            return self._not_checked(reason, agree if gaps else "no tensor could be compared")
        if not differing:
            return self._check("same", f"{counted(len(gaps), 'tensor')}, equal bit for bit")
        detail = f"{len(differing)} of {counted(len(gaps), 'tensor')} differ"
        if sized := [gap for gap in differing if gap.distance]:
            if moving := [gap for gap in gaps if gap.moved]:
                detail += f", together by {drift_of(moving):.1e} of how far training moved them"
            detail += f". The most: {_sizes(sized, [], is_counted=False)}"
        if noisy := [gap.before for gap in differing if gap.noise]:
            detail += (
                f". Left out, since their gradients are only rounding error: elements of {_names(noisy)}"
            )
        return self._check("equal up to rounding", detail)

    def _check(self, outcome: Outcome, detail: str) -> Check:
        detail = ". ".join([detail, *self._left_out()])
        return Check(name=self.name, passed=outcome != "changed", outcome=outcome, detail=detail)

    def _not_checked(self, reason: str, detail: str) -> Check:
        return replace(self._check("not checked", detail), reason=reason, inconclusive=True)

    def _left_out(self) -> Iterator[str]:
        pairing = self.pairing
        if lost := [kept for kept in pairing.lost if not _is_missed(kept)]:
            yield f"Only before has {_names(lost)}"
        if pairing.added:
            yield f"Only after has {_names(pairing.added)}"
        if pairing.unread:
            yield f"Could not be read: {_names(pairing.unread)}"


def _is_missed(kept: TensorRecord) -> bool:
    """Whether to lose it is a change. A fix may well drop a constant, or count on the host instead."""
    is_counter = kept.end is not None and (kept.end.dtype not in EPSILON or len(kept.end.sketch) == 8)
    if kept.role == "copy" or (kept.role == "buffer" and is_counter):
        return False
    return kept.role == "saved" or _has_evolved(kept)


def _has_evolved(kept: TensorRecord) -> bool:
    return has_moved(kept) and not kept.is_snapshot


def _beyond_spread(gaps: list[Gap], spread: list[Gap]) -> Iterator[Gap]:
    twins = {id(gap.before): gap for gap in spread}
    # One tensor may happen to repeat better than its model does.
    drift = drift_of([gap for gap in spread if gap.moved and gap.epsilon and not gap.mismatch])
    for gap in gaps:
        twin = twins.get(id(gap.before))
        if twin is None or twin.mismatch:
            continue
        usual = max(twin.distance, drift * gap.moved if gap.epsilon else 0.0)
        if gap.mismatch or not usual or gap.distance > spread_factor(gap.elements) * usual:
            yield gap


def _sizes(
    gaps: list[Gap], lost: list[TensorRecord], most: int = _MOST_NAMED, is_counted: bool = True
) -> str:
    """The tensors that differ most."""
    ranked = sorted(gaps, key=lambda gap: (not gap.mismatch, -share(gap.distance, gap.moved or gap.size)))
    parts = [f"only before has {_names(lost)}"] * bool(lost)
    units: set[str] = set()
    for gap in ranked[:most]:
        unit = "how far training moved it" if gap.moved else "its size"
        if gap.mismatch or not (gap.distance and (gap.moved or gap.size)):
            parts.append(f"{_name(gap.before)} {gap.mismatch or 'differs'}")
        else:
            size = f"{gap.distance / (gap.moved or gap.size):.2g}"
            is_plain = units == {unit}
            parts.append(
                f"{_name(gap.before)} " + (f"by {size}" if is_plain else f"differs by {size} of {unit}")
            )
            units.add(unit)
    if is_counted and most > 1 and len(ranked) > most:
        parts.append(f"and {len(ranked) - most} more")
    return ", ".join(parts)


def _name(kept: TensorRecord) -> str:
    return clipped(redact_text(kept.name), 120)


def _names(tensors: Sequence[TensorRecord]) -> str:
    return listed(list(dict.fromkeys(map(_name, tensors))), most=_MOST_NAMED)

"""Syncs that take the place of others: the same one in another loop, or a read put off or batched."""

from syncbench._diff.statements import reads_from
from syncbench._gate.findings import Finding
from syncbench._gate.pairs import Pair

_ROUNDING = 1.001


def follow_moves(pairs: list[Pair]) -> None:
    """A sync that left one loop for the loop around it, or for one inside it, is judged by the outer one."""
    for pair in pairs:
        for other in pairs:
            # What ran once has no rate that a loop could keep.
            moved_in = other in pair.outwards(now=True) and not other.is_whole_run
            outer = other if moved_in else pair
            if (
                other is not pair
                and outer.old
                and outer.new
                and (moved_in or pair in other.outwards(now=False))
            ):
                _follow(other, pair, outer)


def _follow(left: Pair, entered: Pair, outer: Pair) -> None:
    for arrived in (finding for finding in entered.findings if finding.status == "new"):
        gone = (each for each in left.findings if each.status == "gone" and arrived.is_like(each.statement))
        if departed := next(gone, None):
            left.findings.remove(departed)
            arrived.was, arrived.was_in, arrived.recorded = departed.was, departed.was_in, departed.recorded
            arrived.is_respelled = arrived.has_moved = True
            was, now = outer.in_a_pass(arrived)
            arrived.status = (
                "higher" if now > was * _ROUNDING else "lower" if was > now * _ROUNDING else "same"
            )


def take_over(pairs: list[Pair]) -> None:
    """A rise passes if it is about values that other sites read before, and those fell by more."""
    fallen = [(pair, each) for pair in pairs for each in pair.findings if each.status in ("gone", "lower")]
    unspent = {finding: 1.0 for _, finding in fallen}
    for pair in pairs:
        # A loop that was added only to read is no stage of the program, as an evaluation is.
        is_added = pair.old is None and pair.new and pair.new.budget.role == "plain"
        level = pair.new_parent if is_added else pair
        if not (level and level.old and level.new):
            continue
        inside = [finding for where, finding in fallen if level in where.outwards(now=False)]
        for risen in (
            each for each in pair.findings if each.status in ("new", "higher") and not each.loop_change
        ):
            givers = _givers(risen, inside)
            was, now = level.in_a_pass(risen)
            freed = sum(unspent[each] * _fall(level, each) for each in givers)
            if givers and freed > max(now - was, 0) * _ROUNDING:
                risen.status, risen.takes_over_from = "successor", [each.statement for each in givers]
                for each in givers:
                    unspent[each] *= 1 - max(now - was, 0) / freed


def _fall(level: Pair, finding: Finding) -> float:
    was, now = level.in_a_pass(finding)
    return max(was - now, 0)


def _givers(risen: Finding, fallen: list[Finding]) -> list[Finding]:
    """None if the statement has gained any sync that is about something else."""
    fallen = [
        each for each in fallen if not each.is_out_of_reach and each.statement.stall == risen.statement.stall
    ]
    loop = risen.loop.id if risen.loop else ""
    syncs = [set(values.split()) for site in risen.sites for values in site.gathers.get(loop, ())]
    related = [[each for each in fallen if _is_related(risen, values, each)] for values in syncs or [set()]]
    if related.count([]) > (risen.was.most if risen.was else 0):
        return []
    return list(dict.fromkeys(each for givers in related for each in givers))


def _is_related(risen: Finding, values: set[str], fallen: Finding) -> bool:
    reads = {value for budget in fallen.recorded for value in budget.reads.split()}
    if values and reads:
        return not values.isdisjoint(reads)
    # A case, or a baseline of an older format, has only the statements to go by.
    new, old = risen.identity, fallen.identity
    return (new.file, new.function) == (old.file, old.function) and reads_from(new.statement, old.statement)

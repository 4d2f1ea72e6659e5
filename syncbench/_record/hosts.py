"""Joining the results that the hosts of one distributed job saved."""

from pathlib import Path

from syncbench._errors import UsageError
from syncbench._record.merge import merge_ranks
from syncbench._record.result import FORMAT, Result


def merge_hosts(results: list[tuple[Path, Result]]) -> Result:
    first_path, first = results[0]
    if len(results) == 1:
        return first
    holder_of: dict[int, Path] = {}
    for path, result in results:
        if len(result.runs) != 1:
            raise UsageError(f"{path}: holds {len(result.runs)} runs, so it is not one host's part of a job")
        run, first_run = result.runs[0], first.runs[0]
        if (run.name, run.source) != (first_run.name, first_run.source):
            raise UsageError(
                f"{path}: holds {run.name} on {run.source}, "
                f"but {first_path} holds {first_run.name} on {first_run.source}"
            )
        for rank in [rank.rank for rank in run.ranks] or [0]:
            if rank in holder_of:
                raise UsageError(
                    f"{path}: holds rank {rank}, as {holder_of[rank]} does: "
                    "`report` merges the hosts of one job, and `compare` sets two runs side by side"
                )
            holder_of[rank] = path
    merged = merge_ranks([result.runs[0] for _, result in results])
    merged.parameters_digest = None  # it would describe one host alone
    if missing := max(holder_of) + 1 - len(holder_of):
        merged.notes.append(f"The results lack {missing} of ranks 0 to {max(holder_of)}.")
    return Result(format=FORMAT, runs=[merged], confirm_command=first.confirm_command)

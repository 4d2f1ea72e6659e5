from pathlib import Path
from typing import Annotated

import typer

from syncbench._cli.options import MaxSize, Out, Top

Results = Annotated[
    list[Path],
    typer.Argument(
        metavar="RESULT ...", help="A result.json, or a folder that holds one.", show_default=False
    ),
]


def report(results: Results, out: Out = None, top: Top = None, max_size: MaxSize = None) -> None:
    """Show a saved result again.

    Several results are merged, as the hosts of one distributed job.

    \b
    Examples:
      syncbench report syncs/result.json --out again
      syncbench report host0/result.json host1/result.json --out job
    """
    from syncbench._record.hosts import merge_hosts
    from syncbench._record.store import load
    from syncbench._render.publish import prepare, publish

    paths = [path / "result.json" if path.is_dir() else path for path in results]
    result = merge_hosts([(path, load(path, max_bytes=max_size)) for path in paths])
    prepare(out)
    publish(result, out, top)

"""The `syncbench` command."""

import signal
import sys
from typing import Annotated

import typer

import syncbench
from syncbench._cli.check import check
from syncbench._cli.compare import compare
from syncbench._cli.doctor import doctor
from syncbench._cli.fix import fix
from syncbench._cli.options import TakesProgram
from syncbench._cli.profile import profile
from syncbench._cli.report import report
from syncbench._cli.run import run
from syncbench._cli.selfcheck import selfcheck
from syncbench._cli.trace import trace
from syncbench._errors import ExitCode, UsageError

app = typer.Typer(
    name="syncbench",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help starts several times faster
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"syncbench {syncbench.__version__}")
        raise typer.Exit


@app.callback()
def _overview(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find where a PyTorch program makes the host wait for the GPU, with a GPU or without one.

    \b
    Examples:
      syncbench run
      syncbench profile -- python train.py
      syncbench fix -- python train.py
      syncbench trace trace.json.gz
      syncbench compare main... . --out evidence -- python train.py
      syncbench check --baseline syncs.json -- python train.py

    Exit codes: 0 fine, 1 a gate or check failed, 2 bad usage or input, 3 the profiled program failed.
    """


app.command()(run)
app.command(cls=TakesProgram)(profile)
app.command()(trace)
app.command(cls=TakesProgram)(compare)
app.command(cls=TakesProgram)(fix)
app.command(cls=TakesProgram)(check)
app.command()(report)
app.command()(selfcheck)
app.command()(doctor)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwind as for Ctrl-C, so that clean-ups run
    try:
        app(prog_name="syncbench")
    except UsageError as error:
        print(f"syncbench: {_one_plain_line(str(error))}", file=sys.stderr)
        sys.exit(ExitCode.BAD_INPUT)


def _one_plain_line(text: str) -> str:
    """A message names a file, and a file's name can hold line breaks and escape codes."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)

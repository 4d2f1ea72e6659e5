"""The options that several commands share."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from syncbench._capture import backends
from syncbench._errors import UsageError

_PROGRAM = "syncbench.program"
_SIZE = re.compile(r"(\d+(?:\.\d+)?) ?([KMGT]?)i?B?", re.IGNORECASE)


def _gpu_name(name: str | None) -> str | None:
    if name is None:
        return None
    from syncbench._model.gpus import gpu_profile

    return gpu_profile(name).name


def _seconds(seconds: float | None) -> float | None:
    if seconds is not None and not (math.isfinite(seconds) and seconds > 0):
        raise UsageError(f"--timeout {seconds:g}: give a number of seconds above 0")
    return seconds


def _step_line(text: str | None) -> str | None:
    from syncbench._capture.loops.step_line import checked

    return None if text is None else checked(text)


def _milliseconds(ms: float | None) -> float | None:
    if ms is not None and not 0 < ms < 1e9:
        raise UsageError(f"--step-ms {ms:g}: give a number of milliseconds above 0")
    return ms


def _tolerance(share: float | None) -> float | None:
    if share is not None and not (math.isfinite(share) and share >= 0):
        raise UsageError(f"--tolerance {share:g}: give a share such as 1e-3, or 0 for equal bits")
    return share


def _size_in_bytes(text: str) -> int:
    size = _SIZE.fullmatch(text.strip())
    if not size or not float(size[1]):
        raise UsageError(f"--max-size {text!r}: give a size such as 500MB or 40GB")
    return int(float(size[1]) * 1000 ** "_KMGT".index(size[2].upper() or "_"))


Backend = Annotated[
    str,
    typer.Option(
        "--backend",
        metavar="NAME",
        callback=backends.known_name,
        help="cuda for a real GPU, sim for a simulated one, or auto for a GPU if there is one.",
    ),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Write result.json, the reports and the plots there."),
]
Top = Annotated[
    int | None,
    typer.Option(
        "--top", metavar="N", min=0, help="Show N sites, or all for 0. By default, what fits a screen."
    ),
]
Gpu = Annotated[
    str | None,
    typer.Option(
        "--gpu",
        metavar="NAME",
        callback=_gpu_name,
        help="The GPU that sim models: V100, A100 (the default), H100, H200, MI300X, RTX3090, RTX4090 "
        "or RTX5090.",
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        "--timeout",
        metavar="SECONDS",
        callback=_seconds,
        help="Stop the program after this long, keep what was recorded, and exit 3.",
    ),
]
MaxUpdates = Annotated[
    int | None,
    typer.Option("--max-updates", metavar="N", min=1, help="End the program cleanly after N updates."),
]
StepAt = Annotated[
    str | None,
    typer.Option(
        "--step-at",
        metavar="FILE:LINE",
        callback=_step_line,
        help="End a step each time that line is reached, as syncbench.step() would.",
    ),
]
ShapesOnly = Annotated[
    bool,
    typer.Option(
        "--shapes-only",
        help="On sim, skip the arithmetic of large tensors, to run a model at its real size. "
        "What derives from them is invented, so what the program writes is discarded.",
    ),
]
AllowWrite = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-write",
        metavar="PATH",
        help="Let a trial run really write to this file or folder. All runs then share it.",
    ),
]
StepMs = Annotated[
    float | None,
    typer.Option(
        "--step-ms",
        metavar="MS",
        callback=_milliseconds,
        help="On sim, scale all kernels so that a step's device work takes this long.",
    ),
]
Same = Annotated[
    list[Path] | None,
    typer.Option(
        "--same",
        metavar="GLOB",
        help="Files that the program writes, in which any change is a failure, and not only in tensors.",
    ),
]
Bundle = Annotated[
    bool,
    typer.Option("--bundle", help="Copy the untracked scripts that a reviewer needs to reproduce/ in --out."),
]
Tolerance = Annotated[
    float | None,
    typer.Option(
        "--tolerance",
        metavar="X",
        callback=_tolerance,
        help="The difference that still counts as rounding, as a share of how far training moved a tensor. "
        "0 asks for equal bits.",
    ),
]
MaxSize = Annotated[
    int | None,
    typer.Option(
        "--max-size",
        metavar="SIZE",
        parser=_size_in_bytes,
        help="Raise the limit on the unpacked size of an input, as in 40GB.",
    ),
]


class TakesProgram(TyperCommand):
    """A command that ends in `-- COMMAND`. The parser alone would mix those words with its arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            dashes = args.index("--")
            args, ctx.meta[_PROGRAM] = args[:dashes], args[dashes + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND ...]"]


def program_of(context: typer.Context) -> list[str]:
    """The words after `--`. Empty if there was no `--`."""
    program: list[str] | None = context.meta.get(_PROGRAM)
    if program == []:
        raise UsageError("no command after --: give one, as in `-- python train.py`")
    return program or []

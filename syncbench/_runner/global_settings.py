"""The process-wide settings that a script commonly changes, and that must not reach the next variant."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout

import torch


@contextmanager
def settings_restored() -> Iterator[None]:
    with (
        chdir(os.getcwd()),
        redirect_stdout(sys.stdout),
        redirect_stderr(sys.stderr),
        torch.enable_grad(),
        ExitStack() as undo,
    ):
        undo.callback(_restore_default_device, torch.get_default_device())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        # These two change which operators sync.
        undo.callback(
            torch.set_anomaly_enabled, torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()
        )
        if not torch.are_deterministic_algorithms_enabled():
            undo.callback(_end_determinism)
        yield


def _restore_default_device(device: torch.device) -> None:
    if torch.get_default_device() != device:
        torch.set_default_device(None if device.type == "cpu" else device)


def _end_determinism() -> None:
    if torch.are_deterministic_algorithms_enabled():  # the setter imports the compiler, which takes seconds
        torch.use_deterministic_algorithms(False)

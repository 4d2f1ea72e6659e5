"""Remove the syncs of the transformers Trainer's NaN filter, and let `syncbench compare` judge the change.

    python reports/transformers/make.py [OUT]

The installed transformers goes into a scratch git repository, and is itself left alone.
"""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROGRAMS = (HERE.parents[1] / "tests/exams/programs/trainer.py", HERE / "bad_batches.py")

FILTER = """\
                if (
                    self.args.logging_nan_inf_filter
                    and not is_torch_xla_available()
                    and (torch.isnan(tr_loss_step) or torch.isinf(tr_loss_step))
                ):
                    # if loss is nan or inf simply add the average of previous logged losses
                    self._tr_loss += self._tr_loss / (1 + self.state.global_step - self._globalstep_last_logged)
"""  # noqa: E501
WITH_WHERE = """\
                if self.args.logging_nan_inf_filter and not is_torch_xla_available():
                    mean = self._tr_loss / (1 + self.state.global_step - self._globalstep_last_logged)
                    self._tr_loss += torch.where(torch.isfinite(tr_loss_step), {})
"""
BRANCHES = {"fix": "tr_loss_step, mean", "swapped": "mean, tr_loss_step"}
LOGGED_LOSSES = ["--same", "losses.json", "--", "python", "bad_batches.py"]
COMPARISONS = {
    "fix": ["main", "fix", "--", "python", "trainer.py"],
    "fix-losses": ["main", "fix", *LOGGED_LOSSES],
    "swapped-losses": ["main", "swapped", *LOGGED_LOSSES],
}
KEPT = ("pr.md", "pr.png", "report.md", "result.json")


def commit_library(root, file, branches, message, programs):
    """transformers as installed on main, and each branch with its replacements in one file."""

    def git(*arguments):
        # With a fixed author and date, the commits have the same names each time.
        details = {"NAME": "syncbench", "EMAIL": "syncbench@example.invalid", "DATE": "2026-01-01T00:00:00Z"}
        signature = {f"GIT_{who}_{key}": details[key] for who in ("AUTHOR", "COMMITTER") for key in details}
        settings = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "core.compression=0", *arguments]
        subprocess.run(command, cwd=root, env=os.environ | signature | settings, check=True)

    installed = Path(importlib.util.find_spec("transformers").origin).parent
    shutil.copytree(installed, root / "src/transformers", ignore=shutil.ignore_patterns("__pycache__"))
    edited = root / "src/transformers" / file
    source = edited.read_text("utf-8")
    git("init", "--quiet", "--initial-branch=main")
    git("add", "src")
    git("commit", "--quiet", "--message=Add transformers as installed")
    for branch, edits in branches.items():
        git("switch", "--quiet", "--create", branch, "main")
        text = source
        for old, new in edits.items():
            if old not in text:
                sys.exit(f"{installed / file}: this release has other code; perhaps it was fixed upstream")
            text = text.replace(old, new)
        edited.write_text(text, "utf-8")
        git("commit", "--quiet", "--all", f"--message={message}")
    for program in programs:  # untracked, as an author's scripts often are
        shutil.copy(program, root)


def make_repository(root):
    branches = {name: {FILTER: WITH_WHERE.format(choices)} for name, choices in BRANCHES.items()}
    commit_library(root, "trainer.py", branches, "Filter bad losses with torch.where", PROGRAMS)


def compare(root, out, arguments, exit_code=0, kept=KEPT):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(root / "src")}
    command = [sys.executable, "-m", "syncbench", "compare", "--backend", "sim", "--out", out, *arguments]
    if (found := subprocess.run(command, cwd=root, env=environment).returncode) != exit_code:
        sys.exit(f"{out.name}: syncbench compare exited with {found}")
    for file in out.iterdir():
        if file.name not in kept:
            file.unlink()


def main(out):
    with tempfile.TemporaryDirectory() as folder:
        make_repository(Path(folder))
        for name, arguments in COMPARISONS.items():
            compare(Path(folder), out / name, arguments, exit_code=int(name == "swapped-losses"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else HERE)

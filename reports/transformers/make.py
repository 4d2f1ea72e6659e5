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
KEPT = ("report.md", "result.json", "syncs-by-site.png")


def make_repository(root):
    def git(*arguments):
        # With a fixed author and date, the commits have the same names each time.
        details = {"NAME": "syncbench", "EMAIL": "syncbench@example.invalid", "DATE": "2026-01-01T00:00:00Z"}
        signature = {f"GIT_{who}_{key}": details[key] for who in ("AUTHOR", "COMMITTER") for key in details}
        settings = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        command = ["git", "-c", "core.compression=0", *arguments]
        subprocess.run(command, cwd=root, env=os.environ | signature | settings, check=True)

    installed = Path(importlib.util.find_spec("transformers").origin).parent
    shutil.copytree(installed, root / "src/transformers", ignore=shutil.ignore_patterns("__pycache__"))
    trainer = root / "src/transformers/trainer.py"
    source = trainer.read_text("utf-8")
    if FILTER not in source:
        sys.exit(f"{installed}: this release has another NaN filter; perhaps it was fixed upstream")
    git("init", "--quiet", "--initial-branch=main")
    git("add", "src")
    git("commit", "--quiet", "--message=Add transformers as installed")
    for branch, choices in BRANCHES.items():
        git("switch", "--quiet", "--create", branch, "main")
        trainer.write_text(source.replace(FILTER, WITH_WHERE.format(choices)), "utf-8")
        git("commit", "--quiet", "--all", "--message=Filter bad losses with torch.where")
    for program in PROGRAMS:  # untracked, as an author's scripts often are
        shutil.copy(program, root)


def main(out):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_repository(root)
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PYTHONPATH": str(root / "src")}
        for name, arguments in COMPARISONS.items():
            command = [sys.executable, "-m", "syncbench", "compare", "--backend", "sim", "--out", out / name]
            exit_code = subprocess.run([*command, *arguments], cwd=root, env=environment).returncode
            if exit_code != (1 if name == "swapped-losses" else 0):
                sys.exit(f"{name}: syncbench compare exited with {exit_code}")
            for file in (out / name).iterdir():
                if file.name not in KEPT:
                    file.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() if sys.argv[1:] else HERE)

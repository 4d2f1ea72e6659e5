"""Ask `syncbench compare` what the Trainer's fix is worth at the size of Llama-3-8B, on an H100.

python reports/transformers/make_llama.py
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from make import HERE, make_repository

OUT = HERE / "llama"
KEPT = ("report.md", "result.json")

with tempfile.TemporaryDirectory() as folder:
    root = Path(folder)
    make_repository(root)
    shutil.copy(HERE / "llama_trainer.py", root)
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    options = ["--shapes-only", "--gpu", "H100", "--out", OUT, "main", "fix"]
    subprocess.run(
        [sys.executable, "-m", "syncbench", "compare", *options, "--", "python", "llama_trainer.py"],
        cwd=root,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(root / "src")},
        check=True,
    )
for file in OUT.iterdir():
    if file.name not in KEPT and file.suffix != ".png":
        file.unlink()

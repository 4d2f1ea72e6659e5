"""Let `syncbench fix` find by itself how to remove the syncs of the transformers Trainer's NaN filter.

    python reports/transformers/find.py [OUT]

The installed transformers goes into a scratch git repository, and is itself left alone.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from make import HERE, KEPT, LOGGED_LOSSES, make_repository


def main(out):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_repository(root)
        subprocess.run(["git", "switch", "--quiet", "main"], cwd=root, check=True)
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        environment = os.environ | {"PATH": path, "PYTHONPATH": str(root / "src")}
        command = [sys.executable, "-m", "syncbench", "fix", "--unsafe", "--out", out, *LOGGED_LOSSES]
        subprocess.run(command, cwd=root, env=environment, check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        main(Path(sys.argv[1]).resolve())
    else:
        main(HERE / "found")
        for file in (HERE / "found").iterdir():  # the patch goes too, since it is mostly transformers' code
            if file.name not in KEPT:
                file.unlink()

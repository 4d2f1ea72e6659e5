"""Install syncbench for the GitHub action, into an environment of its own: `python install.py FOLDER`.

That environment sees the job's packages, so torch is not fetched again and a case file can import the
project. What is missing or too old is added there alone. The job's Python runs this, whatever its version.
"""

import re
import site
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]


def refuse(reason: str) -> NoReturn:
    print(f"::error title=syncbench::{reason}")
    sys.exit(2)


def release(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def require_torch(requirement: str) -> None:
    """pip is not asked, since it would replace an old torch, and takes 2.11.0a0 for older than 2.11."""
    try:
        found = metadata.version("torch")
    except metadata.PackageNotFoundError:
        found = "none"
    if release(found) < release(requirement):
        refuse(
            f"The action needs {requirement}, and this job has {found}. "
            "Install it in an earlier step. The CPU build is enough for the sim backend."
        )


def main(home: Path) -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        refuse(f"The action needs Python 3.11 or newer, and this job has {sys.version.split()[0]}.")
    import tomllib

    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    [torch] = (each for each in requirements if each.startswith("torch>"))
    require_torch(torch)
    venv.create(home, symlinks=True)
    folders = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
    own = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    (own / "job.pth").write_text("".join(f"import site; site.addsitedir({each!a})\n" for each in folders))
    install = [sys.executable, "-m", "pip", "--python", str(home / "bin" / "python"), "install", "--quiet"]
    subprocess.run([*install, *(each for each in requirements if each != torch)], check=True)
    subprocess.run([*install, "--no-deps", str(ROOT)], check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

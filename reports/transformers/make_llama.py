"""Ask `syncbench compare` what the Trainer's fix is worth at the size of Llama-3-8B, on an H100.

python reports/transformers/make_llama.py
"""

import shutil
import tempfile
from pathlib import Path

from make import HERE, compare, make_repository

with tempfile.TemporaryDirectory() as folder:
    make_repository(Path(folder))
    shutil.copy(HERE / "llama_trainer.py", folder)
    arguments = ["--shapes-only", "--gpu", "H100", "main", "fix", "--", "python", "llama_trainer.py"]
    compare(Path(folder), HERE / "llama", arguments)

"""`random_changes.py SEED FOLDER...` changes files at random, and prints what it saw before and after."""

import contextlib
import hashlib
import mmap
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path


def entries(folders):
    return [path for folder in folders for path in sorted(Path(folder).rglob("*"))]


def digest(folders):
    seen = [(path.name, path.is_file() and path.read_bytes()) for path in entries(folders)]
    return hashlib.sha256(repr(seen).encode()).hexdigest()


def append(path, _):
    with open(path, "a") as file:
        file.write("more")


def fill_by_map(path, _):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[:1] = b"0"


def make_table(path, _):
    with contextlib.closing(sqlite3.connect(f"{path}.db")) as database:
        database.execute("create table t(x)")


def in_shell(line):
    return lambda path, other: subprocess.run(["sh", "-c", line, "sh", path, other], capture_output=True)


CHANGES = [
    append,
    fill_by_map,
    make_table,
    lambda path, _: path.write_text("new"),
    lambda path, _: path.resolve().with_suffix(".new").write_text("new"),
    lambda path, _: os.truncate(path, 1),
    lambda path, _: path.unlink(),
    lambda path, _: shutil.rmtree(path.resolve()),
    lambda path, other: os.replace(path, other),
    lambda path, other: (os.link(path.resolve(), "linked"), append("linked", other)),
    *map(in_shell, ['echo 1 > "$1"', 'echo 1 >> "$1"', 'rm -rf "$1"', 'mv "$1" "$2"', 'cp "$1" "$2"']),
    in_shell('sed -i s/o/0/ "$1"; truncate -s 2 "$2"'),
]

if __name__ == "__main__":
    chance, folders = random.Random(sys.argv[1]), sys.argv[2:]
    before, paths = digest(folders), entries(folders)
    for change in chance.sample(CHANGES * 4, len(CHANGES) * 4):
        with contextlib.suppress(OSError, ValueError, sqlite3.Error):
            change(*chance.sample(paths, 2))
    print(before, digest(folders), flush=True)
    time.sleep(float(os.environ.get("LINGER", 0)))

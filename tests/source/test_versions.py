import importlib
import sys

import pytest

from syncbench._source.versions import library_versions


@pytest.mark.parametrize("file", ["tinylib/__init__.py", "tinylib.py"])
@pytest.mark.parametrize(
    ("folder", "record", "versions"),
    [
        ("site-packages", "tinylib-1.5.dist-info", {"tinylib": "1.5"}),
        ("target", "tinylib-1.5.dist-info", {"tinylib": "1.5"}),
        ("checkout", "tinylib.egg-info", {}),
    ],
)
def test_a_dependency_has_a_version_and_the_users_own_package_has_none(
    tmp_path, monkeypatch, file, folder, record, versions
):
    for name, text in ((file, ""), (f"{record}/METADATA", "Name: tinylib\nVersion: 1.5\n")):
        (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path / folder)
    importlib.import_module("tinylib")
    try:
        assert library_versions([file, "json/decoder.py", "train.py"]) == versions
    finally:
        del sys.modules["tinylib"]

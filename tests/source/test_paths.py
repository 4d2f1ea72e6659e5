import pytest

from syncbench._source.paths import portable_name, repository_path


@pytest.mark.parametrize(
    ("files", "package", "name", "in_repository"),
    [
        (["env/site-packages/lib/a.py"], None, "lib/a.py", None),
        (["repo/env/site-packages/lib/a.py", "repo/.git"], "lib", "lib/a.py", None),
        (["repo/src/lib/a.py", "repo/src/lib/__init__.py", "repo/.git"], None, "lib/a.py", "src/lib/a.py"),
        (["repo/src/space/lib/a.py", "repo/.git"], "space.lib", "space/lib/a.py", "src/space/lib/a.py"),
        (["repo/scripts/a.py", "repo/.git"], None, "scripts/a.py", "scripts/a.py"),
        (["repo/a.py", "repo/__init__.py", "repo/.git"], None, "a.py", "a.py"),
        (["here/scripts/a.py"], None, "scripts/a.py", None),
        (["home/ada/a.py"], None, "~/a.py", None),
    ],
)
def test_a_file_has_the_same_name_on_every_machine(
    tmp_path, monkeypatch, files, package, name, in_repository
):
    monkeypatch.setenv("HOME", str(tmp_path / "home" / "ada"))
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    assert portable_name(tmp_path / files[0], package, tmp_path / "here") == name
    assert repository_path(tmp_path / files[0]) == in_repository

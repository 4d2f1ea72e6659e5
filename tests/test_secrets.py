import pytest

from syncbench._secrets import redact_command, redact_source, redact_text

SECRET = "s3cr3t-Value"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--token", SECRET],
        [f"--token={SECRET}"],
        ["--api-key", SECRET],
        ["--hub_token", SECRET],
        ["--accessKey", SECRET],
        ["--authtoken", SECRET],
        ["--PASSWORD", f"two words {SECRET}"],
        [f"--password=two words {SECRET}"],
        [f"logger.api_key={SECRET}"],
        [f"ANYTHING={SECRET}"],
        [f"https://me:{SECRET}@example.org/data"],
        [f"--data=postgres://me:a@b{SECRET}@example.org/data"],
        [f"https://{SECRET}@example.org/repo.git"],
        [f"https://example.org/data?page=2&access_token={SECRET}&x=1"],
        ["-H", f"Authorization: Bearer {SECRET}"],
        ["--config", f'{{"token": "{SECRET}"}}'],
        ["-c", f"HF_HOME=x python train.py --token {SECRET} --lr 1"],
        ["-c", f"python train.py --api-key='{SECRET}'"],
        [f"hf_{SECRET}abcdefghijklmnop"],
    ],
)
def test_a_secret_leaves_the_command(arguments):
    redacted = redact_command(["python", "train.py", *arguments, "--steps", "4"])
    assert SECRET not in " ".join(redacted)
    assert SECRET not in redact_text(f"refused: {arguments[-1]}", arguments)
    assert redacted[:2] + redacted[-2:] == ["python", "train.py", "--steps", "4"]


def test_harmless_arguments_stay():
    command = "a.py --tokenizer gpt2 --max-tokens 8 --monkey x --use-auth --x=1 https://example.org/a@b"
    assert redact_command(command.split()) == command.split()


@pytest.mark.parametrize(
    "line", ["token = logits.argmax().item()", "if key == 'attention_mask':", "f(key=k.item())"]
)
def test_source_lines_about_tokens_and_keys_stay(line):
    assert redact_source(line) == line


def test_an_error_does_not_repeat_a_secret(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "from-the-environment")
    error = f"ValueError: {SECRET} and from-the-environment were refused"
    assert redact_text(error, ["train", "--token", SECRET]) == "ValueError: *** and *** were refused"


@pytest.mark.parametrize("script", ["train --token {}", "train --api-key='{}'", "ANYTHING={} train"])
def test_an_error_does_not_repeat_a_secret_of_a_shell_script(script):
    assert redact_text(f"{SECRET} was refused", ["sh", "-c", script.format(SECRET)]) == "*** was refused"


def test_an_error_loses_any_long_variable_but_keeps_words_and_paths(monkeypatch, tmp_path):
    for name, value in {"DEPLOYMENT": SECRET, "PROJECT": "transformers", "DATA": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HOME", "/home/ada")
    assert redact_text(f"{SECRET} transformers {tmp_path}") == f"*** transformers {tmp_path}"


def test_a_linked_home_directory_is_hidden_under_both_names(monkeypatch, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    assert redact_source(f"{tmp_path}/link/a {tmp_path.resolve()}/real/b") == "~/a ~/b"


def test_the_home_directory_becomes_a_tilde(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert redact_command(["/home/ada/bin/python", "--data=/home/ada", "/home/adam"]) == [
        "~/bin/python",
        "--data=~",
        "/home/adam",
    ]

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


def test_the_home_directory_becomes_a_tilde(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    assert redact_command(["/home/ada/bin/python", "--data=/home/ada", "/home/adam"]) == [
        "~/bin/python",
        "--data=~",
        "/home/adam",
    ]

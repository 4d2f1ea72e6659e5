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
        ["--api-keys", "first", SECRET],
        ["--secrets", SECRET],
        ["--wandbkey", SECRET],
        ["--HFTokens", SECRET],
        ["--aws-secret-access-key-id", SECRET],
        ["--token-value", SECRET],
        ["--db-connection-string", SECRET],
        ["--slack-webhook-url", f"https://example.org/T0/{SECRET}"],
        ["--notify", f"https://hooks.example.org/services/T0/{SECRET}"],
        ["--notify", f"https://example.org/api/webhooks/1/{SECRET}"],
        [f"+logger.api_keys=[first,{SECRET}]"],
        [f"postgres://me:a/{SECRET}@example.org/data"],
        [f"redis://:{SECRET}/#?@example.org"],
        [f"https://example.org/data?X-Amz-Signature={SECRET}"],
        ["-u", f"me:{SECRET}"],
        ["-c", f"python train.py --api-keys first {SECRET} && true"],
    ],
)
def test_a_secret_leaves_the_command(arguments):
    redacted = redact_command(["python", "train.py", *arguments, "--steps", "4"])
    assert SECRET not in " ".join(redacted)
    assert SECRET not in redact_text(f"refused: {arguments[-1]}", arguments)
    assert redacted[:2] + redacted[-2:] == ["python", "train.py", "--steps", "4"]


@pytest.mark.parametrize(
    "line",
    [
        'get("https://example.org/x?api_key={}", loss.item())',
        "get(f'https://example.org/x?n={{n.item()}}&sig={}')",
        'connect("host=h password={} port=1")',
        'connect("mysql://me:a/{}@h/db")',
        'post(headers={{"X": "Bearer {}"}})',
        'post("https://hooks.example.org/T0/{}")',
        'post(auth=("me", "{}"))',
        'run(["train", "--api-key", "{}"])',
        'os.getenv("WANDB_API_KEY", "{}")',
        'api_key: str = b"{}"',
        'Client(api_keys=["{}"])',
        'wandb.login(key="{}")',
        'api_key: Optional[str]  =  "{}"',
    ],
)
def test_a_secret_leaves_a_source_line(line):
    redacted = redact_source(line.format(SECRET))
    assert SECRET not in redacted
    assert redacted[:4] == line[:4]


def test_harmless_arguments_stay():
    command = "a.py --tokenizer gpt2 --max-tokens 8 --monkey x --use-auth --x=1 https://example.org/a@b"
    command += " --max_new_tokens=100 --eos-token-id 2 --num-key-value-heads 8 --bypass x -u train.py"
    assert redact_command(command.split()) == command.split()


@pytest.mark.parametrize(
    "line",
    [
        "token = logits.argmax().item()",
        "if key == 'attention_mask':",
        "f(key=k.item())",
        'print(f"?token={t.item()}")',
        'd.get("key", "attention_mask")',
        'count(batch, key="attention_mask").item()',
        'pick(sort_key="layer1.0.weight", keys=["input_ids", "val/accuracy"])',
        "rk_steps_Between_outputs_1.item()",
    ],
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

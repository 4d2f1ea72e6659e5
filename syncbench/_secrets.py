"""Keeping secrets and the home directory out of results, which get pasted into public pull requests."""

import functools
import os
import re
from collections.abc import Sequence
from itertools import pairwise

HIDDEN = "***"

_SURE_WORDS = "token|secret|password|passwd|passphrase|credentials?|authorization|apikey|accesskey|secretkey"
_SHORT_WORDS = "key|pass|pwd|auth|cookie|signature|sig|pat|dsn|jwt|webhook"
# The word must end the name, and a short one must stand alone: --tokenizer and --monkey are no secrets.
_SECRET_NAME = rf"(?:(?i:{_SURE_WORDS})|(?:(?<![a-zA-Z])|(?<=[a-z])(?=[A-Z]))(?i:{_SHORT_WORDS}))"
_IS_SECRET_NAME = re.compile(rf"{_SECRET_NAME}$")
_VALUE = r"""(?:"[^"]*"|'[^']*'|[^\s&"',;)}]+)"""
_SECRET_FLAG = re.compile(rf"((?<!\S)--?[\w.-]{{0,100}}?{_SECRET_NAME}[= ]+)(?!--){_VALUE}")
_SECRET_SETTING = re.compile(rf"""({_SECRET_NAME}(?:["']?: ?|=)(?:(?:Bearer|Basic) )?){_VALUE}""")
_SECRET_LITERAL = re.compile(rf"""({_SECRET_NAME}["']?\]? ?[:=] ?)(?:"[^"]{{8,}}"|'[^']{{8,}}')""")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]+(?=@)")
_WELL_KNOWN_TOKEN = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|sk-|xox[abp]-|glpat-|AKIA)(?=[\w-]*[A-Z\d])[\w-]{16,}"
)
_ENVIRONMENT_SETTING = re.compile(r"((?<!\S)[A-Z][A-Z\d_]+=)\S+")
_SHORTEST_SECRET = 6
"""A shorter value, such as the 1 of `--auth 1`, is hidden where it stands but not wherever it recurs."""
_SHORTEST_VARIABLE = 12
"""The same for an environment variable whose name does not give it away."""


def redact_command(command: Sequence[str]) -> list[str]:
    """The command with its secrets hidden, and the values of any environment variables that it sets."""
    redacted = []
    for previous, argument in pairwise(["", *command]):
        name, equals, _ = argument.partition("=")
        if _is_secret_flag(previous) and not argument.startswith("--"):
            redacted.append(HIDDEN)
        elif equals and " " not in name and _IS_SECRET_NAME.search(name):
            redacted.append(f"{name}={HIDDEN}")
        else:
            argument = _SECRET_SETTING.sub(rf"\1{HIDDEN}", argument)
            redacted.append(redact_source(_ENVIRONMENT_SETTING.sub(rf"\1{HIDDEN}", argument)))
    return redacted


def redact_text(text: str, command: Sequence[str] = ()) -> str:
    """Free text, such as an error, that may repeat a secret of the command's or of the environment's."""
    for secret in _known_secrets(command):
        text = text.replace(secret, HIDDEN)
    return redact_source(text)


def redact_source(text: str) -> str:
    """Hide what looks secret in itself. A statement names its site, so no setting may change it."""
    text = _SECRET_FLAG.sub(rf"\1{HIDDEN}", text)
    text = _SECRET_LITERAL.sub(rf'\1"{HIDDEN}"', text)
    text = _WELL_KNOWN_TOKEN.sub(HIDDEN, _URL_CREDENTIALS.sub(HIDDEN, text))
    return _home_pattern(os.path.expanduser("~")).sub("~", text)


@functools.cache
def _home_pattern(home: str) -> re.Pattern[str]:
    """The home directory may be a link, as on clusters, and Python reports some paths resolved."""
    names = sorted({home.rstrip(os.sep), os.path.realpath(home).rstrip(os.sep)} - {""}, key=len, reverse=True)
    return re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, names)) or '~'})(?![\w.-])")


def _is_secret_flag(argument: str) -> bool:
    return argument.startswith("-") and "=" not in argument and bool(_IS_SECRET_NAME.search(argument))


def _may_be_private(value: str) -> bool:
    """Words and paths turn up in errors by chance, and hiding them would only obscure the cause."""
    return len(value) >= _SHORTEST_VARIABLE and not (value.isalpha() or os.path.exists(value))


def _known_secrets(command: Sequence[str]) -> list[str]:
    settings = [*os.environ.items(), *(argument.partition("=")[::2] for argument in command)]
    secrets = {value for name, value in settings if _IS_SECRET_NAME.search(name) and name != "PWD"}
    secrets |= {value for flag, value in pairwise(command) if _is_secret_flag(flag)}
    secrets |= {value for value in os.environ.values() if _may_be_private(value)}
    secrets |= {  # inside one argument, such as the script of `sh -c`
        found[0].removeprefix(found[1]).strip("\"'")
        for part in command
        for pattern in (_SECRET_FLAG, _SECRET_SETTING, _ENVIRONMENT_SETTING)
        for found in pattern.finditer(part)
    }
    secrets |= {login.rpartition(":")[2] for part in command for login in _URL_CREDENTIALS.findall(part)}
    return sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)

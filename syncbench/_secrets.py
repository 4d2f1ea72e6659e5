"""Keeping secrets and the home directory out of results, which get pasted into public pull requests."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

HIDDEN = "***"

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_ANYWHERE = re.compile(
    r"secret(?!ar)|passw(?:or)?d|passphrase|credential|authorization|apikey|webhook"
)
# These must end the name, and a short one must stand alone: --tokenizer and --bypass are no secrets.
_SECRET_AT_THE_END = re.compile(
    r"(?:token|(?<!mon)(?<!don)(?<!tur)(?<!hoc)(?<!hot)key|\b(?:cookie|signature|cred|jwt))s?$"
    r"|\b(?:pass|pwd|pw|o?auth|bearer|sig|sas|pat|dsn|hook ur[li]|conn(?:ection)? str(?:ing)?)$"
)
_WORDS_FOR_THE_THING_ITSELF = re.compile(
    r"(?: (?:url|uri|value|str|string|list|json|data|header|b|base|hex)s?)+$"
)
_COUNTS = re.compile(r"tokens$|\b(?:n|num|max|min) .*keys$")
_ANY_KEY = re.compile(r"(?<!access )(?<!private )\bkeys?$")
_FIELD_NAMES = re.compile(r"""(?:["'](?:(?:[a-z]{1,14}\d{0,2}|\d{1,3})(?:[_./]|(?=["'])))++["'],? ?)+""")
"""The key of a dict, as in `key="layer1.weight"`, is made of words. That of a service never is."""
_COUNT = re.compile(r"[\d._]+[kKMB]?|\d+e\d+")

_NAME = r"(?<![\w.-])(?P<name>[\w.-]++)"
_BARE = r"""(?:"[^"]*"|'[^']*'|[^\s&"',;)}]+)"""
_STRING = r"""[bfru]{0,2}(?:"[^"]*"|'[^']*')"""
_LONG_STRING = r"""[bfru]{0,2}(?:"[^"]{8,}"|'[^']{8,}')"""
_IS_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")


@dataclass(frozen=True)
class _Form:
    """One way to give a name a value."""

    lead: re.Pattern[str]
    value: re.Pattern[str]
    hidden: str = HIDDEN

    def secrets_in(self, text: str) -> Iterator[re.Match[str]]:
        end = 0
        for lead in self.lead.finditer(text):
            value = self.value.match(text, lead.end()) if lead.start() >= end else None
            if value and _is_secret(lead["name"], value[0]):
                end = value.end()
                yield value

    def hide(self, text: str) -> str:
        for value in reversed(list(self.secrets_in(text))):
            text = text[: value.start()] + self.hidden + text[value.end() :]
        return text


def _form(lead: str, value: str, hidden: str = HIDDEN) -> _Form:
    return _Form(re.compile(lead), re.compile(value), hidden)


_SHELL_WORD = r"""(?!--)(?:"[^"]*"|'[^']*'|[^\s&"';)}]+)"""
_FLAGS = (
    _form(
        r"""(?<![^\s"'])(?P<name>-[\w.-]++)(?<=[^s]s) +""", rf"{_SHELL_WORD}(?: +(?![-|<>]){_SHELL_WORD})*"
    ),
    _form(r"""(?<![^\s"'])(?P<name>-[\w.-]++)[= ]+""", _SHELL_WORD),
)
_SETTING = _form(rf"""{_NAME}(?:["']?: ?|=)(?:(?:Bearer|Basic|Token) )?""", rf"\[[^\]]*\]|{_BARE}")
_IN_A_STRING = _form(rf"{_NAME}=", r"""(?![{%])[^\s&"';]+""")
_QUERY = _form(r"[?&;#](?P<name>[\w.-]++)=", r"""(?![{%]s?\b|\{)[^\s&"'#]+""")
_ASSIGNED = r"""["']?\]?(?:: ?[\w.\[\]| ]{1,30}(?==))? *[:=] *"""
_LITERALS = (
    _form(_NAME + _ASSIGNED, _LONG_STRING, f'"{HIDDEN}"'),
    _form(rf"{_NAME}(?i:(?<=password)|(?<=passwd)|(?<=secret)){_ASSIGNED}", _STRING, f'"{HIDDEN}"'),
    _form(rf"{_NAME}{_ASSIGNED}[\[(]", rf"(?:{_STRING}, ?)*{_LONG_STRING}(?:, ?{_STRING})*", f'"{HIDDEN}"'),
    # A flag in a list of arguments, or the default of an environment variable.
    _form(
        r"""["'](?P<name>--[\w.-]++|[A-Z\d_]++)["'], ?(?:default=)?""",
        rf"""(?!["']--){_STRING}""",
        f'"{HIDDEN}"',
    ),
)
_URL_CREDENTIALS = re.compile(r"""(?<=://)(?:[^/\s:"']*:[^\s"']{0,500}|[^/\s]+)(?=@)""")
_SECRET_IN_ITSELF = re.compile(
    r"""
      \b(?:hf_|gh[pousr]_|github_pat_|[sr]k[-_]|xox[a-z]-|xapp-|glpat-|AKIA|ASIA|AIza|pypi-|npm_|wandb_v1_)
        (?=[\w-]*[A-Z\d])(?:(?<!_)|(?<!k_)|(?=live_|test_))[\w-]{16,}
    | \beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*  # a JSON web token
    | (?<=Bearer\ )[\w.~+/=-]{8,}
    | (?<=/bot)\d{6,}:[\w-]{20,}
    """,
    re.VERBOSE,
)
_WEBHOOK = re.compile(
    r"""(://(?:[\w-]+\.)*(?:web)?hooks?\.[\w.:-]+/|://[\w.:-]+(?:/[\w.-]+){0,4}?/webhook\w*/)[^\s"']+"""
)
_LOGIN = re.compile(r"((?<!\S)(?:-u|--user|--login)[= ][^\s:]+:)\S+")
_ENVIRONMENT_SETTING = re.compile(r"((?<!\S)[A-Z][A-Z\d_]+=)\S+")
_SHORTEST_SECRET = 6
"""A shorter value, such as the 1 of `--auth 1`, is hidden where it stands but not wherever it recurs."""
_SHORTEST_VARIABLE = 12
"""The same for an environment variable whose name does not give it away."""


def redact_command(command: Sequence[str]) -> list[str]:
    """The command with its secrets hidden, and the values of any environment variables that it sets."""
    secrets = dict(_secret_arguments(command))
    return [
        argument.removesuffix(secrets[index]) + HIDDEN if index in secrets else _redact_argument(argument)
        for index, argument in enumerate(command)
    ]


def _redact_argument(argument: str) -> str:
    argument = _SETTING.hide(redact_source(argument))
    return _ENVIRONMENT_SETTING.sub(rf"\1{HIDDEN}", argument)


def redact_text(text: str, command: Sequence[str] = ()) -> str:
    """Free text, such as an error, that may repeat a secret of the command's or of the environment's."""
    for secret in _known_secrets(command):
        text = text.replace(secret, HIDDEN)
    return redact_source(text)


def redact_source(text: str) -> str:
    """Hide what looks secret in itself. A statement names its site, so no setting may change it."""
    text = _URL_CREDENTIALS.sub(HIDDEN, text)
    for form in (*_FLAGS, *_LITERALS, _QUERY):
        text = form.hide(text)
    text = _IS_QUOTED.sub(lambda string: _IN_A_STRING.hide(string[0]), text)
    for pattern in (_WEBHOOK, _LOGIN):
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return _home_pattern(os.path.expanduser("~")).sub("~", _SECRET_IN_ITSELF.sub(HIDDEN, text))


@functools.cache
def _home_pattern(home: str) -> re.Pattern[str]:
    """The home directory may be a link, as on clusters, and Python reports some paths resolved."""
    names = sorted({home.rstrip(os.sep), os.path.realpath(home).rstrip(os.sep)} - {""}, key=len, reverse=True)
    return re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, names)) or '~'})(?![\w.-])")


def _is_secret(name: str, value: str) -> bool:
    words = " ".join(_WORD.findall(name)).lower()
    if _COUNTS.search(words) and _COUNT.fullmatch(value.split(" ")[0]):
        return False
    if _SECRET_ANYWHERE.search(words.replace("api key", "apikey")):
        return True
    if _ANY_KEY.search(words) and _FIELD_NAMES.fullmatch(value):
        return False
    return bool(
        _SECRET_AT_THE_END.search(words)
        or _SECRET_AT_THE_END.search(_WORDS_FOR_THE_THING_ITSELF.sub("", words))
    )


def _secret_arguments(command: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The arguments that end in a secret, each with that secret."""
    flag = ""
    for index, argument in enumerate(command):
        name, equals, value = argument.partition("=")
        if flag and not argument.startswith("--") and _is_secret(flag, argument):
            yield index, argument
            takes_several = flag.endswith(("s", "list")) and not flag.endswith("ss")
            is_last = not takes_several or "".join(command[index + 1 : index + 2]).startswith("-")
            flag = "" if is_last else flag
            continue
        if flag in ("-u", "--user", "--login") and re.fullmatch(r"[\w.@-]+:(?!//).+", argument):
            yield index, argument.partition(":")[2]
        elif equals and re.fullmatch(r"[\w.+-]+", name) and _is_secret(name, value):
            yield index, value
        flag = argument if re.fullmatch(r"-[\w.-]+", argument) else ""


def _may_be_private(value: str) -> bool:
    """Words and paths turn up in errors by chance, and hiding them would only obscure the cause."""
    return len(value) >= _SHORTEST_VARIABLE and not (value.isalpha() or os.path.exists(value))


def _known_secrets(command: Sequence[str]) -> list[str]:
    secrets = {value for name, value in os.environ.items() if name != "PWD" and _is_secret(name, value)}
    secrets |= {secret for _, secret in _secret_arguments(command)}
    for part in command:  # inside one argument, such as the script of `sh -c`
        secrets |= {found[0].strip("\"'") for form in (*_FLAGS, _SETTING) for found in form.secrets_in(part)}
        secrets |= {
            found[0].removeprefix(found[1]).strip("\"'")
            for pattern in (_ENVIRONMENT_SETTING, _WEBHOOK, _LOGIN)
            for found in pattern.finditer(part)
        }
        secrets |= {login.split(":", 1)[-1] for login in _URL_CREDENTIALS.findall(part)}
    secrets |= {one.strip("\"'[]") for secret in secrets if "," in secret for one in secret.split(",")}
    secrets |= {value for value in os.environ.values() if _may_be_private(value)}
    return sorted((secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True)

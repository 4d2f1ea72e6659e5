"""Mends the faults that profilers are known to leave in their JSON."""

import json
import re

_VALID_TEXT = rb'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
# A backslash that starts no escape shows that the writer escaped nothing, so the next quote is the end.
STRING = rb'"' + _VALID_TEXT + rb'(?:"|\\(?=[^u]|u[\s\S]{4})[^"]*+")'

_SOUND_STRING = rb'"[^"\\\x00-\x1f]*+"'
_NOT_A_NUMBER = rb"-?(?i:nan|inf(?:inity)?)(?:\(ind\))?"
_NEXT_FAULT = re.compile(
    rb'(?P<sound>(?:[^":,\-nNiI]++|%s|null|-(?![nNiI])|:(?!\s*+[,}])|,(?!\s*+[\]}]))*+)' % _SOUND_STRING
    + rb"(?:(?P<string>%s)|(?P<number>%s)|(?P<no_value>:)|(?P<comma>,)|(?P<other>[\s\S]*))"
    % (STRING, _NOT_A_NUMBER)
)
_REPLACEMENTS = {"number": b"null", "no_value": b":null", "comma": b""}


def repaired(text: bytes) -> bytes:
    """Without invalid UTF-8, unescaped backslashes, `inf`, `nan`, missing values and trailing commas."""
    return _NEXT_FAULT.sub(_mend, text.decode(errors="replace").encode())


def string_value(token: bytes) -> str:
    """The text of a match of `STRING`."""
    text = token.decode(errors="replace")
    try:
        value: str = json.loads(text, strict=False)
    except ValueError:
        return text[1:-1]
    return value.encode(errors="replace").decode()  # a lone surrogate is no text


def _mend(match: re.Match[bytes]) -> bytes:
    if match.lastgroup == "string":
        return match["sound"] + json.dumps(string_value(match["string"])).encode()
    if match.lastgroup in _REPLACEMENTS:
        return match["sound"] + _REPLACEMENTS[match.lastgroup]
    return match[0]

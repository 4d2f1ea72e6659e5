"""Mends the faults that profilers are known to leave in their JSON."""

import json
import re

# torch 2.13 does not escape the quotes in a name, so only what follows a quote shows whether it is the last.
_LAST_QUOTE = rb'"(?=[ \t]*+[,:\]}\r\n])'
_INNER_QUOTE = rb'"(?=[ \t]*+[^,:\]}\r\n])'
_ESCAPED_TEXT = rb'(?:[^"\\]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4}|%s)*+' % _INNER_QUOTE
# A backslash that starts no escape shows that the writer escaped none, so `\"` may end such a string.
_RAW_TEXT = rb'\\(?=[^u]|u[\s\S]{4})(?:[^"]++|%s)*+' % _INNER_QUOTE
# In Kineto's own layout, the next key ends even a name like `batch["ids"]`.
_EVENT_NAME = rb'(?<=\n    "name": )"[^\n]*?"(?=,\s*+"pid")'
STRING = rb'(?:%s|"%s(?:%s)?%s)' % (_EVENT_NAME, _ESCAPED_TEXT, _RAW_TEXT, _LAST_QUOTE)

_SOUND_STRING = rb'"[^"\\\x00-\x1f]*+' + _LAST_QUOTE
_NOT_A_NUMBER = rb"-?(?i:nan|inf(?:inity)?)(?:\(ind\))?"
_NEXT_FAULT = re.compile(
    rb'(?P<sound>(?:[^":,\-nNiI]++|%s|null|-(?![nNiI])|:(?!\s*+[,}])|,(?!\s*+[\]}]))*+)' % _SOUND_STRING
    + rb"(?:(?P<string>%s)|(?P<number>%s)|(?P<no_value>:)|(?P<comma>,)|(?P<other>[\s\S]*))"
    % (STRING, _NOT_A_NUMBER)
)
_REPLACEMENTS = {"number": b"null", "no_value": b":null", "comma": b""}


def repaired(text: bytes) -> bytes:
    """Mends invalid UTF-8, unescaped backslashes and quotes, `inf`, `nan`, gaps and trailing commas."""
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

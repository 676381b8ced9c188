"""Takes secrets out of text that others wrote: those that are known by their value, the rest by their shape."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator
from urllib.parse import quote, unquote

MASK = "(hidden)"
SECRET_NAME = r"pass(?!through)|secret|token|credential|(?:api|access|private)[_-]?key"

_SHORTEST = 4
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_VALUE = r"""(?P<secret>"(?:\\.|[^"\\\n])+"|'[^'\n]+'|\S+)"""
_SHAPES = tuple(
    map(
        re.compile,
        (
            # A private key, of which a log's tail may hold only one end.
            r"(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?P<secret>.*?)(?:-----END |\Z)",
            r"(?P<secret>(?<![\w+/=])[A-Za-z0-9+/=]+)(?:\s|\\n)+-----END [A-Z0-9 ]*PRIVATE KEY",
            r"://(?P<secret>[^\s/]+)@",
            r"://[^\s/:]+:(?P<secret>[^\s@]+)@(?!sha256)",  # A password with a slash in it.
            r"""://[^\s?"']{1,500}\?(?P<secret>[^\s"']+)""",
            r"@[\w.-]+![\w.-]+=(?P<secret>[\w-]+)",  # Proxmox's API token.
            r"\b(?:Bearer|Basic) (?P<secret>[\w.+/=-]{8,})",
            r"(?P<secret>\$(?:\d[a-z]?|g?y|argon2\w*)\$[\w./$=,+]+)",  # A password's hash.
            r"K10[0-9a-f]{64}::(?P<secret>\S+)",
            r"(?P<secret>\b[a-z0-9]{6}\.(?=[a-z]*\d)[a-z0-9]{16}\b)",  # A bootstrap token.
            r"(?P<secret>\beyJ[\w-]+\.[\w-]+\.[\w-]*)",  # A JWT.
            r"'random' passwords\s+(?P<secret>(?:\S+:\S+\s*)+)",  # cloud-init prints those that it makes up.
            rf"(?i)\s--[\w-]*(?:{SECRET_NAME})[\w-]* (?!-){_VALUE}",
        ),
    )
)
_ASSIGNMENT = re.compile(
    rf"""(?i)(?<![\w-])(?=[\w-]*(?:{SECRET_NAME}))(?P<name>[\w-]+)\\?["']?(?:=|:[ \t]*|[ \t]=[ \t]*){_VALUE}"""
)
# All that is derived from the secrets file looks like one of these, so it is hidden even where that file is lost.
_HEX = re.compile(r"[0-9a-f]{20,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{32,}={0,2}")


class Masker:
    def __init__(self, secrets: Iterable[str], labels: Collection[str] = ()) -> None:
        """`labels` are names such as `k3s_token` that Kiln's own messages follow with a colon and a sentence."""
        spellings = {spelling for secret in secrets if len(secret) >= _SHORTEST for spelling in _spellings(secret)}
        self._spellings = sorted(spellings)
        self._labels = labels

    def __call__(self, text: str) -> str:
        text = _TERMINAL_CODES.sub("", text)
        # Every search is of the whole text, since hiding one part could make the rest unrecognisable.
        spans = [
            *(
                match.span()
                for known in self._spellings
                if known in text
                for match in re.finditer(re.escape(known), text)
            ),
            *(match.span("secret") for match in _credentials(text) if not self._is_sentence(match)),
            *(match.span() for match in _HEX.finditer(text)),
            *(match.span() for match in _BASE64.finditer(text) if _is_random(match[0])),
        ]
        parts: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start > position or not parts:
                parts += [text[position:start], MASK]
            position = max(position, end)
        return "".join([*parts, text[position:]])

    def _is_sentence(self, match: re.Match[str]) -> bool:
        name = match.groupdict().get("name")
        return name in self._labels and match[0].startswith(f"{name}: ")


def credentials_in(text: str) -> Iterator[str]:
    """The secrets inside a setting, such as a URL's password, which a log may quote without what gives them away."""
    for match in _credentials(text):
        secret = match["secret"].strip("\"' \n")
        password = secret.partition(":")[2]
        yield from (secret, password, unquote(password))


def _credentials(text: str) -> Iterator[re.Match[str]]:
    return (match for shape in (*_SHAPES, _ASSIGNMENT) for match in shape.finditer(text))


def _is_random(word: str) -> bool:
    """Unlike a long path, or a long name in camel case."""
    capitals = sum(map(str.isupper, word))
    return capitals > len(word) / 5 or (capitals > 0 and sum(map(str.isdigit, word)) > 2)


def _spellings(secret: str) -> set[str]:
    encoded = base64.b64encode(secret.encode()).decode().rstrip("=")
    return {secret, json.dumps(secret)[1:-1], repr(secret)[1:-1], quote(secret, safe=""), encoded}

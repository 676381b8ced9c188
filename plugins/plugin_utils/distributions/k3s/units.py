"""What a systemd service would run, and in which environment, read from its files as systemd reads them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from ....module_utils.errors import KilnError

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\\.|[^\s"'\\])+""")
_PIECE = re.compile(r""""((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|((?:\\.|[^"'\\])+)""")
_ESCAPES = {"n": "\n", "t": "\t", "s": " ", "\\": "\\", '"': '"', "'": "'"}
# In an environment file, quotes count only at the start of a value or straight after other quotes.
_QUOTED = r"""'([^']*)'[ \t]*|"((?:\\.|[^"\\])*)"[ \t]*"""
_ASSIGNMENT = re.compile(
    rf"^[ \t]*(?P<name>[A-Za-z_]\w*)[ \t]*=[ \t]*(?P<quoted>(?:{_QUOTED})*)(?P<bare>(?:\\.|[^\n\\])*)", re.M | re.S
)


@dataclass(frozen=True)
class Directive:
    section: str
    key: str
    value: str


def directives(text: str) -> Iterator[Directive]:
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("#", ";"))]
    section = ""
    for line in map(str.strip, "\n".join([*lines, ""]).replace("\\\n", " ").splitlines()):
        key, equals, value = line.partition("=")
        if line.startswith("["):
            section = line.strip("[]")
        elif equals:
            yield Directive(section, key.strip(), value.strip())


def dump_directives(listed: Iterable[Directive]) -> str:
    sections: dict[str, str] = {}
    for each in listed:
        sections[each.section] = sections.get(each.section, f"[{each.section}]\n") + f"{each.key}={each.value}\n"
    return "\n".join(sections.values())


@dataclass(frozen=True)
class Service:
    name: str
    hostname: str
    texts: tuple[str, ...]  # The unit, then its drop-ins in order.

    def values(self, key: str) -> list[str]:
        """Of a setting that adds up until an empty one resets it."""
        found: list[str] = []
        for each in (each for text in self.texts for each in directives(text)):
            if (each.section, each.key) == ("Service", key):
                found = [*found, each.value] if each.value else []
        return [re.sub(r"%(.)", self._specifier, value) for value in found]

    @property
    def environment_files(self) -> list[str]:
        return [path.removeprefix("-") for path in self.values("EnvironmentFile")]

    def environment(self, files: Iterable[str]) -> dict[str, str]:
        """`files` are the texts of `environment_files`, which beat the unit's own."""
        pairs = (word.partition("=") for value in self.values("Environment") for word in _words(value))
        own = {name: value for name, equals, value in pairs if equals}
        return own | {name: value for text in files for name, value in read_environment(text).items()}

    def command(self, environment: Mapping[str, str]) -> list[str]:
        command: list[str] = []
        for word in _words(next(iter(self.values("ExecStart")), "").lstrip("-+!")):
            if re.fullmatch(r"\$\w+", word):
                command += _words(environment.get(word[1:], ""))
            else:
                command.append(re.sub(r"\$\$|\$\{(\w+)\}", lambda m: environment.get(m[1], "") if m[1] else "$", word))
        return command

    def _specifier(self, match: re.Match[str]) -> str:
        known = {"%": "%", "N": self.name, "p": self.name, "n": f"{self.name}.service", "H": self.hostname}
        if match[1] in known:
            return known[match[1]]
        if match[1].isalpha():
            raise KilnError(f"{self.name}.service has the specifier {match[0]}; write out what it stands for")
        return match[0]


def read_environment(text: str) -> dict[str, str]:
    def unquoted(match: re.Match[str]) -> str:
        return match[1] or re.sub(r'\\(["\\`$])|\\\n', r"\1", match[2] or "")

    return {
        found["name"]: re.sub(_QUOTED, unquoted, found["quoted"], flags=re.S)
        + re.sub(r"\\\n|\\(.)", r"\1", found["bare"].rstrip())
        for found in _ASSIGNMENT.finditer(text)
    }


def _words(text: str) -> list[str]:
    bare = ("".join("".join(piece) for piece in _PIECE.findall(word)) for word in _WORD.findall(text))
    return [re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), word) for word in bare]

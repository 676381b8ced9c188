"""Checksums as users give them: a digest, or the URL or path of a vendor's list."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from ..errors import KilnError
from .source import Transport, is_url, printable, read_chunks
from .source import file_name as name_of

MAX_LIST_SIZE = 8 << 20

# By the length of the digest in hex, which is all that tells them apart in a GNU list.
_ALGORITHMS = {32: "md5", 40: "sha1", 56: "sha224", 64: "sha256", 96: "sha384", 128: "sha512"}
_HEX = re.compile(r"[0-9a-fA-F]+")
_PREFIXED = re.compile(r"(?P<algorithm>[A-Za-z][A-Za-z0-9-]*):(?!//)\s*(?P<rest>.*)", re.DOTALL)
_GNU_LINE = re.compile(r"(?P<value>[0-9a-fA-F]+)(?:\s+\*?(?P<name>.+))?")
_BSD_LINE = re.compile(r"(?P<algorithm>[A-Za-z0-9-]+) ?\((?P<name>.+)\) ?= ?(?P<value>[0-9a-fA-F]+)")
_FORMS = "Give a digest such as sha256:HEX, or the URL or path of a checksum list."


class Digest(NamedTuple):
    algorithm: str
    value: str

    def __str__(self) -> str:
        return f"{self.algorithm}:{self.value}"


class ChecksumList(NamedTuple):
    location: str
    algorithm: str | None


def check_syntax(checksum: str) -> None:
    """Refuse what can be neither a digest nor a list. Reads nothing."""
    parse_checksum(checksum)


def parse_checksum(checksum: str) -> Digest | ChecksumList:
    """Read `[ALGORITHM:]HEX` or `[ALGORITHM:]LOCATION`."""
    text, algorithm = checksum.strip(), None
    if prefixed := _PREFIXED.fullmatch(text):
        text, algorithm = prefixed["rest"], _algorithm_name(prefixed["algorithm"])
        if algorithm not in _ALGORITHMS.values():
            raise KilnError(f"Unknown checksum algorithm {algorithm!r}. Use one of {', '.join(_ALGORITHMS.values())}.")
    if _HEX.fullmatch(text):
        implied = _ALGORITHMS.get(len(text))
        if implied is None or algorithm not in (None, implied):
            kind = f"a {algorithm}" if algorithm else "any"
            raise KilnError(f"The checksum has {len(text)} digits, which is not the length of {kind} digest. {_FORMS}")
        return Digest(implied, text.lower())
    if is_url(text) or ("://" not in text and re.search(r"[/.]|SUM", text)):
        return ChecksumList(text, algorithm)
    raise KilnError(f"{checksum!r} is not a checksum. {_FORMS}")


def resolve_checksum(checksum: str, file_name: str, transport: Transport | None = None) -> Digest:
    """The digest that `file_name` must have. Of several in a list, the strongest."""
    parsed = parse_checksum(checksum)
    if isinstance(parsed, Digest):
        return parsed
    entries = list(_entries(_read_list(parsed.location, transport or Transport())))
    where = printable(parsed.location)
    if not entries:
        raise KilnError(f"{where} is not a checksum list: it holds no digests. Check the address.")
    names = {name for name, _ in entries}
    # A bare digest describes whatever it is published beside. So does IMAGE.sha256, which may name a link's target.
    is_beside = f"{file_name}.".startswith(f"{name_of(parsed.location).rpartition('.')[0]}.")
    if len(names) > 1 or not (is_beside or names == {""}):
        names = {file_name}
    found = {digest for name, digest in entries if name in names} or {
        digest for name, digest in entries if name and posixpath.basename(name) == file_name
    }
    found = {digest for digest in found if parsed.algorithm in (None, digest.algorithm)}
    if not found:
        listed = ", ".join(sorted({name for name, _ in entries})[:5])
        raise KilnError(f"{where} has no {parsed.algorithm or 'checksum'} for {file_name}. Its names include {listed}.")
    if len(found) > len({digest.algorithm for digest in found}):
        raise KilnError(f"{where} gives different checksums for {file_name}. Give the digest itself.")
    return max(found, key=lambda digest: len(digest.value))


def _algorithm_name(label: str) -> str:
    return label.lower().replace("sha2-", "sha").replace("-", "")


def _read_list(location: str, transport: Transport) -> str:
    data = b""
    with closing(read_chunks(location, transport)) as chunks:
        for chunk in chunks:
            data += chunk
            if len(data) > MAX_LIST_SIZE:
                raise KilnError(f"{printable(location)} is over {MAX_LIST_SIZE >> 20} MiB, so it is no checksum list.")
    return data.decode("utf-8-sig", errors="replace")


def _entries(text: str) -> Iterator[tuple[str, Digest]]:
    """The names and digests in a list. Comments and PGP armour match neither form of line."""
    for line in map(str.strip, text.splitlines()):
        match = _GNU_LINE.fullmatch(line) or _BSD_LINE.fullmatch(line)
        if match and (algorithm := _ALGORITHMS.get(len(match["value"]))):
            label = match.groupdict().get("algorithm", algorithm)
            if _algorithm_name(label) == algorithm:
                yield match["name"] or "", Digest(algorithm, match["value"].lower())


class Verifier:
    """Hashes a source as it streams by, and holds it to the expected digest."""

    def __init__(self, source: str, expected: Digest | None) -> None:
        self._source = source
        self._expected = expected
        algorithms = {"sha256", expected.algorithm} if expected else {"sha256"}
        self._hashes = {name: hashlib.new(name, usedforsecurity=False) for name in algorithms}

    def watch(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            for running in self._hashes.values():
                running.update(chunk)
            yield chunk

    def verify(self) -> str:
        """The SHA-256 of all that was seen, provided that it is what was expected."""
        if self._expected:
            actual = self._hashes[self._expected.algorithm].hexdigest()
            if actual != self._expected.value:
                raise KilnError(
                    f"Wrong checksum for {printable(self._source)}: expected {self._expected}, got {actual}. "
                    "Either the file is damaged or the checksum belongs to another version. Nothing was kept."
                )
        return self._hashes["sha256"].hexdigest()

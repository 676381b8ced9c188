"""What an etcd snapshot of k3s tells of its cluster. It is a bbolt file, whose freed pages still hold old data."""

from __future__ import annotations

import base64
import hashlib
import json
import mmap
import re
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ....module_utils.errors import KilnError
from ...operations.versions import version_key

_BOOTSTRAP, _NODES = b"/bootstrap/", b"/registry/minions/"
_PAGE_HEADER = _ELEMENT = 16
_BRANCH = 1
_NONCE = 12
_REVISION = 17  # A longer key marks a deletion.


@dataclass(frozen=True)
class Contents:
    version: str  # Of its newest Node; empty if it has none.
    sealed: Mapping[bytes, bytes] = field(repr=False)  # The cluster's keys, under a digest of the token.

    def bootstrap(self, password: str) -> dict[str, str] | None:
        """k3s's files by their names in it, such as `ServerCA`. None unless this is the token."""
        sealed = self.sealed.get(_BOOTSTRAP + hashlib.sha256(password.encode()).hexdigest()[:12].encode())
        if sealed is None:
            return None
        try:
            salt, _, encoded = sealed.partition(b":")
            data, key = base64.b64decode(encoded), hashlib.pbkdf2_hmac("sha1", password.encode(), salt, 4096, 32)
            files = json.loads(AESGCM(key).decrypt(data[:_NONCE], data[_NONCE:], None))
            return {name: base64.b64decode(file["Content"] or "").decode() for name, file in files.items()}
        except (InvalidTag, ValueError, TypeError, KeyError):
            raise KilnError("cluster_backup: the snapshot's keys cannot be read; choose another") from None


def read_contents(snapshot: Path) -> Contents:
    current: dict[bytes, bytes] = {}
    try:
        with snapshot.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            for revision, record in _revisions(content):
                fields = _fields(record)
                if fields[1].startswith((_BOOTSTRAP, _NODES)):
                    current[fields[1]] = fields.get(5, b"") if len(revision) == _REVISION else b""
    except (struct.error, LookupError, ValueError, RecursionError):
        raise KilnError("cluster_backup: the snapshot is no database of etcd's; choose another") from None
    nodes = b"\n".join(value for key, value in current.items() if key.startswith(_NODES))
    # In protobuf, a text has its length before it, and the next field's tag may be a digit.
    found = (text[: size[0]] for size, text in re.findall(rb"([\x0b-\x18])(v1\.\d+\.\d+\+k3s\d+)", nodes))
    sealed = {key: value for key, value in current.items() if value and key.startswith(_BOOTSTRAP)}
    return Contents(max((version.decode() for version in found), key=version_key, default=""), sealed)


def _revisions(content: mmap.mmap) -> Iterator[tuple[bytes, bytes]]:
    """etcd's bucket `key`, oldest first."""
    (size,) = struct.unpack_from("<I", content, _PAGE_HEADER + 8)

    def leaves(data: bytes | mmap.mmap, page: int) -> Iterator[tuple[bytes, bytes]]:
        flags, count = struct.unpack_from("<HH", data, page + 8)
        for element in range(page + _PAGE_HEADER, page + _PAGE_HEADER + count * _ELEMENT, _ELEMENT):
            if flags & _BRANCH:
                yield from leaves(content, struct.unpack_from("<Q", data, element + 8)[0] * size)
            else:
                offset, key_size, value_size = struct.unpack_from("<III", data, element + 4)
                value = element + offset + key_size
                yield data[element + offset : value], data[value : value + value_size]

    # Of the two meta pages, the one with the later transaction counts.
    metas = [struct.unpack_from("<Q24xQ", content, page + _PAGE_HEADER + 16) for page in (0, size)]
    bucket = dict(leaves(content, max(metas, key=lambda meta: meta[1])[0] * size))[b"key"]
    (root,) = struct.unpack_from("<Q", bucket)
    # A small bucket has its page inside it.
    return leaves(content, root * size) if root else leaves(bucket, 16)


def _fields(message: bytes) -> dict[int, bytes]:
    """The texts of a protobuf message that has only those and numbers."""
    fields, position = {}, 0

    def number() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte, position = message[position], position + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while position < len(message):
        tag, size = number(), number()
        if tag & 7 == 2:
            fields[tag >> 3], position = message[position : position + size], position + size
    return fields

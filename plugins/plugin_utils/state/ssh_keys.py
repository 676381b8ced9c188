"""Ed25519 keys in OpenSSH's formats."""

from __future__ import annotations

import base64
import struct
import textwrap
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

_TYPE = b"ssh-ed25519"


@dataclass(frozen=True)
class KeyPair:
    seed: bytes = field(repr=False)
    point: bytes

    @classmethod
    def from_seed(cls, seed: bytes) -> KeyPair:
        public = Ed25519PrivateKey.from_private_bytes(seed).public_key()
        return cls(seed, public.public_bytes(Encoding.Raw, PublicFormat.Raw))

    @property
    def public(self) -> str:
        return f"{_TYPE.decode()} {base64.b64encode(_strings(_TYPE, self.point)).decode()}"

    @property
    def private(self) -> str:
        """Packed here because libraries add a random check value, which would make every seed differ from the last."""
        section = self.point[:4] * 2 + _strings(_TYPE, self.point, self.seed + self.point, b"")
        section += bytes(range(1, -len(section) % 8 + 1))
        header = b"openssh-key-v1\0" + _strings(b"none", b"none", b"") + struct.pack(">I", 1)
        body = base64.b64encode(header + _strings(_strings(_TYPE, self.point), section)).decode()
        lines = ["-----BEGIN OPENSSH PRIVATE KEY-----", *textwrap.wrap(body, 70), "-----END OPENSSH PRIVATE KEY-----"]
        return "\n".join(lines) + "\n"


def _strings(*values: bytes) -> bytes:
    return b"".join(struct.pack(">I", len(value)) + value for value in values)

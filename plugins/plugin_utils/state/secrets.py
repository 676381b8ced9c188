"""The cluster's secrets: one file, made once. Per-node keys are derived, so adding a node changes nothing.

`rotate` only ever adds a generation to it. The marks say which is in force, so the file is right before, during and
after a rotation, and for every earlier backup.
"""

from __future__ import annotations

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

import yaml

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ..inventory.specs import Subject
from .ssh_keys import KeyPair

SECRETS_FORMAT = 1
# With renewals, which an older Kiln would overlook. A file without any keeps the first format.
RENEWED_FORMAT = 2
FIRST = "first"  # The generation that the cluster was made with.

_HEADER = "# Whoever has this file controls the cluster. Keep a copy in Ansible Vault, as cluster_secrets.\n"


@dataclass(frozen=True)
class Renewal:
    """A later generation of some subjects."""

    made: datetime
    subjects: tuple[str, ...]
    seed: str = field(repr=False)
    section: Mapping[str, Any] = field(default_factory=dict, repr=False)  # The distribution's.

    @classmethod
    def mint(cls, subjects: Iterable[str], section: Mapping[str, Any]) -> Renewal:
        return cls(datetime.now(UTC), tuple(map(str, subjects)), secrets.token_hex(32), section)

    @classmethod
    def parse(cls, stored: Mapping[str, Any]) -> Renewal:
        made = datetime.fromisoformat(str(stored["made"])).astimezone(UTC)
        return cls(made, tuple(stored["subjects"]), stored["seed"], stored["section"])

    @property
    def stored(self) -> dict[str, Any]:
        return {"made": self.made.isoformat(), "subjects": [*self.subjects], "seed": self.seed, "section": self.section}

    @property
    def id(self) -> str:
        return hashlib.sha256(self.seed.encode()).hexdigest()[:8]


@dataclass(frozen=True)
class Secrets:
    cluster: str
    id: str  # Not secret: it is in every mark.
    seed: str = field(repr=False)
    sections: Mapping[str, Any] = field(default_factory=dict, repr=False)  # By distribution.
    renewals: tuple[Renewal, ...] = ()  # The oldest first.
    standing: Mapping[str, tuple[str, ...]] = field(default_factory=dict, compare=False)  # From the marks; not stored.

    @classmethod
    def mint(cls, cluster: str) -> Secrets:
        return cls(cluster, secrets.token_hex(6), secrets.token_hex(32))

    @classmethod
    def parse(cls, content: str | Mapping[str, Any], source: str) -> Secrets:
        try:
            document = yaml.safe_load(content) if isinstance(content, str) else content
            if int(document["format"]) not in (SECRETS_FORMAT, RENEWED_FORMAT):
                raise KilnError(f"{source} has format {document['format']}, from a newer Kiln; upgrade Kiln")
            parsed = cls(str(document["cluster"]), document["id"], document["seed"], document.get("sections") or {})
            parsed = parsed.with_renewals(map(Renewal.parse, document.get("renewals", ())))
            seeds = [parsed.seed, *(renewal.seed for renewal in parsed.renewals)]
            if re.fullmatch(r"[0-9a-f]{12}", parsed.id) and all(re.fullmatch(r"[0-9a-f]{64}", each) for each in seeds):
                return parsed
        except (yaml.YAMLError, KeyError, TypeError, ValueError, AttributeError):
            pass
        raise KilnError(f"{source} is not a whole Kiln secrets file; restore it from Ansible Vault or from a backup")

    def dumps(self) -> str:
        document = {"format": SECRETS_FORMAT, "cluster": self.cluster, "id": self.id, "seed": self.seed}
        later = {"format": RENEWED_FORMAT, "renewals": [each.stored for each in self.renewals]} if self.renewals else {}
        return _HEADER + dump_yaml({**document, "sections": dict(self.sections), **later})

    def with_renewals(self, more: Iterable[Renewal]) -> Secrets:
        by_id = {renewal.id: renewal for renewal in (*self.renewals, *more)}
        return replace(self, renewals=tuple(sorted(by_id.values(), key=lambda renewal: renewal.made)))

    def renewal(self, generation: str) -> Renewal | None:
        return next((renewal for renewal in self.renewals if renewal.id == generation), None)

    def generations(self, subject: Subject) -> tuple[str, ...]:
        """The one in force, and after it any that nodes accept too while `rotate` is under way."""
        return self.standing.get(subject, (FIRST,))

    def all_generations(self, subject: Subject) -> list[str]:
        """The newest first."""
        return [*(renewal.id for renewal in reversed(self.renewals) if subject in renewal.subjects), FIRST]

    def derive(self, purpose: str, generation: str = FIRST) -> bytes:
        """32 secret bytes, the same for the same purpose."""
        seeds = {FIRST: self.seed} | {renewal.id: renewal.seed for renewal in self.renewals}
        return hmac.digest(bytes.fromhex(seeds[generation]), purpose.encode(), hashlib.sha256)

    def digest(self, value: object) -> str:
        """A short fingerprint that may be shown: it is keyed, so a weak password in `value` cannot be guessed."""
        return self.derive("digest:" + json.dumps(_text_keys(value), sort_keys=True, default=str)).hex()[:12]

    def client_key_of(self, generation: str) -> KeyPair:
        return KeyPair.from_seed(self.derive("ssh client", generation))

    @property
    def client_keys(self) -> list[KeyPair]:
        return list(map(self.client_key_of, self.generations(Subject.SSH_KEY)))

    @property
    def client_key(self) -> KeyPair:
        return self.client_keys[0]

    def host_keys(self, vm_name: str, epoch: str = "") -> list[KeyPair]:
        purpose = f"ssh host{epoch}:{vm_name}"
        return [KeyPair.from_seed(self.derive(purpose, each)) for each in self.generations(Subject.HOST_KEYS)]

    def host_key(self, vm_name: str, epoch: str = "") -> KeyPair:
        return self.host_keys(vm_name, epoch)[0]


def _text_keys(value: object) -> object:
    """YAML allows keys of mixed types, which cannot be sorted."""
    if isinstance(value, Mapping):
        return {str(key): _text_keys(item) for key, item in value.items()}
    return [_text_keys(item) for item in value] if isinstance(value, list | tuple) else value

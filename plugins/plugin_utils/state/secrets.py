"""The cluster's secrets: one file, made once. Per-node keys are derived, so adding a node changes nothing."""

from __future__ import annotations

import hashlib
import hmac
import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from .ssh_keys import KeyPair

SECRETS_FORMAT = 1

_HEADER = "# Whoever has this file controls the cluster. Keep a copy in Ansible Vault, as cluster_secrets.\n"


@dataclass(frozen=True)
class Secrets:
    cluster: str
    id: str  # Not secret: it is in every mark.
    seed: str = field(repr=False)
    sections: Mapping[str, Any] = field(default_factory=dict, repr=False)  # By distribution.

    @classmethod
    def mint(cls, cluster: str) -> Secrets:
        return cls(cluster, secrets.token_hex(6), secrets.token_hex(32))

    @classmethod
    def parse(cls, content: str | Mapping[str, Any], source: str) -> Secrets:
        try:
            document = yaml.safe_load(content) if isinstance(content, str) else content
            if int(document["format"]) != SECRETS_FORMAT:
                raise KilnError(f"{source} has format {document['format']}, from a newer Kiln; upgrade Kiln")
            parsed = cls(str(document["cluster"]), document["id"], document["seed"], document.get("sections") or {})
            if re.fullmatch(r"[0-9a-f]{12}", parsed.id) and re.fullmatch(r"[0-9a-f]{64}", parsed.seed):
                return parsed
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            pass
        raise KilnError(f"{source} is not a whole Kiln secrets file; restore it from Ansible Vault or from a backup")

    def dumps(self) -> str:
        document = {"format": SECRETS_FORMAT, "cluster": self.cluster, "id": self.id, "seed": self.seed}
        return _HEADER + dump_yaml({**document, "sections": dict(self.sections)})

    def derive(self, purpose: str) -> bytes:
        """32 secret bytes, the same for the same purpose."""
        return hmac.digest(bytes.fromhex(self.seed), purpose.encode(), hashlib.sha256)

    def digest(self, value: object) -> str:
        """A short fingerprint that may be shown: it is keyed, so a weak password in `value` cannot be guessed."""
        return self.derive("digest:" + json.dumps(_text_keys(value), sort_keys=True, default=str)).hex()[:12]

    @property
    def client_key(self) -> KeyPair:
        return KeyPair.from_seed(self.derive("ssh client"))

    def host_key(self, vm_name: str, epoch: str = "") -> KeyPair:
        return KeyPair.from_seed(self.derive(f"ssh host{epoch}:{vm_name}"))


def _text_keys(value: object) -> object:
    """YAML allows keys of mixed types, which cannot be sorted."""
    if isinstance(value, Mapping):
        return {str(key): _text_keys(item) for key, item in value.items()}
    return [_text_keys(item) for item in value] if isinstance(value, list | tuple) else value

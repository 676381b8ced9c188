"""What first boot sets up so that Kiln and the user can log in."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..inventory.specs import NodeSpec
from ..state.secrets import Secrets
from ..state.ssh_keys import KeyPair

# Ends the comment of every key that Kiln authorises, so that it can later remove these and no others.
KEY_TAG = "[kiln]"
HOST_KEY = "/etc/ssh/ssh_host_ed25519_key"
SUDO_RULE = "ALL=(ALL) NOPASSWD:ALL"


@dataclass(frozen=True)
class Login:
    user: str
    keys: tuple[str, ...]
    password_hash: str | None = field(repr=False)
    host_key: KeyPair

    @classmethod
    def of(cls, node: NodeSpec, secrets: Secrets) -> Login:
        keys = (*(f"{key.public} {secrets.cluster}" for key in secrets.client_keys), *node.ssh_keys)
        tagged = tuple(f"{key} {KEY_TAG}" for key in keys)
        return cls(node.user, tagged, node.password_hash, secrets.host_key(node.vm_name, node.epoch))

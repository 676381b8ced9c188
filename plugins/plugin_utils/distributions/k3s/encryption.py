"""`secrets-encryption` must be on exactly while the cluster has a key, or the API server cannot read its Secrets."""

from __future__ import annotations

import mmap
import re
from pathlib import Path

from ....module_utils.errors import KilnError
from ...inventory.specs import Inventory
from .config import cluster_config, enabled

KEY = "secrets-encryption"

# How etcd holds a Secret that one of k3s's own keys encrypted.
_ENCRYPTED = re.compile(rb"k8s:enc:(aescbc:v1:aescbckey|secretbox:v1:secretboxkey)")


def check_cluster(inventory: Inventory, *, has_key: bool) -> None:
    if has_key and not _is_wanted(inventory):
        raise KilnError(
            f"k3s_config: refused: the cluster's Secrets are encrypted, and unreadable without {KEY}: true; put that "
            "back. To store them unencrypted, keep it, and use `k3s secrets-encrypt disable`"
        )
    if _is_wanted(inventory) and not has_key:
        raise KilnError(
            f"k3s_config: refused: with {KEY}, each server would make a key of its own; first run "
            "`k3s secrets-encrypt enable` on one server, as docs/k3s.md describes, or remove the setting"
        )


def check_backup(inventory: Inventory, recorded: str | None) -> None:
    if recorded not in (None, str(_is_wanted(inventory)).lower()):
        raise KilnError(f"k3s_config: the backup was taken with {KEY}: {recorded}; set it so, to restore it")


def is_used_in(snapshot: Path) -> bool:
    with snapshot.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return _ENCRYPTED.search(content) is not None


def _is_wanted(inventory: Inventory) -> bool:
    return enabled(cluster_config(inventory), KEY)

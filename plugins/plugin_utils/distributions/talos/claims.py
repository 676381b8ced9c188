"""Keeps claims in the last of the three keys of META that Talos leaves to its users."""

from __future__ import annotations

import time
from collections.abc import Sequence

from ....module_utils.errors import KilnError
from ....module_utils.marks import CLAIM_PREFIX
from .node import NodeApi

_KEY = "0x0e"
# Talos cannot compare and write in one step. This outlasts another run's way from its read to its write.
_SETTLING = 3


def read_claims(node: NodeApi) -> list[str]:
    """Or whatever else the key holds. talosctl's JSON has passed through YAML, which may take text for a number."""
    return " ".join(str(key["value"]) for key in node.specs("meta") if key["id"] in (_KEY, int(_KEY, 16))).split()


def exchange_claims(node: NodeApi, add: Sequence[str], remove: Sequence[str]) -> list[str]:
    before = read_claims(node)
    after = [name for name in dict.fromkeys([*before, *add]) if name not in remove]
    if after == before:
        return after
    if not all(name.startswith(CLAIM_PREFIX) for name in before):
        raise KilnError(f"its META key {_KEY} is in use; move that value to 0x0c or 0x0d")
    node.write_meta(_KEY, " ".join(after))
    time.sleep(_SETTLING if add else 0)
    return read_claims(node)


def drop_claims(node: NodeApi) -> None:
    """Before a reset, which keeps META and leaves no way to write it."""
    exchange_claims(node, (), [name for name in read_claims(node) if name.startswith(CLAIM_PREFIX)])

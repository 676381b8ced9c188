"""Tells a misspelt variable of Kiln's from somebody else's variable with the same prefix."""

from __future__ import annotations

from difflib import SequenceMatcher, get_close_matches
from functools import cache

# What other tools call the same thing.
_SYNONYMS = {
    "vm_address": "vm_ip",
    "vm_cores": "vm_cpus",
    "vm_disk_size": "vm_disk",
    "vm_disks": "vm_extra_disks",
    "vm_mem": "vm_memory",
    "vm_memory_mb": "vm_memory",
    "vm_nameservers": "vm_dns",
    "vm_password": "vm_password_hash",
    "vm_ram": "vm_memory",
    "vm_vcpu": "vm_cpus",
}


@cache
def likely_meant(name: str, known: frozenset[str]) -> str | None:
    if name in known or name.startswith("ansible_"):
        return None
    word = name.lower().replace("-", "_")
    if word in _SYNONYMS:
        return _SYNONYMS[word]
    prefix, _, rest = word.partition("_")
    for candidate in get_close_matches(word, known, cutoff=0.7):
        their_prefix, _, their_rest = candidate.partition("_")
        if (prefix == their_prefix and _alike(rest, their_rest)) or (
            rest == their_rest and _alike(prefix, their_prefix, 0.85)
        ):
            return candidate
    return None


def _alike(word: str, other: str, ratio: float = 0.8) -> bool:
    return sorted(word) == sorted(other) or SequenceMatcher(a=word, b=other).ratio() >= ratio

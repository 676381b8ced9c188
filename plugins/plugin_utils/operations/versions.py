"""The order of versions, and the steps between them that Kubernetes and Talos support."""

from __future__ import annotations

import re

_VERSION = re.compile(r"v?(\d+)\.(\d+)\.(\d+)(-[^+]+)?(?:\+\D*(?:\d\D+)?(\d+))?")


def version_key(version: str) -> tuple[int, ...]:
    """Sorts a release after its candidates, and `+k3s2` after `+k3s1`."""
    match = _VERSION.match(version)
    if not match:
        return ()
    major, minor, patch, candidate, build = match.groups()
    candidate_numbers = map(int, re.findall(r"\d+", candidate or ""))
    return (int(major), int(minor), int(patch), candidate is None, *candidate_numbers, int(build or 0))


def why_unsupported(running: str, wanted: str) -> str | None:
    now, then = version_key(running), version_key(wanted)
    if then < now:
        return f"{running} -> {wanted} is a downgrade; set it to {running} or later, or go back with restore"
    if now and then[:2] > (now[0], now[1] + 1):
        return f"{running} -> {wanted} skips a minor version; upgrade to a v{now[0]}.{now[1] + 1} release first"
    return None

"""What makes a k3s cluster itself: its token and its fixed settings, and their record in the marks."""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Mapping

from ...model.run import Run
from .config import FIXED, cluster_config, fixed_settings

VERSION = "k3s_version"
TOKEN = "k3s_token"
_DEFAULTS = fixed_settings({})


def server_password(run: Run) -> str:
    return str(run.cluster.settings[TOKEN] or run.secrets.derive("k3s token").hex())


def agent_password(run: Run) -> str:
    """Joins agents only, so that a worker holds nothing that makes a server."""
    return _derive(run, "agent")


def node_password(run: Run, hostname: str) -> str:
    """The same after a rebuild or a restore, where k3s would reject a new one."""
    return _derive(run, f"node {hostname}")


def pinned(password: str, user: str, server_ca: str | None) -> str:
    """The token in the form that pins the cluster's CA. k3s hashes a chain otherwise, so that is left unpinned."""
    if server_ca is None or server_ca.count("BEGIN CERTIFICATE") != 1:
        return password
    return f"K10{hashlib.sha256(server_ca.encode()).hexdigest()}::{user}:{password}"


def founding_facts(run: Run) -> dict[str, str]:
    """Settings at their defaults are left out, to keep the marks short."""
    settings = fixed_settings(cluster_config(run.inventory))
    unusual = {key: value for key, value in settings.items() if value != _DEFAULTS[key]}
    return {TOKEN: run.secrets.digest(server_password(run)), **unusual}


def refusals(run: Run, facts: Mapping[str, str]) -> list[tuple[str, str]]:
    """The variables that contradict a founded cluster's facts, each with what to do."""
    found = []
    if facts.get(TOKEN) not in (None, founding_facts(run)[TOKEN]):
        found.append((TOKEN, "refused: the cluster was founded with another token, which encrypts its keys; undo this"))
    for key, wanted in fixed_settings(cluster_config(run.inventory)).items():
        founded = facts.get(key, _DEFAULTS[key])
        if wanted != founded:
            name = key if key in FIXED else "the datastore"
            change = f"{name}: {founded or 'unset'} -> {wanted or 'unset'}"
            found.append(("k3s_config", f"refused: a cluster cannot change {change}; undo this, or build a new one"))
    return found


def _derive(run: Run, purpose: str) -> str:
    return hmac.digest(server_password(run).encode(), purpose.encode(), hashlib.sha256).hex()

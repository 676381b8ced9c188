"""What makes a k3s cluster itself: its token and its fixed settings, and their record in the marks."""

from __future__ import annotations

import hashlib
import hmac
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...inventory.specs import Subject
from ...model.run import Run
from ...state.secrets import FIRST
from . import datastore
from .authorities import root_pin
from .config import FIXED, cluster_config, fixed_settings

VERSION = "k3s_version"
TOKEN = "k3s_token"
# A fact from a plain snapshot, until Kiln has made the cluster forget the passwords that its nodes had then.
OLD_PASSWORDS = "old-node-passwords"
SEALED_WITH = "sealed-with"  # A backup's fact: the generation of the token that opens its snapshot.
ROTATED = "rotated"  # The last rotation of anything that a snapshot would bring back.
_DEFAULTS = fixed_settings({})


def section(run: Run) -> Mapping[str, Any]:
    """What the secrets hold of a cluster that Kiln did not found. For its own, all is derived."""
    return run.known_secrets.sections.get("k3s", {}) if run.known_secrets else {}


def keep(run: Run, **entries: object) -> None:
    kept = {key: value for key, value in {**section(run), **entries}.items() if value}
    run.known_secrets = replace(run.secrets, sections={**run.secrets.sections, "k3s": kept})


def keep_cluster(run: Run, passwords: Mapping[str, str], server_ca: str) -> None:
    """Without an agent token, the user `node` has the servers' password."""
    keep(run, token=passwords["server"], agent_token=passwords["node"], ca=fingerprint(server_ca))


def fingerprint(server_ca: str) -> str:
    return hashlib.sha256(server_ca.encode()).hexdigest()


def generations(run: Run) -> tuple[str, ...]:
    return run.secrets.generations(Subject.TOKENS)


def server_password(run: Run, generation: str = "") -> str:
    """Of the generation in force, unless another is named."""
    if (generation := generation or generations(run)[0]) != FIRST:
        return run.secrets.derive("k3s token", generation).hex()
    return str(run.cluster.settings[TOKEN] or section(run).get("token") or run.secrets.derive("k3s token").hex())


def agent_password(run: Run, generation: str = "") -> str:
    """Joins agents only, so that a worker holds nothing that makes a server."""
    if (generation := generation or generations(run)[0]) != FIRST:
        return run.secrets.derive("k3s agent token", generation).hex()
    kept = section(run)
    return str(kept["agent_token"]) if kept.get("token") == server_password(run, FIRST) else _derive(run, "agent")


def node_password(run: Run, hostname: str, epoch: str = "") -> str:
    """The same after a rebuild or a restore. A later epoch's is another, so k3s turns an abandoned namesake away."""
    adopted = not epoch and section(run).get("node_passwords", {}).get(hostname)
    return str(adopted or _derive(run, f"node{epoch} {hostname}"))


def pinned(password: str, user: str, server_ca: str | None) -> str:
    """The token in the form that pins the cluster's CA. A chain of the user's own is left unpinned."""
    if server_ca is None:
        return password
    pin = fingerprint(server_ca) if server_ca.count("BEGIN CERTIFICATE") == 1 else root_pin(server_ca)
    return f"K10{pin}::{user}:{password}" if pin else password


def founding_facts(run: Run) -> dict[str, str]:
    return facts_of(run, fixed_settings(cluster_config(run.inventory)) | {datastore.FACT: datastore.in_use(run)})


def facts_of(run: Run, settings: Mapping[str, str]) -> dict[str, str]:
    """Settings at their defaults are left out, to keep the marks short."""
    unusual = {key: value for key, value in settings.items() if value != _DEFAULTS[key]}
    return {TOKEN: run.secrets.digest(server_password(run, FIRST)), **unusual}


def refusals(run: Run, facts: Mapping[str, str]) -> list[tuple[str, str]]:
    """The variables that contradict a founded cluster's facts, each with what to do."""
    found = []
    if facts.get(TOKEN) not in (None, founding_facts(run)[TOKEN]):
        found.append((TOKEN, "refused: the cluster was founded with another token, which encrypts its keys; undo this"))
    settings, asked = fixed_settings(cluster_config(run.inventory)), datastore.asked_for(run.inventory)
    on_sqlite = facts.get(datastore.FACT) == datastore.SQLITE
    if on_sqlite and (why := datastore.against_sqlite(run.inventory)):
        found.append((datastore.VARIABLE, f"refused: {why}"))
    # SQLite stays, or moves to etcd.
    if asked != datastore.EXTERNAL and (on_sqlite or asked == datastore.SQLITE):
        settings[datastore.FACT] = datastore.SQLITE
    for key, wanted in settings.items():
        founded = facts.get(key, _DEFAULTS[key])
        if wanted != founded:
            name = key if key in FIXED else "the datastore"
            change = f"{name}: {founded or 'unset'} -> {wanted or 'unset'}"
            variable = datastore.VARIABLE if wanted == datastore.SQLITE else "k3s_config"
            found.append((variable, f"refused: a cluster cannot change {change}; undo this, or build a new one"))
    return found


def _derive(run: Run, purpose: str) -> str:
    return hmac.digest(server_password(run, FIRST).encode(), purpose.encode(), hashlib.sha256).hex()

"""Where a cluster keeps its data. The record tells SQLite from etcd, since only a finished move changes that."""

from __future__ import annotations

from ...inventory.specs import Inventory, Role
from ...model.run import Run
from .config import cluster_config, setting

VARIABLE = "k3s_datastore"
FACT = "datastore"
ETCD, SQLITE, EXTERNAL = "etcd", "sqlite", "external"
MOVE = "it is to move from SQLite to etcd"


def asked_for(inventory: Inventory) -> str | None:
    """None leaves it to the cluster."""
    given: str | None = inventory.cluster.settings[VARIABLE]
    return EXTERNAL if setting(cluster_config(inventory), "datastore-endpoint") else given


def in_use(run: Run) -> str:
    asked = asked_for(run.inventory)
    if asked == EXTERNAL or not run.record.founded:
        return asked or ETCD
    return SQLITE if run.record.facts.get(FACT) == SQLITE else ETCD


def has_etcd(run: Run) -> bool:
    return in_use(run) == ETCD


def is_moving(run: Run) -> bool:
    return (in_use(run), asked_for(run.inventory)) == (SQLITE, ETCD)


def against_sqlite(inventory: Inventory) -> str | None:
    """Why the inventory's cluster cannot be on SQLite."""
    servers = [node.name for node in inventory.members if node.role is Role.CONTROL_PLANE and node.state != "absent"]
    if len(servers) < 2:
        return None
    return (
        f"SQLite serves one server, and the inventory has {', '.join(servers)}; keep the one, set {VARIABLE}: etcd, "
        "run site.yml -e cluster_allow_restart=true to move the data, and add the others after that"
    )

"""Keeps a cluster apart from a living one with the same secrets, whose etcd its servers would join or disturb."""

from __future__ import annotations

import base64
import secrets
import socket
import ssl
from collections.abc import Sequence
from urllib.parse import urlsplit

from ....module_utils.errors import KilnError
from ...inventory.problems import Problems
from ...model.machine import Machine
from ...model.run import Run
from ...nodes.ssh import tunnel
from ...nodes.waiting import for_each
from . import bundle
from .blueprint import DISCOVERY_ID, Blueprint, as_built
from .cluster import Cluster
from .node import Affiliate

_TIMEOUT = 3


def keep_apart(blueprint: Blueprint, problems: Problems) -> None:
    """Before the first VM is made from secrets that are older than it: a server joins as soon as it boots."""
    run = blueprint.run
    restores = run.operation == "restore"
    servers = [server for server in run.control_plane if server.spec and server.hypervisor and not server.leaving]
    if run.unobserved or any(machine.exists for machine in run.members) or not servers:
        return
    if restores:
        # Nodes find each other by this id, and nothing in etcd depends on it.
        run.remember(facts={DISCOVERY_ID: base64.urlsafe_b64encode(secrets.token_bytes(32)).decode()})
    endpoint = blueprint.endpoint(as_built(servers[0]))
    authority = bundle.authority("k8s", *blueprint.bundles).server_ca
    if (restores or run.cluster.settings["talos_secrets"]) and _serves(endpoint, servers[0].jump, authority):
        problems.add(
            run.cluster.name,
            "cluster_backup" if restores else "talos_secrets",
            f"a cluster with these secrets is running at {endpoint}, and new servers would join its etcd; "
            "stop it, or give this one its own vm_ip, cluster_vip and cluster_endpoint",
        )


def refuse_foreign_servers(cluster: Cluster, servers: Sequence[Machine]) -> None:
    """Before etcd is founded or wiped. A server that does not answer is for the caller to judge."""

    def foreigners(server: Machine) -> list[str]:
        node = cluster.node(server)
        strangers = [found for found in node.discovered_servers() if not _is_ours(cluster.run, found)]
        return [f"{s.hostname} ({address})" for s in strangers for address in s.addresses if node.reaches(address)]

    found, _ = for_each("the discovered servers", servers, foreigners)
    if names := sorted({name for listed in found.values() for name in listed}):
        raise KilnError(
            f"Nothing was founded or wiped: servers that are not in this inventory run with the same secrets, "
            f"{', '.join(names)}. If they are another cluster, destroy this one now, look for its servers in that "
            "one's `talosctl etcd members`, and start again with new secrets. Otherwise stop them, and run again."
        )


def _is_ours(run: Run, found: Affiliate) -> bool:
    return any(
        machine.address in found.addresses if machine.address else machine.hostname == found.hostname
        for machine in run.control_plane
        if machine.exists
    )


def _serves(url: str, jump: tuple[str, ...], authority: str) -> bool:
    """Whether an API server with a certificate from this CA answers."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(cadata=authority)
    tls.check_hostname = False
    parts = urlsplit(url)
    try:
        with (
            tunnel(jump, parts.hostname or "", parts.port or 0) as route,
            socket.create_connection(route, _TIMEOUT) as stream,
            tls.wrap_socket(stream),
        ):
            return True
    except (OSError, KilnError):
        return False

"""How a node enters and leaves a founded cluster."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...kubernetes.api import Api
from ...kubernetes.nodes import delete_node
from ...model.machine import Machine
from ...nodes.ssh import Unreachable
from ...nodes.waiting import NotYet, wait_for
from . import endpoint, layout
from .config import has_etcd
from .fleet import Fleet
from .shell import Shell


def join_url(fleet: Fleet, machine: Machine, ready: Sequence[Machine], vip_url: str | None = None) -> str | None:
    """The server that a node's join file should name; None only for the sole server of a cluster that it holds.

    A member keeps the one that it has for as long as that stays in the cluster, so that a rerun changes nothing.
    """
    is_agent = machine.role is Role.WORKER
    peers = [server for server in fleet.existing_servers if server is not machine and server.address]
    if not fleet.has_joined(machine):
        if is_agent and vip_url:
            return vip_url
        url = next((fleet.url(peer) for peer in sorted(peers, key=lambda peer: peer.leaving) if peer in ready), None)
        if url is None:
            raise KilnError("no other server is ready for it to join")
        return url
    current = fleet.seen[machine.name].settings(layout.JOIN).get("server")
    staying = [peer for peer in peers if not peer.leaving and (fleet.has_joined(peer) or peer.name not in fleet.seen)]
    urls = [fleet.url(peer) for peer in staying]
    if current in urls or (is_agent and current and current == endpoint.vip_url(fleet)):
        return str(current)
    if is_agent:
        return vip_url or next(iter(urls), current)
    return next(iter(urls), None)


def remove(fleet: Fleet, api: Api, machine: Machine) -> None:
    """Deleting its Node makes k3s drop the node's password and its etcd member.

    A server keeps running until then, because one of two cannot be removed without its own vote.
    """
    shell = Shell(fleet.run, machine)
    if machine.running:
        with suppress(Unreachable):
            shell.keep_from_restarting()
    forget(fleet, api, machine)
    fleet.seen.pop(machine.name, None)
    fleet.errors[machine.name] = "it has left the cluster"


def forget(fleet: Fleet, api: Api, machine: Machine) -> None:
    timeout = fleet.run.cluster.settings["cluster_ready_timeout"]
    api.servers = [server for server in api.servers if server is not machine]

    def has_left_etcd() -> None:
        if machine.hostname in fleet.etcd_members(api, learners=True):
            raise NotYet("etcd still lists it; if it has no Node, remove the member with etcdctl")

    delete_node(api, machine.hostname, timeout)
    if machine.role is Role.CONTROL_PLANE and has_etcd(fleet.run.inventory):
        wait_for(f"{machine.hostname} to leave etcd", has_left_etcd, timeout=timeout)

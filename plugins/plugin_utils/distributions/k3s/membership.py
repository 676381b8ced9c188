"""How a node enters and leaves a founded cluster."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus

from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...kubernetes.api import Api
from ...kubernetes.kubeconfig import endpoint_url
from ...kubernetes.nodes import delete_node
from ...model.machine import Machine
from ...nodes.ssh import Unreachable
from ...nodes.waiting import NotYet, wait_for
from . import datastore, endpoint, identity, layout
from .config import api_port
from .fleet import Fleet
from .shell import Shell


def join_url(fleet: Fleet, machine: Machine, ready: Sequence[Machine], vip_url: str | None = None) -> str | None:
    """The server that a node's join file should name; None only for the sole server of a cluster that it holds."""
    if fleet.has_joined(machine):
        return member_url(fleet, machine, fleet.seen[machine.name].settings(layout.JOIN).get("server"), vip_url)
    if machine.role is Role.WORKER and vip_url:
        return vip_url
    peers = sorted(_peers(fleet, machine), key=lambda peer: peer.leaving)
    url = next((fleet.url(peer) for peer in peers if peer in ready), None)
    if url is None:
        raise KilnError("no other server is ready for it to join")
    return url


def member_url(fleet: Fleet, machine: Machine, current: str | None, vip_url: str | None = None) -> str | None:
    """A member keeps the one that it has for as long as that leads to the cluster, so that a rerun changes nothing."""
    is_agent, peers = machine.role is Role.WORKER, _peers(fleet, machine)
    shared = (endpoint.vip_url(fleet), endpoint_url(fleet.run.cluster, api_port(fleet.run.inventory)))
    staying = [peer for peer in peers if not peer.leaving and (fleet.has_joined(peer) or peer.name not in fleet.seen)]
    urls = [fleet.url(peer) for peer in staying]
    if current in urls or (is_agent and current and current in shared):
        return str(current)
    if is_agent:
        return vip_url or next(iter(urls), current)
    return next(iter(urls), None)


def _peers(fleet: Fleet, machine: Machine) -> list[Machine]:
    return [server for server in fleet.existing_servers if server is not machine and server.address]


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
    if machine.role is Role.CONTROL_PLANE and datastore.has_etcd(fleet.run):
        wait_for(f"{machine.hostname} to leave etcd", has_left_etcd, timeout=timeout)


def forget_passwords(fleet: Fleet, api: Api, nodes: Sequence[Machine]) -> None:
    """Those that the cluster may have from other guests of these names. k3s takes a node's anew when it next starts."""
    run = fleet.run
    renewed = [machine for machine in nodes if machine.epoch and (run.restores or not fleet.has_joined(machine))]
    for machine in run.members if identity.OLD_PASSWORDS in run.record.facts else renewed:
        secret = f"/api/v1/namespaces/kube-system/secrets/{machine.hostname}.node-password.k3s"
        api.request_unless(HTTPStatus.NOT_FOUND, "DELETE", secret)
    run.remember(facts={identity.OLD_PASSWORDS: None})

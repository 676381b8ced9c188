"""What a plan may not do, whichever hypervisor would do it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Network, IPv6Network, ip_address

from ...module_utils.changes import Change, Kind
from ...module_utils.errors import KilnError
from ..inventory.problems import Problems, name_some
from ..inventory.specs import Role, Subject
from ..model.run import Run
from ..providers.backend import Intent, Order
from ..providers.registry import backends
from .orders import must_leave_first


def check_distribution(run: Run) -> None:
    founded_with = run.record.facts.get("distribution")
    if run.record.founded and founded_with and run.cluster.distribution not in (founded_with, "none"):
        raise KilnError(
            f"cluster_distribution: {run.cluster.name} is a {founded_with} cluster, which cannot change; set it back, "
            "or destroy the cluster first"
        )


def check_roster(run: Run, problems: Problems) -> None:
    _check_prune(run, problems)
    if run.cluster.distribution != "none":
        _check_members_reach_each_other(run, problems)
        return
    for machine in run.machines.values():
        if machine.leaving and machine.selected and must_leave_first(run, machine):
            advice = "set cluster_distribution back, so that Kiln can drain it"
            problems.add(machine.name, "vm_state", f"the node is a member of a Kubernetes cluster; {advice}")


def check_refusals(changes: Mapping[str, Sequence[Change]], problems: Problems) -> None:
    for name, listed in changes.items():
        for change in listed:
            if change.kind is Kind.REFUSED:
                problems.add(name, change.field, f"{change.before} -> {change.after} is refused: {change.advice}")


def check_orders(
    run: Run, orders: Sequence[Order], changes: Mapping[str, Sequence[Change]], problems: Problems
) -> None:
    check_refusals(changes, problems)
    _check_addresses_in_use(run, orders, problems)
    _check_stops_keep_the_quorum(run, orders, problems)
    _warn_of_machines_that_may_exist(orders, problems)


def _warn_of_machines_that_may_exist(orders: Sequence[Order], problems: Problems) -> None:
    for spec in (order.spec for order in orders if order.spec and order.intent is Intent.CONVERGE and not order.found):
        if spec.role is not Role.VM and spec.connection.own.host and not (spec.bare or spec.address):
            advice = "If the machine exists already, set vm_hypervisor: none; if the VM is meant, set vm_ip"
            problems.warn(spec.name, "ansible_host", f"is not where Kiln will look: it makes a new VM. {advice}")


def _check_addresses_in_use(run: Run, orders: Sequence[Order], problems: Problems) -> None:
    """The inventory no longer shows the address of a VM that left it, or of one that awaits a rebuild."""
    holders = {
        address: machine.name
        for machine in run.machines.values()
        if machine.found and not machine.ghost
        for nic in machine.found.provenance.built.nics
        for address in (*nic.addresses, *nic.extra_addresses)
    }
    for order in orders:
        if order.spec and (order.found is None or order.intent is Intent.REBUILD):
            for address in (address for nic in order.spec.nics for address in (*nic.addresses, *nic.extra_addresses)):
                if holders.get(address, order.name) != order.name:
                    advice = "choose another, or first delete or replace that VM"
                    problems.add(order.name, "vm_ip", f"the VM of {holders[address]} still has {address}; {advice}")


def _check_stops_keep_the_quorum(run: Run, orders: Sequence[Order], problems: Problems) -> None:
    """Stopping every server shuts the cluster down. Stopping most of them only breaks it, however well they are."""
    servers = [server for server in run.control_plane if server.found]
    stopped = {order.name for order in orders if order.spec and order.spec.state == "stopped"}
    started = {order.name for order in orders if order.spec} - stopped
    stopping = [server.name for server in servers if server.running and server.name in stopped]
    left = [
        server.name for server in servers if server.name in started or (server.running and server.name not in stopped)
    ]
    has_etcd = run.record.founded and run.record.facts.get("datastore") != "external"
    if has_etcd and stopping and 0 < len(left) <= len(servers) // 2:
        problems.add(
            name_some(stopping),
            "vm_state",
            f"{name_some(left)} alone would lose etcd's quorum; keep most servers running, or stop all in one run",
        )


def _check_prune(run: Run, problems: Problems) -> None:
    for entry in run.cluster.prune:
        name, _, disk = entry.partition("/")
        node = run.inventory.nodes.get(name)
        if node and not disk and node.state != "absent":
            problems.add(
                name, "cluster_prune", "the node is still in the inventory; set its vm_state to absent instead"
            )
        elif node and disk in {extra.name for extra in node.extra_disks}:
            problems.add(name, "cluster_prune", f"the disk {disk} is still in vm_extra_disks; remove it there first")
        elif not node and not any(name in (machine.name, machine.vm_name) for machine in run.machines.values()):
            problems.warn(name, "cluster_prune", "there is no such VM, so nothing is deleted")


def _check_members_reach_each_other(run: Run, problems: Problems) -> None:
    segments: dict[str, list[str]] = defaultdict(list)
    nats: dict[IPv4Network | IPv6Network, str] = {}
    for machine in sorted(run.members, key=lambda machine: machine.bare):
        if machine.built and machine.hypervisor and machine.spec and not machine.leaving:
            hypervisor, nic = run.inventory.hypervisors.get(machine.hypervisor), machine.built.lifeline
            segment = "a bridge"
            if hypervisor is None:  # Someone else's VM may well be on a hypervisor's own network.
                segment = next((nats[net] for net in nats if ip_address(nic.addresses[0]) in net), "another network")
            elif backends()[hypervisor.kind].is_private(nic, hypervisor):
                segment = f"NAT network {nic.network} on {hypervisor.name}"
                nats |= dict.fromkeys([*nic.networks(4), *nic.networks(6)], segment)
            segments[segment].append(machine.name)
    # Only static addresses show what is behind a NAT. Bridges and other networks are the user's to connect.
    outside = [] if nats else segments.pop("another network", [])
    if outside and segments.keys() - {"a bridge"}:
        problems.warn(
            name_some(outside), "vm_hypervisor", "the VMs are behind NAT; unless it is too, give them a vm_bridge"
        )
    (first, settled), *others = segments.items() or [("", [])]
    for segment, names in others:
        problems.add(
            name_some(names),
            "vm_network",
            f"from {segment}, nodes cannot reach {name_some(settled)} behind {first}; put all nodes on a shared "
            "vm_bridge, or on one network of one vm_hypervisor",
        )


def check_rotation(run: Run) -> None:
    """Every other moment of a rotation can be lived in, so that a node which died in it can be mended."""
    rotating = run.record.rotating
    is_open = rotating and run.record.standing.get(Subject.TOKENS, ())[1:] == (rotating.id,)
    if is_open and run.may_change and run.operation not in ("rotate", "restore", "start"):
        raise KilnError(
            "rotate was cut short while it changed the tokens, and only it can tell which hold; run it again"
        )

"""Bring nodes to their machine configs: install those in maintenance mode, and patch the running ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils.changes import Change, Kind
from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...model.machine import Machine
from ...nodes.waiting import for_each
from ...operations.claims import claim
from ...operations.steps import service_restarts
from .cluster import Cluster
from .effects import Effect, effect_of
from .installation import install, note_installed, refuse_unless_expected
from .machine_config import MachineConfig
from .node import NeedsReboot, Running
from .static_pods import await_control_plane

_ROUTING = ("LinkConfig", "VLANConfig", "DHCPv", "machine.network.interfaces")


def configure(cluster: Cluster, machines: Sequence[Machine]) -> dict[str, list[Change]]:
    """The changes by machine. A machine that fails is recorded in the run."""
    changes, errors = for_each("the Talos API", machines, lambda machine: bring_up(cluster, machine))
    cluster.fail(errors)
    up = [machine for machine in machines if machine.name in cluster.inspected and not machine.error]
    # A patch may restart the API server or break a node, so servers take theirs one at a time.
    servers = [machine for machine in up if machine.role is Role.CONTROL_PLANE]
    unproven: list[Machine] = []
    for server in servers:
        converged, errors = for_each("the machine configs", [server], lambda each: _converge(cluster, each, unproven))
        changes[server.name] += converged.get(server.name, [])
        cluster.fail(errors)
        if errors:
            cluster.halt(f"Stopped at {server.name}, so the nodes after it keep their old configs")
            return changes
    workers = [machine for machine in up if machine.role is Role.WORKER]
    converged, errors = for_each("the machine configs", workers, lambda worker: _converge(cluster, worker, []))
    cluster.fail(errors)
    return {name: found + converged.get(name, []) for name, found in changes.items()}


def bring_up(cluster: Cluster, machine: Machine) -> list[Change]:
    """Wait until the node answers as one of this cluster, giving it its config if it is due to ask for one."""
    running, changes = cluster.wait_for_api(machine), []
    if running is None:
        refuse_unless_expected(cluster.run, machine)
        changes = [Change("machine config", "maintenance mode", "installed")]
        if cluster.run.check_mode:
            return changes
        claim(cluster.run)
        install(cluster.blueprint, machine, cluster.node(machine))
        running = cluster.wait("the installation", cluster.node(machine).inspect)
    note_installed(cluster.run, machine, running.active.mark)
    cluster.inspected[machine.name] = running
    return changes


def pending_restart(running: Running) -> list[str]:
    """The settings that the node has stored and does not use yet."""
    return running.active.differences(running.stored)


def _converge(cluster: Cluster, machine: Machine, unproven: list[Machine]) -> list[Change]:
    """`unproven` collects the servers that had their configs before this run, which may be what broke them."""
    run, node, running = cluster.run, cluster.node(machine), cluster.inspected[machine.name]
    if cluster.blueprint.is_adopted(machine):
        running = cluster.blueprint.normalised(running)
    wanted = cluster.blueprint.current(machine, running)
    changes = running.active.changes_to(wanted, Kind.LIVE, run.secrets.digest)
    unstored = running.stored.changes_to(wanted, Kind.LIVE, run.secrets.digest)
    gated = machine.role is Role.CONTROL_PLANE and run.record.founded and not run.check_mode
    if not changes and not unstored:
        unproven += [] if machine.fresh else [machine]
        return []
    if unstored:
        claim(run)
    while gated and unstored and unproven:
        _await_peer(cluster, unproven.pop())
    file = cluster.generator.file(wanted.text)
    try:
        if any(_needs_reboot(change.field, founded=run.record.founded) for change in changes):
            raise NeedsReboot
        if not run.check_mode and any(change.field.startswith(_ROUTING) for change in changes):
            node.apply_on_trial(file)
        else:
            node.apply(file, dry_run=run.check_mode)
    except NeedsReboot:
        if unstored and not run.check_mode:
            node.stage(file)
        service_restarts(run)[machine.name] = [change.field for change in changes]
        return [replace(change, kind=Kind.RESTART, stored=not unstored) for change in changes]
    cluster.inspected[machine.name] = replace(running, active=wanted, stored=wanted)
    if gated:
        await_control_plane(cluster, machine)
    return [_explained(cluster, machine, change, wanted) for change in changes] or unstored


def _needs_reboot(path: str, *, founded: bool) -> bool:
    # The bootstrap starts etcd anew.
    return effect_of(path) is Effect.REBOOT and (founded or not path.startswith("cluster.etcd"))


def _await_peer(cluster: Cluster, peer: Machine) -> None:
    try:
        await_control_plane(cluster, peer)
    except KilnError as error:
        raise KilnError(f"it was left alone, because {peer.name} is not well with its own config: {error}") from None


def _explained(cluster: Cluster, machine: Machine, change: Change, wanted: MachineConfig) -> Change:
    effect = effect_of(change.field)
    if effect is Effect.NEW_VOLUME:
        cluster.run.notes.append(f"{machine.name}: {change.field} shapes only a new volume (run the playbook replace)")
    return replace(change, advice="it takes effect with the playbook upgrade") if effect in wanted.due else change

"""Bring nodes to their machine configs: install those in maintenance mode, and patch the running ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....module_utils.changes import Change, Kind
from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...nodes.waiting import for_each
from ...operations.steps import service_restarts
from ...run import Machine
from .blueprint import as_built
from .cluster import Cluster
from .node import NeedsReboot, Running


def configure(cluster: Cluster, machines: Sequence[Machine]) -> dict[str, list[Change]]:
    """The changes by machine. A machine that fails is recorded in the run."""
    changes, errors = for_each("the Talos API", machines, lambda machine: bring_up(cluster, machine))
    cluster.fail(errors)
    up = [machine for machine in machines if machine.name in cluster.inspected and not machine.error]
    # A patch may restart the API server or break a node, so servers take theirs one at a time.
    servers = [[machine] for machine in up if machine.role is Role.CONTROL_PLANE]
    for batch in [*servers, [machine for machine in up if machine.role is Role.WORKER]]:
        converged, errors = for_each("the machine configs", batch, lambda machine: _converge(cluster, machine))
        for name, found in converged.items():
            changes[name] += found
        cluster.fail(errors)
        if errors and batch in servers:
            cluster.halt(f"{batch[0].name} failed with its new config, so the nodes after it keep their old ones")
            break
    return changes


def bring_up(cluster: Cluster, machine: Machine) -> list[Change]:
    """Wait until the node answers as one of this cluster, giving it its config if it asks for one."""
    running, changes = cluster.wait_for_api(machine), []
    if running is None:
        changes = [Change("machine config", "maintenance mode", "installed")]
        if cluster.run.check_mode:
            return changes
        _install(cluster, machine)
        running = cluster.wait("the installation", cluster.node(machine).inspect)
    cluster.inspected[machine.name] = running
    return changes


def pending_restart(running: Running) -> list[str]:
    """The settings that the node has stored and does not use yet."""
    return [change.field for change in running.active.changes_to(running.stored, Kind.RESTART, lambda value: "")]


def _install(cluster: Cluster, machine: Machine) -> None:
    node, spec = cluster.node(machine), as_built(machine)
    # Maintenance mode has no certificate to check, and the config holds the cluster's keys.
    if spec.nics[0].mac not in node.macs_in_maintenance():
        raise KilnError(
            f"the Talos at {machine.address} is another machine, without the MAC {spec.nics[0].mac}; "
            "free the address or choose another vm_ip"
        )
    node.install(cluster.generator.file(cluster.blueprint.config(spec).text))


def _converge(cluster: Cluster, machine: Machine) -> list[Change]:
    run, node, running = cluster.run, cluster.node(machine), cluster.inspected[machine.name]
    # Before the founding there is nothing to upgrade, so the inventory's Kubernetes version applies at once.
    basis = running if run.record.founded else replace(running, active=cluster.blueprint.config(as_built(machine)))
    wanted = cluster.blueprint.config(as_built(machine), basis)
    changes = running.active.changes_to(wanted, Kind.LIVE, run.secrets.digest)
    unstored = running.stored.changes_to(wanted, Kind.LIVE, run.secrets.digest)
    if not changes and not unstored:
        return []
    file = cluster.generator.file(wanted.text)
    try:
        node.apply(file, dry_run=run.check_mode)
    except NeedsReboot:
        if unstored and not run.check_mode:
            node.stage(file)
        service_restarts(run)[machine.name] = [change.field for change in changes]
        return [replace(change, kind=Kind.RESTART, stored=not unstored) for change in changes]
    if machine.role is Role.CONTROL_PLANE and run.record.founded and not run.check_mode:
        cluster.wait_for_etcd(machine)
        with cluster.kubernetes() as api:
            cluster.wait("its Kubernetes API", lambda: api.check_ready(machine))
    return changes or unstored

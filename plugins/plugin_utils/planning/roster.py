"""Matches the inventory's nodes with the VMs that the surveys found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...module_utils.changes import Change, Kind
from ..inventory.problems import Problems
from ..inventory.specs import Connection, HypervisorSpec, NodeSpec, Role
from ..model.machine import Machine
from ..model.record import EPOCH
from ..model.run import Run
from ..model.survey import FoundVm, OtherVm
from ..nodes.access import connect
from ..nodes.guests import usable_address
from ..providers.registry import backends
from ..resolving.resolve import fit
from .bare import bare_machine
from .copies import ghosts, living
from .newcomers import as_found, match_others
from .outages import Suspicion, destinations, write_off
from .placement import place
from .rebuilds import built_from, rebuild_changes, rewired, with_macs


def adopt_record(run: Run, owner: str | None) -> None:
    run.records.read({vm.name: vm.provenance.record for vm in living(run, owner)})
    write_off(run, owner)


def take_roster(run: Run, problems: Problems) -> None:
    """Fill `run.machines`, keeping what earlier tasks learned about each."""
    found = _match(run, problems)
    others = match_others(run, found, problems)
    dead = [_ghost(run, vm) for vm in ghosts(run, run.secrets.id)]
    placed = _place(run, found, {name: vm.hypervisor for name, vm in others.items()}, {m.vm_name for m in dead})
    # Its copy on the silent hypervisor may be the VM by now.
    found = {name: vm for name, vm in found.items() if vm.provenance.moving_to not in run.unobserved}
    machines = [
        bare_machine(run, node, found.get(name), problems)
        if node.bare
        else _node(run, node, found.get(name), others.get(name), placed.get(name), problems)
        for name, node in run.inventory.nodes.items()
    ]
    for machine in machines:
        _keep_role(run, machine)
    machines += [_stray(run, name, vm) for name, vm in found.items() if name not in run.inventory.nodes]
    machines += dead
    machines += _pruned_remnants(run, {machine.vm_name for machine in machines})
    machines.sort(key=lambda machine: list(Role).index(machine.role))
    run.machines = {machine.name: _carry_over(run, machine) for machine in machines}


def _match(run: Run, problems: Problems) -> dict[str, FoundVm]:
    """Our VMs by inventory name. A host that was renamed but kept its `vm_name` is the same machine."""
    nodes = run.inventory.nodes
    by_vm_name = {node.vm_name: name for name, node in nodes.items()}
    found: dict[str, FoundVm] = {}
    for vm in living(run, run.secrets.id):
        name = by_vm_name.get(vm.name, vm.provenance.host)
        if name in nodes and vm.hypervisor in run.inventory.hypervisors and nodes[name].bare:
            advice = "first remove that with vm_state: absent, or give this machine another name"
            problems.add(name, "vm_hypervisor", f"is none, but this node has a VM on {vm.hypervisor}; {advice}")
        elif (other := found.setdefault(name, vm)) is not vm:
            places = f"{other.name} on {other.hypervisor} and {vm.name} on {vm.hypervisor}"
            problems.add(name, "vm_name", f"two VMs claim to be this node, {places}; delete the wrong one by hand")
    return found


def _place(run: Run, found: Mapping[str, FoundVm], others: Mapping[str, str], haunted: set[str]) -> dict[str, str]:
    """A node stays where it is: whole, as the disks of an interrupted run, or as far as anyone last saw."""
    nodes, suspicion = run.inventory.nodes, Suspicion(run, found)
    remnants = {
        vm_name: home
        for home, survey in run.surveys.items()
        for vm_name in survey.remnants
        if home not in run.record.abandoned
    }
    # Such disks may as well be half of a move from a silent hypervisor, or shared with it.
    silent = next((name for name in run.unobserved if name in run.inventory.hypervisors), None)
    homes = {name: silent or remnants[node.vm_name] for name, node in nodes.items() if node.vm_name in remnants}
    homes |= {**suspicion.homes, **others}
    for name, vm in found.items():
        homes[name] = vm.provenance.moving_to if vm.provenance.moving_to in run.unobserved else vm.hypervisor
    wanted = [
        node if name in homes else replace(node, hypervisors=suspicion.places_for(node))
        for name, node in nodes.items()
        if node.state != "absent" and not node.bare and (name in found or node.vm_name not in haunted)
    ]
    free = {name: survey.free_memory for name, survey in run.surveys.items()}
    return place(wanted, homes, free, [name for name, vm in found.items() if vm.running])


def _node(
    run: Run, node: NodeSpec, found: FoundVm | None, other: OtherVm | None, home: str | None, problems: Problems
) -> Machine:
    home = home if home in run.surveys else None
    selected = not run.limited or node.name in run.selection or home in run.selection
    machine = Machine(node.name, node.role, home, node, found, selected=selected, leaving=node.state == "absent")
    machine.built = found.provenance.built if found else None
    if machine.leaving or home is None:
        return machine
    misplaced = _misplacement(run, node, found) if found else []
    if node.hypervisors[:1] != (home,):
        node = fit(node.unfitted or node, run.inventory.hypervisors[home], problems)
    if other:
        machine.other, machine.built = other, as_found(run, node, other)
        machine.running, machine.exists = other.running, True
        machine.address = usable_address(machine.built.lifeline, other.addresses) or node.connection.own.host
    before = machine.built
    machine.halted = bool(found and found.provenance.halted and not found.running) and not _starts(run)
    state = "stopped" if machine.halted else node.state
    node = replace(node, unfitted=None, state=state, epoch=run.record.facts.get(EPOCH, ""))
    machine.spec = with_macs(node, before, run.secrets)
    wanted = built_from(machine.spec, run.secrets)
    machine.built = rewired(before, machine.spec) if before else wanted
    machine.changes = [*rebuild_changes(before, wanted, machine.spec), *misplaced] if before else []
    return machine


def _starts(run: Run) -> bool:
    return run.operation in ("start", "restore")


def _misplacement(run: Run, node: NodeSpec, found: FoundVm) -> list[Change]:
    names = destinations(run, node)
    if found.hypervisor in names and not (found.away and node.settings["vm_hypervisor"]):
        return []
    return [Change("vm_hypervisor", found.place, " or ".join(names) or "another", Kind.MOVE)]


def _ghost(run: Run, vm: FoundVm) -> Machine:
    name = f"{vm.provenance.host}@{vm.place}"
    return Machine(name, Role.VM, vm.hypervisor, None, vm, leaving=name in run.cluster.prune, ghost=True)


def _keep_role(run: Run, machine: Machine) -> None:
    role = machine.found.provenance.role if machine.found else machine.role
    if machine.leaving:
        machine.role = role
    elif run.record.founded and role not in (machine.role, Role.VM):
        advice = "remove the node with vm_state: absent in its old group, then add it to the new one"
        machine.changes.append(Change("role", role.value, machine.role.value, Kind.REFUSED, advice=advice))


def _stray(run: Run, name: str, vm: FoundVm) -> Machine:
    pruned = name in run.cluster.prune or vm.name in run.cluster.prune
    selected = pruned or not run.limited
    return Machine(
        name, vm.provenance.role, vm.hypervisor, None, vm, vm.provenance.built, selected=selected, leaving=pruned
    )


def _pruned_remnants(run: Run, taken: set[str]) -> list[Machine]:
    return [
        Machine(vm_name, Role.VM, home, None, None, leaving=True)
        for home, survey in run.surveys.items()
        for vm_name in survey.remnants
        if vm_name in run.cluster.prune and vm_name not in taken
    ]


def _carry_over(run: Run, machine: Machine) -> Machine:
    if machine.found:
        machine.running, machine.exists = machine.found.running, True
    if machine.hypervisor and not machine.bare:
        machine.arch = (machine.spec and machine.spec.arch) or run.surveys[machine.hypervisor].arch
    if earlier := run.machines.get(machine.name):
        machine.fresh, machine.reached, machine.address = earlier.fresh, earlier.reached, earlier.address
        machine.error, machine.console, machine.port = earlier.error, earlier.console, earlier.port
        machine.changes += earlier.pending(Kind.RESTART)
        machine.changes += [change for change in earlier.pending(Kind.MOVE) if not change.field.startswith("vm_")]
    locate(run, machine)
    return machine


def locate(run: Run, machine: Machine) -> None:
    """Set the address and the jump host by which the guest, as it was built, is reached."""
    if not (machine.built and machine.hypervisor):
        return
    nic = machine.built.lifeline
    machine.address = nic.addresses[0] if nic.addresses else machine.address
    if machine.spec and machine.bare:
        connect(run, machine, machine.spec.connection)
        return
    hypervisor = run.inventory.hypervisors[machine.hypervisor]
    backend = backends()[hypervisor.kind]
    is_private = backend.is_private(nic, hypervisor, run.surveys.get(hypervisor.name))
    connection = _connection(run, machine, hypervisor, is_private=is_private)
    connect(run, machine, connection, backend.jump(hypervisor) if is_private else ())


def _connection(run: Run, machine: Machine, hypervisor: HypervisorSpec, *, is_private: bool) -> Connection:
    """Without what the node only shares with its hypervisor, whose private networks no other bastion reaches."""
    # A VM that left the inventory is most likely reached as the others are.
    spec = machine.spec or next(iter(run.inventory.nodes.values()), None)
    connection = spec.connection if spec else Connection()
    if machine.spec is None:
        connection = replace(connection, own=replace(connection.own, host=None))
    if is_private and connection.arguments == hypervisor.connection.arguments:
        connection = replace(connection, jump=(), proxy_command="")
    return replace(connection, user=None) if connection.user == hypervisor.connection.user else connection

"""Matches the inventory's nodes with the VMs that the surveys found."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...module_utils.changes import Change, Kind
from ..inventory.problems import Problems
from ..inventory.specs import Connection, HypervisorSpec, NodeSpec, Role
from ..model.machine import Machine
from ..model.run import Run
from ..model.survey import FoundVm, OtherVm
from ..nodes.access import connect, last_known_hypervisors
from ..nodes.guests import usable_address
from ..providers.registry import backends
from ..resolving.resolve import fit
from .bare import bare_machine
from .newcomers import as_found, match_others
from .placement import place
from .rebuilds import built_from, rebuild_changes, rewired, with_macs


def adopt_record(run: Run, owner: str | None) -> None:
    run.records.read({vm.name: vm.provenance.record for vm in _owned(run, owner)})


def take_roster(run: Run, problems: Problems) -> None:
    """Fill `run.machines`, keeping what earlier tasks learned about each."""
    found = _match(run, problems)
    others = match_others(run, found, problems)
    homes = _homes(run, found) | {name: vm.hypervisor for name, vm in others.items()}
    wanted = [node for node in run.inventory.nodes.values() if node.state != "absent" and not node.bare]
    free = {name: survey.free_memory for name, survey in run.surveys.items()}
    placed = place(wanted, homes, free, [name for name, vm in found.items() if vm.running])
    machines = [
        bare_machine(run, node, found.get(name), problems)
        if node.bare
        else _node(run, node, found.get(name), others.get(name), placed.get(name), problems)
        for name, node in run.inventory.nodes.items()
    ]
    for machine in machines:
        _keep_role(run, machine)
    machines += [_stray(run, name, vm) for name, vm in found.items() if name not in run.inventory.nodes]
    machines += _pruned_remnants(run, {machine.vm_name for machine in machines})
    machines.sort(key=lambda machine: list(Role).index(machine.role))
    run.machines = {machine.name: _carry_over(run, machine) for machine in machines}


def _owned(run: Run, owner: str | None) -> list[FoundVm]:
    return [vm for survey in run.surveys.values() for vm in survey.vms if vm.owner == owner]


def _match(run: Run, problems: Problems) -> dict[str, FoundVm]:
    """Our VMs by inventory name. A host that was renamed but kept its `vm_name` is the same machine."""
    nodes = run.inventory.nodes
    by_vm_name = {node.vm_name: name for name, node in nodes.items()}
    found: dict[str, FoundVm] = {}
    for vm in _owned(run, run.secrets.id):
        name = by_vm_name.get(vm.name, vm.provenance.host)
        if name in nodes and vm.hypervisor in run.inventory.hypervisors and nodes[name].bare:
            advice = "first remove that with vm_state: absent, or give this machine another name"
            problems.add(name, "vm_hypervisor", f"is none, but this node has a VM on {vm.hypervisor}; {advice}")
        elif (other := found.setdefault(name, vm)) is not vm:
            places = f"{other.name} on {other.hypervisor} and {vm.name} on {vm.hypervisor}"
            problems.add(name, "vm_name", f"two VMs claim to be this node, {places}; delete the wrong one by hand")
    return found


def _homes(run: Run, found: Mapping[str, FoundVm]) -> dict[str, str]:
    """Where nodes already are: whole, as the disks of an interrupted run, or as far as anyone last saw."""
    homes = {name: home for name, home in last_known_hypervisors(run).items() if home in run.unobserved}
    remnants = {vm_name: home for home, survey in run.surveys.items() for vm_name in survey.remnants}
    homes |= {name: remnants[node.vm_name] for name, node in run.inventory.nodes.items() if node.vm_name in remnants}
    return homes | {name: vm.hypervisor for name, vm in found.items()}


def _node(
    run: Run, node: NodeSpec, found: FoundVm | None, other: OtherVm | None, home: str | None, problems: Problems
) -> Machine:
    home = home if home in run.surveys else None
    selected = not run.limited or node.name in run.selection or home in run.selection
    machine = Machine(node.name, node.role, home, node, found, selected=selected, leaving=node.state == "absent")
    machine.built = found.provenance.built if found else None
    if machine.leaving or home is None:
        return machine
    if node.hypervisors[:1] != (home,):
        node = fit(node.unfitted or node, run.inventory.hypervisors[home], problems)
    if other:
        machine.other, machine.built = other, as_found(run, node, other)
        machine.running, machine.exists = other.running, True
        machine.address = usable_address(machine.built.lifeline, other.addresses) or node.connection.own.host
    before = machine.built
    machine.spec = with_macs(replace(node, unfitted=None), before, run.secrets)
    wanted = built_from(machine.spec, run.secrets)
    machine.built = rewired(before, machine.spec) if before else wanted
    machine.changes = rebuild_changes(before, wanted, machine.spec) if before else []
    return machine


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

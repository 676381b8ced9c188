"""Machines that are no VMs. Together they pass for one hypervisor, whose survey and work Kiln does itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...module_utils.changes import Change, Kind, creation, deletion
from ...module_utils.marks import Mark
from ..inventory.problems import Problems
from ..inventory.specs import NO_HYPERVISOR, NicSpec, NodeSpec, Role, family_of
from ..model.machine import Machine
from ..model.provenance import Built, Provenance
from ..model.run import Run
from ..model.survey import FoundVm, Survey
from ..nodes.access import connect
from ..nodes.waiting import for_each
from ..providers.backend import Intent, Order
from ..providers.bare import Bare, Sighting, bare_for

Chores = dict[str, str | None]  # By machine, the mark that it is to keep; None to clear the machine.


@dataclass
class Sightings:
    seen: dict[str, Sighting] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def look_at_bare(run: Run) -> None:
    machines = [_unseen(run, node) for node in run.inventory.nodes.values() if node.bare]
    run.keep(Sightings(*for_each("the machines that are no VMs", machines, lambda m: bare_for(run, m).look())))


def read_bare(run: Run, owner: str | None) -> None:
    """Add what was seen to the run's surveys, and the silent machines to what is unobserved."""
    sightings = run.part(Sightings)
    if not (sightings.seen or sightings.errors):
        return
    found = (_marked(run, run.inventory.nodes[name], seen, owner) for name, seen in sightings.seen.items())
    run.surveys[NO_HYPERVISOR] = Survey(vms=tuple(filter(None, found)))
    founded = any(vm.owner == owner and vm.provenance.record.founded for s in run.surveys.values() for vm in s.vms)
    for name, why in sightings.errors.items():
        # A dead machine must not keep itself from being removed.
        if founded and run.inventory.nodes[name].state == "absent" and run.operation not in ("destroy", "release"):
            advice = "Run again when it does, or take it out of the inventory if it is gone for good."
            note = f"{name} does not answer, so Kubernetes may still be on it. {advice}"
            run.notes += [] if note in run.notes else [note]
        else:
            run.unobserved[name] = why


def bare_machine(run: Run, node: NodeSpec, found: FoundVm | None, problems: Problems) -> Machine:
    seen = run.part(Sightings).seen.get(node.name)
    machine = Machine(
        node.name, node.role, NO_HYPERVISOR if seen else None, node, found, leaving=node.state == "absent"
    )
    machine.selected = not run.limited or node.name in run.selection
    machine.built = before = found.provenance.built if found else None
    if seen is None:
        return machine
    machine.arch = seen.arch
    if machine.leaving:
        return machine
    machine.built = _built(node, _addressed(node, before, seen, problems), before.hostname if before else node.hostname)
    if before and before.hostname != node.hostname:
        advice = "remove the node with vm_state: absent, then add it again"
        machine.changes.append(Change("vm_hostname", before.hostname, node.hostname, Kind.REFUSED, advice=advice))
    if found is None and machine.selected:
        _check_unmarked(run, machine, seen, problems)
    return machine


def plan_bare(run: Run, owner: str, orders: Sequence[Order]) -> tuple[dict[str, list[Change]], Chores]:
    changes: dict[str, list[Change]] = {}
    chores: Chores = {}
    for order in orders:
        seen = run.part(Sightings).seen[order.name]
        if order.provenance:
            if (text := Mark(owner, seen.subject, order.provenance.to_details()).dumps()) != seen.mark:
                chores[order.name] = text
            if order.intent is Intent.CONVERGE and not order.found:
                changes[order.name] = [creation("mark", run.cluster.name)]
        elif order.intent is Intent.RELEASE:
            chores[order.name] = ""
        elif order.found:
            chores[order.name], changes[order.name] = None, [deletion("Kubernetes and its data")]
    return changes, chores


def do_chores(run: Run, chores: Mapping[str, str | None]) -> dict[str, str]:
    """Gives the errors, by machine."""

    def do(machine: Machine) -> None:
        text, bare = chores[machine.name], bare_for(run, machine)
        bare.clear() if text is None else bare.mark(text)

    machines = [run.machines.get(name) or _unseen(run, run.inventory.nodes[name]) for name in chores]
    return for_each("the machines that are no VMs", machines, do)[1]


def claim_keepers(run: Run) -> list[tuple[Bare, Sequence[str]]]:
    """Without hypervisors, the servers that answered, and the claims that each had then."""
    nodes, seen = run.inventory.nodes, {} if run.inventory.hypervisors else run.part(Sightings).seen
    servers = (name for name in seen if nodes[name].role is Role.CONTROL_PLANE and _is_ours(run, nodes[name]))
    return [(bare_for(run, _unseen(run, nodes[name])), seen[name].claims) for name in servers]


def _is_ours(run: Run, node: NodeSpec) -> bool:
    """One that is to be absent, and has no mark, may be anyone's by now."""
    seen = run.part(Sightings).seen[node.name]
    return node.state != "absent" or bool(seen.mark or seen.claims)


def _unseen(run: Run, node: NodeSpec) -> Machine:
    machine = Machine(node.name, node.role, NO_HYPERVISOR, node, None, _built(node, node.nics[0], node.hostname))
    machine.running, machine.address = True, node.address or node.connection.own.host
    connect(run, machine, node.connection)
    return machine


def _built(node: NodeSpec, nic: NicSpec, hostname: str) -> Built:
    return Built("", "", node.first_boot, "", hostname, secure_boot=False, nics=(nic,))


def _marked(run: Run, node: NodeSpec, seen: Sighting, owner: str | None) -> FoundVm | None:
    mark = Mark.loads(seen.mark, owner)
    if mark is None or mark.subject != seen.subject or mark.details.get("cluster") != run.cluster.name:
        return None
    provenance = replace(Provenance.from_details(mark.details), host=node.name)
    return FoundVm(node.vm_name, seen.subject, mark.owner, provenance, True, NO_HYPERVISOR)


def _addressed(node: NodeSpec, before: Built | None, seen: Sighting, problems: Problems) -> NicSpec:
    """It keeps the address that it joined with for as long as it has that, however each user reaches it."""
    nic = node.nics[0]
    for option, address in (("vm_ip", nic.ip), ("vm_ip6", nic.ip6)):
        if address in nic.static and address.partition("/")[0] not in seen.addresses:
            advice = "Kiln does not set up the network of a machine that is no VM; correct or remove the variable"
            problems.add(node.name, option, f"the machine has {', '.join(seen.addresses)}, and {advice}")
    if nic.static:
        return nic
    kept = [address for address in (before.lifeline.addresses if before else ()) if address in seen.addresses]
    address = (kept or seen.addresses)[0]
    return replace(nic, ip=address) if family_of(address) == 4 else replace(nic, ip="none", ip6=address)


def _check_unmarked(run: Run, machine: Machine, seen: Sighting, problems: Problems) -> None:
    others = ((name, other) for name, other in run.part(Sightings).seen.items() if name != machine.name)
    # Copies of one disk image may share their subject.
    twins = [name for name, other in others if other.subject == seen.subject and seen.addresses[0] in other.addresses]
    if twins:
        problems.add(machine.name, "ansible_host", f"leads to the same machine as that of {twins[0]}; correct either")
    elif (mark := Mark.loads(seen.mark)) and mark.subject == seen.subject:
        owner = f"the cluster {mark.details.get('cluster')} (id {mark.owner})"
        problems.add(machine.name, "ansible_host", f"the machine belongs to {owner}; remove or release it there first")
    elif seen.occupant and run.operation != "adopt":
        advice = "run kiln.cluster.adopt to take its cluster over, or uninstall that first"
        problems.add(machine.name, "ansible_host", f"the machine has {seen.occupant}, and no mark of Kiln's; {advice}")
    elif seen.occupant:
        machine.running = machine.exists = True

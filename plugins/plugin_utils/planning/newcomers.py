"""Matches the inventory's nodes with the unmarked VMs of their names, which only `adopt` and `discover` survey."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from ..inventory.problems import Problems
from ..inventory.specs import NicSpec, NodeSpec
from ..model.provenance import Built
from ..model.run import Run
from ..model.survey import OtherVm
from .rebuilds import built_from


def match_others(run: Run, found: Collection[str], problems: Problems) -> dict[str, OtherVm]:
    """By inventory name. `found` names the nodes that have a marked VM."""
    by_name: dict[str, list[OtherVm]] = defaultdict(list)
    for vm in (vm for survey in run.surveys.values() for vm in survey.others):
        by_name[vm.name].append(vm)
    matched = {}
    for node in run.inventory.nodes.values():
        if node.vm_name not in by_name or node.name in found or node.bare or node.state == "absent":
            continue
        vms = by_name[node.vm_name]
        vms = [vm for vm in vms if vm.hypervisor in node.hypervisors] or vms
        vms = [vm for vm in vms if vm.id == str(node.vm_id)] or vms
        if len(vms) > 1:
            places = ", ".join(f"{vm.id} on {vm.hypervisor}" for vm in vms)
            problems.add(node.name, "vm_name", f"several VMs have this name ({places}); rename all but one")
        elif vms[0].refusal:
            problems.add(node.name, "vm_name", f"cannot be adopted: {vms[0].refusal}")
        matched[node.name] = vms[0]
    return matched


def as_found(run: Run, node: NodeSpec, vm: OtherVm) -> Built:
    """The inventory is taken at its word for what no hypervisor can tell, such as the image and the user-data."""
    real = {nic["mac"]: nic for nic in vm.nics}
    named = {nic.mac for nic in node.nics}
    spare = (nic for mac, nic in real.items() if mac not in named)
    pairs = [(nic, real.get(nic.mac) or next(spare, None)) for nic in node.nics]
    nics = tuple(_corrected(nic, has) for nic, has in pairs if has)
    built = replace(built_from(node, run.secrets), nics=nics or node.nics, adopted=True)
    earlier = run.machines.get(node.name)
    if earlier and earlier.built and earlier.built.adopted:  # Kiln has logged in to it since.
        return replace(built, user=earlier.built.user, host_key=earlier.built.host_key)
    return built


def _corrected(nic: NicSpec, has: Mapping[str, Any]) -> NicSpec:
    """Where the VM is known to have another address than the inventory says, that shows as a rebuild."""
    changes = {"mac": has["mac"]}
    for ip, gateway in (("ip", "gateway"), ("ip6", "gateway6")):
        known = NicSpec("", ip=has.get(ip, "none")).addresses
        if known and getattr(nic, ip) in nic.static and known[0] not in nic.addresses:
            changes |= {ip: has[ip], gateway: has.get(gateway, getattr(nic, gateway))}
    return replace(nic, **changes)

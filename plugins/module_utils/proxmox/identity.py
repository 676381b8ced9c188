"""Which VM, if any, is the wanted one. Pure."""

from __future__ import annotations

from collections.abc import Iterable

from ..errors import KilnError
from .census import Census
from .vm import Vm
from .wanted import Wanted

_ADOPT = "take it over with the playbook adopt"


def pick(wanted: Wanted, candidates: Iterable[Vm]) -> Vm | None:
    """The owner's VM among candidates that have been read: by id, else by name."""
    ours = [vm for vm in candidates if vm.is_owned_by(wanted.owner)]
    ours = [vm for vm in ours if vm.vmid == wanted.vmid] or ours
    if len(ours) > 1:
        raise KilnError(
            f"the VMs {', '.join(str(vm.vmid) for vm in ours)} all bear its name and mark; delete the spare"
        )
    return ours[0] if ours else None


def obstacle(wanted: Wanted, census: Census) -> tuple[str, str] | None:
    """Why the VM must not be created: the setting at fault, and the message."""
    if holder := next((vm for vm in census.offline if vm.vmid == wanted.vmid), None):
        file = f"/etc/pve/nodes/{holder.node}/qemu-server/{holder.vmid}.conf"
        advice = f"choose another or, if that node is gone for good, remove {file}"
        return "vm_id", f"the VMID {wanted.vmid} is taken on {holder.node}, which is offline; {advice}"
    if wanted.vmid in census.used_ids:
        clash = f"the VMID {wanted.vmid} belongs to a guest that lacks this cluster's mark"
        return "vm_id", f"{clash}; choose another, or {_ADOPT}"
    for vm in (vm for vm in census.candidates(wanted.name) if vm.vmid not in wanted.unrelated):
        clash = f"VM {vm.vmid} on {vm.node} is also named {vm.name}, and lacks this cluster's mark"
        return "vm_name", f"{clash}; set vm_name to another name, or {_ADOPT}"
    for hidden in (vm for vm in census.offline if wanted.owner_tag in vm.tags and vm.vmid not in wanted.unrelated):
        where = f"VM {hidden.vmid} on {hidden.node}"
        return "vm_hypervisor", f"it may be {where}, which is offline; bring that node back first"
    return None

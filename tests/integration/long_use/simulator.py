"""What the sequences watch on the Proxmox simulator."""

import copy

WRITES = "^(POST|PUT|DELETE)"
FOREIGN = (100, 102)


def add_foreign_vms(pve):
    for node, vmid in zip(pve.nodes, FOREIGN, strict=True):
        pve.add_vm(vmid, f"theirs-{vmid}", node, running=True, scsi0="ceph:1", net0="virtio,bridge=vmbr0")


def data_disks(pve):
    """What tells each from a new one, by node and name."""
    return {
        (vm.name, drive["serial"]): vm.node.disk(drive["file"]).identity
        for vm in pve.vms.values()
        for drive in vm.drives().values()
        if drive.get("serial") in tuple("xyz") and vm.vmid not in FOREIGN
    }


def foreign(pve):
    vms = (pve.vms[vmid] for vmid in FOREIGN)
    return [(copy.deepcopy(vm.merged()), vm.node.name, vm.running, vm.starts, vm.disk("scsi0").identity) for vm in vms]


def contents(pve):
    return set(pve.vms), pve.volumes()

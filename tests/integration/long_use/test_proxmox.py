"""Two hundred seeded sequences on the simulator."""

import copy
from contextlib import contextmanager

import pytest

from tests.integration.long_use.sequences import Sequence
from tests.integration.maintenance.hosts import ProxmoxNodes
from tests.integration.proxmox_modules.conftest import IMAGE, QCOW2, short_pauses  # noqa: F401
from tests.standins.proxmox import ApiError, Proxmox

WRITES = "^(POST|PUT|DELETE)"
FOREIGN = (100, 102)


class OnProxmox(Sequence):
    choices = {  # noqa: RUF012
        "vm_state": ["running", "running", "stopped", "absent"],
        "vm_cpus": [1, 2, 4],
        "vm_memory": ["1G", "2G"],
        "vm_storage": ["local-lvm", "ceph", "nfs"],
        "vm_firmware": ["bios", "uefi"],
        "vm_autostart": [True, False],
        "vm_description": ["", "a\n<b> & é"],
        "vm_user": ["kiln", "ann"],
        "vm_nics": [{}, {"p": {"bridge": "vmbr0"}}, {"p": {"bridge": "vmbr0", "vlan": 5}, "q": {"bridge": "vmbr0"}}],
        "proxmox_seed": ["iso", "snippets"],
    }

    def data_disks(self):
        return {
            (vm.name, drive["serial"]): vm.node.disk(drive["file"]).identity
            for vm in self.estate.pve.vms.values()
            for drive in vm.drives().values()
            if drive.get("serial") in tuple("xyz") and vm.vmid not in FOREIGN
        }

    def foreign(self):
        vms = (self.estate.pve.vms[vmid] for vmid in FOREIGN)
        return [
            (copy.deepcopy(vm.merged()), vm.node.name, vm.running, vm.starts, vm.disk("scsi0").identity) for vm in vms
        ]

    def contents(self):
        return set(self.estate.pve.vms), self.estate.pve.volumes()

    @contextmanager
    def sabotaged(self, kind, write):
        def die(call):
            raise ApiError("killed", 400)

        pve = self.estate.pve
        if kind == "kill":
            fault = pve.faults.before(WRITES, die, times=1000, skip=write)
        else:
            fault = pve.faults.lose_reply(WRITES, skip=write)
        yield lambda: fault.fired > 0
        pve.faults.clear()
        pve.settle()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 200))])
def test_any_sequence_converges_and_loses_nothing(tmp_path, seed):
    with Proxmox(tmp_path / "pve", major=8 + seed % 2, nodes=("pve1", "pve2")) as pve:
        pve.workers.default_seconds = 0.001
        for node, vmid in zip(pve.nodes, FOREIGN, strict=True):
            pve.add_file(IMAGE, QCOW2, node)
            pve.add_vm(vmid, f"theirs-{vmid}", node, running=True, scsi0="ceph:1", net0="virtio,bridge=vmbr0")
        OnProxmox(ProxmoxNodes(tmp_path, pve, {}), seed).play()

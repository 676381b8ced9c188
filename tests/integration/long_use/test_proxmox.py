"""Two hundred seeded sequences on the simulator."""

from contextlib import contextmanager

import pytest

from tests.integration.long_use import simulator
from tests.integration.long_use.sequences import Sequence
from tests.integration.maintenance.hosts import ProxmoxNodes
from tests.integration.proxmox_modules.conftest import IMAGE, QCOW2, short_pauses  # noqa: F401
from tests.standins.proxmox import ApiError, Proxmox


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
        return simulator.data_disks(self.estate.pve)

    def foreign(self):
        return simulator.foreign(self.estate.pve)

    def contents(self):
        return simulator.contents(self.estate.pve)

    @contextmanager
    def sabotaged(self, kind, write):
        def die(call):
            raise ApiError("killed", 400)

        pve = self.estate.pve
        if kind == "kill":
            fault = pve.faults.before(simulator.WRITES, die, times=1000, skip=write)
        else:
            fault = pve.faults.lose_reply(simulator.WRITES, skip=write)
        yield lambda: fault.fired > 0
        pve.faults.clear()
        pve.settle()


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 200))])
def test_any_sequence_converges_and_loses_nothing(tmp_path, seed):
    with Proxmox(tmp_path / "pve", major=8 + seed % 2, nodes=("pve1", "pve2")) as pve:
        pve.workers.default_seconds = 0.001
        for node in pve.nodes:
            pve.add_file(IMAGE, QCOW2, node)
        simulator.add_foreign_vms(pve)
        OnProxmox(ProxmoxNodes(tmp_path, pve, {}), seed).play()

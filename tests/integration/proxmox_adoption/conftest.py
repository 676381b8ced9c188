"""VMs that Terraform made, and Kiln's planner and modules in this process."""

from copy import deepcopy

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox import notes

from tests.integration.proxmox.direct import Cluster
from tests.integration.proxmox.terraform import BPG_DISK, BPG_NIC, Terraform, cloud_init
from tests.integration.proxmox_modules.conftest import pve, short_pauses  # noqa: F401
from tests.unit.core.support import KEY

PASSWORD = "hunter2-of-the-console"
LOGIN = cloud_init(
    "10.0.0.11/24", "10.0.0.1", user="ops", keys=[KEY], password=PASSWORD, dns=["10.0.0.2"], search="lab.example"
)


@pytest.fixture
def major():
    return 9


@pytest.fixture
def terraform(pve):  # noqa: F811
    return Terraform(pve)


@pytest.fixture
def cluster(tmp_path, pve):  # noqa: F811
    return Cluster(tmp_path, pve, {"nobody": {}})


@pytest.fixture
def web(terraform):
    """With a data disk, and a second NIC that Proxmox's cloud-init data describes."""
    more = {"scsi1": f"file=ceph:5,{BPG_DISK}", "net1": f"{BPG_NIC},tag=20", "ipconfig1": "ip=10.20.0.11/24"}
    return terraform.bpg_imported(101, "web", description="Ours.\n\n- since 2024", **LOGIN, **more)


def state(vm):
    """All but the tag and the mark."""
    config = {key: value for key, value in vm.config.items() if key not in ("tags", "description")}
    tags = set(vm.config.get("tags", "").split(";")) - {"", "kiln-lab"}
    text = notes.read(vm.config.get("description", ""))[0]
    return deepcopy((config, tags, text, vm.pending, vm.pending_delete, vm.running, vm.starts, vm.cloudinit))

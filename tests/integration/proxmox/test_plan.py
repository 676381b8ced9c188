"""What the plan says of an inventory's options, before anything is sent."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from tests.integration.proxmox_modules.conftest import pve, short_pauses  # noqa: F401

from .direct import Cluster


@pytest.fixture
def cluster(tmp_path, pve):  # noqa: F811
    return Cluster(tmp_path, pve, {"web": {"vm_ip": "10.0.0.5/24"}})


def test_the_options_of_disks_nics_and_devices_reach_the_vm(cluster):
    cluster.converge(
        vm_disk_options={"iothread": True, "wwn": "5000C50015EA71AD"},
        vm_nics={"lan": {"queues": 2}},
        vm_devices={"gpu": {"pci": "gpu0", "pcie": True, "rombar": False}},
    )
    config = cluster.pve.vm("web").config
    assert config["scsi0"].endswith("iothread=1,size=20G,wwn=0x5000c50015ea71ad")
    assert (config["scsihw"], config["hostpci0"]) == ("virtio-scsi-single", "mapping=gpu0,pcie=1,rombar=0")
    assert config["net0"].endswith("queues=2")


def test_every_option_that_would_fail_is_named_with_its_variable(cluster):
    options = {"scsi0": "local-lvm:vm-100-disk-0", "baloon": 0, "agent": "1,fstrim=1", "ide0": "nas:iso/a.iso"}
    with pytest.raises(KilnError) as refusal:
        cluster.plan(proxmox_options=options, vm_extra_disks={"db": {"size": 1, "bus": "sata", "iothread": True}})
    for said in (
        "web: proxmox_options: the option scsi0 would replace the disk root",
        "web: proxmox_options: Kiln knows of no option baloon; did you mean balloon?",
        "web: proxmox_options: Kiln knows of no key fstrim in the option agent",
        "web: proxmox_options: pve1 has no storage nas",
        "web: vm_extra_disks.db: a SATA disk has no iothread",
    ):
        assert said in str(refusal.value)


def test_an_option_without_effect_or_that_hides_a_variable_is_warned_of(cluster):
    warnings = cluster.plan(proxmox_options={"ciuser": "me", "memory": 4096, "balloon": 0}).warnings.splitlines()
    assert [line.split(": ")[2][:41] for line in warnings] == [
        "the option ciuser has no effect beside Ki",
        "the option memory wins over vm_memory, by",
    ]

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


def test_an_option_may_name_only_an_iso_that_exists(cluster):
    options = {"ide0": "nfs:iso/tools.iso,media=cdrom"}
    with pytest.raises(KilnError, match=r"web: proxmox_options: there is no nfs:iso/tools\.iso on pve1"):
        cluster.plan(proxmox_options=options)
    cluster.pve.add_file("nfs:iso/tools.iso", b"tools")
    cluster.converge(proxmox_options=options)


def test_an_option_may_not_silence_the_agent_that_tells_the_address(cluster):
    cluster.nodes["web"] = {"vm_boot_timeout": 60}
    with pytest.raises(KilnError, match="web: proxmox_options: the option agent is off"):
        cluster.plan(proxmox_options={"agent": False})


def test_an_option_without_effect_or_that_hides_a_variable_is_warned_of(cluster):
    warnings = cluster.plan(proxmox_options={"ciuser": "me", "memory": 4096, "balloon": 0}).warnings.splitlines()
    assert [line.split(": ")[2][:41] for line in warnings if "proxmox_options" in line] == [
        "the option ciuser has no effect beside Ki",
        "the option memory wins over vm_memory, by",
    ]


def test_the_preview_describes_new_vms_and_the_disks_that_go_and_sums_up(cluster):
    cluster.vars |= {"vm_extra_disks": {"data": {"size": "5G", "storage": "ceph"}}}
    cluster.nodes |= {name: {"vm_ip": f"10.0.0.{n}/24"} for n, name in enumerate(("old", "big", "moved", "same"), 6)}
    cluster.converge()
    cluster.nodes["web"]["vm_disk"] = "30G"
    cluster.nodes["old"]["vm_state"] = "absent"
    cluster.nodes["big"]["vm_memory"] = "8G"
    cluster.nodes["moved"]["vm_ip"] = "10.0.0.88/24"
    cluster.nodes["new"] = {"vm_ip": "10.0.0.20/24", "vm_ip6": "fd00::20/64", "vm_vlan": 7, "vm_cpus": 4}
    planned = cluster.plan(check=True)
    assert planned.diff("new", "after") == [
        "VM: running on pve1  # live",
        "  cpus: 4",
        "  memory: 2G",
        "  firmware: bios",
        "  image: local:import/debian.qcow2",
        "  disk root: 20G in local-lvm",
        "  disk data: 5G in ceph",
        "  nic primary: 10.0.0.20/24, fd00::20/64 on vmbr0, VLAN 7",
    ]
    vmid = cluster.pve.vm("old").vmid
    assert planned.diff("old", "before") == [
        "VM: present",
        f"disk root: 20G at local-lvm:vm-{vmid}-disk-0",
        f"disk data: 5G at ceph:vm-{vmid}-disk-0",
    ]
    assert planned.ending == [
        "1 to create, 1 to change, 1 to restart, 1 to rebuild, 1 to delete.",
        "HYPERVISOR VMS CPUS MEMORY DISK",
        "pve1 5 12 of 16 16G of 64G 25G of 2T (1T free now) in ceph; 110G of 2T (1T free now) in local-lvm",
    ]


def test_a_mac_that_another_vm_has_is_refused_but_not_once_it_is_ours(cluster):
    mac = "52:54:00:aa:bb:cc"
    theirs = cluster.pve.add_vm(500, "theirs", node="pve2", net0=f"virtio={mac.upper()},bridge=vmbr0")
    with pytest.raises(KilnError, match=rf"web: vm_mac: the VM theirs \(500\) on pve2 has {mac}"):
        cluster.plan(vm_mac=mac)
    nic = theirs.config.pop("net0")
    cluster.converge(vm_mac=mac)
    theirs.config["net0"] = nic
    cluster.pve.requests.clear()
    assert cluster.plan(vm_mac=mac).batches == {}
    assert [path for _, path, _ in cluster.pve.requests if "/500/" in path] == []


def test_a_vm_without_first_boot_data_gets_no_seed(cluster):
    cluster.nodes["web"] = {}
    cluster.converge(vm_first_boot="none")
    vm = cluster.pve.vm("web")
    assert (list(vm.drives()), vm.running, cluster.pve.strays()) == (["scsi0"], True, set())

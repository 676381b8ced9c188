"""What only a real, emulated guest can show. Molecule has two more."""

import json

import pytest
from sandbox.guest_disk import guest_image

from tests.lab.project import Project

GIB = 2**30


@pytest.fixture(scope="module")
def project(tmp_path_factory, hypervisor):
    ignition = {"storage": {"files": [{"path": "/etc/proof", "contents": {"source": "data:,through%20fw_cfg"}}]}}
    hosts = {
        "libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}},
        "vms": {
            "hosts": {
                "uefi": {"vm_ip": "192.168.153.11", "vm_firmware": "uefi", "vm_extra_disks": {"data": "1G"}},
                "ignited": {"vm_ip": "192.168.153.12", "vm_first_boot": "ignition", "vm_ignition": ignition},
            }
        },
    }
    project = Project(
        tmp_path_factory.mktemp("real"),
        hypervisor,
        hosts,
        cluster_name="real",
        cluster_distribution="none",
        vm_image={"url": guest_image()},
        vm_cpus=1,
        vm_boot_timeout=1100,
        vm_memory="512M",
        vm_disk="2G",
        vm_network="real",
        libvirt_networks={"real": {"cidr": "192.168.153.0/24"}},
    )
    project.run(timeout=1200)
    return project


def test_the_real_engine_reads_ignition_through_fw_cfg(project):
    assert project.ssh("ignited", "whoami; hostname; cat /etc/proof").splitlines() == [
        "core",
        "ignited",
        "through fw_cfg",
    ]
    assert json.loads(project.ssh("ignited", "sudo cat /etc/.ignition-result.json"))["userConfigProvided"]


def test_an_extra_disk_is_found_by_its_name(project):
    assert project.ssh("uefi", "lsblk --bytes --nodeps --noheadings --output SIZE /dev/disk/by-id/*data") == str(GIB)


def test_a_uefi_guest_keeps_its_files_through_more_memory_and_disk(project):
    def sizes():
        script = "free --bytes | awk '/Mem/ {print $2}'; lsblk -bdno SIZE /dev/vda; findmnt -bno SIZE /"
        return [int(size) / GIB for size in project.ssh("uefi", script).split()]

    project.ssh("uefi", "test -d /sys/firmware/efi && echo precious > kept")
    project.hosts["vms"]["hosts"]["uefi"] |= {"vm_memory": "1G", "vm_disk": "4G"}

    assert "cluster_allow_restart" in project.run().output
    memory, disk, _ = sizes()
    assert memory < 0.5, "memory waits for a restart"
    assert disk == 4, "a disk grows at once"

    project.run(cluster_allow_restart=True, timeout=1200)
    memory, _, root = sizes()
    assert memory > 0.8
    assert root > 3.5
    assert project.ssh("uefi", "cat kept") == "precious"
    assert project.run().changed == 0

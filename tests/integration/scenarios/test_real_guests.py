"""What only a real, emulated guest can show. Molecule has two more."""

import json

import pytest
from sandbox.guest_disk import guest_image

from tests.lab.project import Project
from tests.unit.core.support import KEY

pytestmark = pytest.mark.slow

GIB = 2**30
ARCHIVE = f"""#cloud-config-archive
- content: |
    password: for-the-console
    ssh_authorized_keys: [{KEY}]
- content: |
    #!/bin/sh
    echo from the archive > /etc/proof
"""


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
    hosts["vms"]["hosts"]["uefi"] |= {"vm_user": "operator", "vm_user_data": ARCHIVE}
    hypervisor.add_bridge("trunk")
    hypervisor.add_bridge("hosted")
    for number, host in enumerate(hosts["vms"]["hosts"].values(), start=11):
        host["vm_ip6"] = f"fd00:153::{number}"
        host["vm_extra_ips"] = [f"192.168.153.1{number}", f"fd00:153::1{number}"]
        host["vm_routes"] = [{"to": "fd00:8::/48", "via": "fd00:153::9", "metric": 7}]
        peer = 23 - number
        tagged = {"bridge": "trunk", "vlan": 20, "mtu": 1400, "ip": f"10.20.0.{number}/24"}
        # Each has an address that the other can reach only by a route.
        tagged["extra_ips"] = [f"10.{number}.0.1/32"]
        tagged["routes"] = [{"to": f"10.{peer}.0.0/16", "via": f"10.20.0.{peer}"}]
        # As at a hosting provider: each is the other's router, outside its network.
        hosted = {"bridge": "hosted", "ip": f"203.0.113.{number}/32", "gateway": f"203.0.113.{peer}"}
        hosted |= {"ip6": f"2001:db8::{number}/128", "gateway6": f"2001:db8::{peer}", "dns": "192.168.153.1"}
        hosted["routes"] = [{"to": f"198.51.100.{peer}", "via": f"203.0.113.{peer}"}]
        hosted["extra_ips"] = [f"198.51.100.{number}/32"]
        host["vm_nics"] = {"hosted": hosted, "tagged": tagged}
    # Under this name, Kiln leaves a VLAN's link to netplan.
    image = tmp_path_factory.mktemp("image") / "as-ubuntu.qcow2"
    image.symlink_to(guest_image())
    project = Project(
        tmp_path_factory.mktemp("real"),
        hypervisor,
        hosts,
        cluster_name="real",
        cluster_distribution="none",
        vm_image={"url": image},
        vm_cpus=1,
        vm_boot_timeout=1100,
        vm_memory="512M",
        vm_disk="2G",
        vm_network="real",
        libvirt_networks={"real": {"cidr": "192.168.153.0/24", "cidr6": "fd00:153::/64"}},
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


@pytest.mark.parametrize(("guest", "peer"), [("uefi", 12), ("ignited", 11)])
def test_guests_meet_on_a_vlan_and_over_ipv6(project, guest, peer):
    (route,) = json.loads(project.ssh(guest, f"ip -json route get 10.20.0.{peer}"))
    (link,) = json.loads(project.ssh(guest, f"ip -json -details link show {route['dev']}"))
    assert (link["linkinfo"]["info_kind"], link["linkinfo"]["info_data"]["id"], link["mtu"]) == ("vlan", 20, 1400)
    for address in (f"10.20.0.{peer}", f"fd00:153::{peer}"):
        assert " 1 received" in project.ssh(guest, f"sudo ping -c 1 -W 30 {address}")


@pytest.mark.parametrize(("guest", "peer"), [("uefi", 12), ("ignited", 11)])
def test_routes_and_extra_addresses_carry_traffic(project, guest, peer):
    hosted = f"-I 198.51.100.{23 - peer} 198.51.100.{peer}"
    for target in (f"192.168.153.1{peer}", f"fd00:153::1{peer}", f"10.{peer}.0.1", hosted):
        assert " 1 received" in project.ssh(guest, f"sudo ping -c 1 -W 30 {target}")

    def routes(family, to):
        found = json.loads(project.ssh(guest, f"ip -json -{family} route show {to}"))
        return [(route["gateway"], route["metric"]) for route in found]

    assert routes(4, f"10.{peer}.0.0/16") == [(f"10.20.0.{peer}", 1026)]
    assert routes(6, "fd00:8::/48") == [("fd00:153::9", 7)]
    assert routes(4, "default") == [("192.168.153.1", 100), (f"203.0.113.{peer}", 1025)]
    assert routes(6, "default") == [("fd00:153::1", 100), (f"2001:db8::{peer}", 1025)]


def test_an_archive_reaches_a_login_that_is_named_like_a_group(project):
    assert project.ssh("uefi", "id -un; id -gn; cat /etc/proof").splitlines() == [*["operator"] * 2, "from the archive"]
    assert KEY in project.ssh("uefi", "cat .ssh/authorized_keys")
    assert project.ssh("uefi", "sudo passwd --status operator").split()[1] == "P"


def test_the_guest_agent_tells_an_address_that_the_host_never_saw(project, hypervisor):
    mac = hypervisor.virsh("domiflist", "uefi").split()[-1]
    task = {"kiln.cluster.libvirt_guest_info": {"guests": [{"name": "uefi", "mac": mac}], "wait": 60}}
    (result,) = project.results([task])
    assert sorted(result["guests"]["uefi"]["addresses"][mac]) == ["10.11.0.1", "10.20.0.11"]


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


def test_file_systems_grow_and_a_new_nic_gets_its_address_without_a_reboot(project):
    def sizes():
        return [int(size) for size in project.ssh("uefi", "df --block-size=1 --output=size / /mnt").split()[1:]]

    project.ssh("uefi", "sudo mkfs.ext4 -q /dev/disk/by-id/*data && sudo mount /dev/disk/by-id/*data /mnt")
    boot, (root, data) = project.ssh("uefi", "cat /proc/sys/kernel/random/boot_id"), sizes()
    project.namespace.add_bridge("late", "10.30.0.1/24")
    host = project.hosts["vms"]["hosts"]["uefi"]
    host |= {"vm_disk": "5G", "vm_extra_disks": {"data": "2G"}}
    host["vm_nics"]["late"] = {"bridge": "late", "ip": "10.30.0.11/24"}

    assert "needs a re" not in project.run("site", "--limit", "uefi").text

    assert [now > before + 0.9 * GIB for now, before in zip(sizes(), (root, data), strict=True)] == [True, True]
    assert " 1 received" in project.ssh("uefi", "sudo ping -c 1 -W 30 10.30.0.1")
    assert project.ssh("uefi", "cat /proc/sys/kernel/random/boot_id") == boot
    assert project.run("site", "--limit", "uefi").changed == 0


def test_a_disk_is_formatted_only_while_it_is_blank_and_comes_back_after_replace(project):
    def site():
        return project.run("site", "--limit", "uefi", fails=None)

    disks = project.hosts["vms"]["hosts"]["uefi"]["vm_extra_disks"]
    disks |= {"store": {"size": "1G", "filesystem": "ext4"}, "parted": "1G"}
    project.run("site", "--limit", "uefi", cluster_allow_restart=True)
    project.ssh("uefi", "echo kept | sudo tee /var/mnt/store/file && sync")
    project.ssh("uefi", "sudo mkswap /dev/disk/by-id/*parted")

    disks["parted"] = {"size": "1G", "mount": "/srv/parted"}
    refused = site()
    assert refused.rc and "uefi: vm_extra_disks: parted: it holds swap" in refused.text
    disks["parted"]["mount"] = "/etc"
    assert "/etc has files, which the disk would hide" in site().text
    disks["parted"] = "1G"

    for playbook in ("replace", "reboot"):
        project.run(playbook, "--limit", "uefi")
        assert project.ssh("uefi", "cat /var/mnt/store/file") == "kept"
    assert site().changed == 0

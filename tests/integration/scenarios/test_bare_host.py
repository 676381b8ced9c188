"""A Debian machine with no libvirt becomes a hypervisor. It is a container, and apt installs from a local folder."""

import json
from functools import partial

import pytest

from tests.lab.containers import Container
from tests.lab.guests import Guests, Machine, Nic
from tests.lab.lan import USER, Lan
from tests.lab.mirror import apt_repository
from tests.lab.project import Project

pytestmark = pytest.mark.slow

ADDRESS, MAC = "192.168.10.2", "52:54:00:00:00:02"


def bare_machine(lan):
    user_data = {
        "users": [{"name": USER, "sudo": "ALL=NOPASSWD: ALL", "ssh_authorized_keys": [lan.public_key]}],
        "ssh_genkeytypes": ["ed25519"],
        "manage_etc_hosts": "localhost",
        "write_files": [{"path": "/etc/apt/sources.list", "content": "deb [trusted=yes] file:/mnt ./"}],
    }
    network = {"version": 2, "ethernets": {"lan": {"match": {"macaddress": MAC}, "addresses": [f"{ADDRESS}/24"]}}}
    files = {
        "meta-data": b"instance-id: kvm",
        "user-data": f"#cloud-config\n{json.dumps(user_data)}".encode(),
        "network-config": json.dumps(network).encode(),
    }
    return Machine("kvm", "disk", files, (Nic(MAC, "lan"),), lan.controller)


def test_libvirt_is_installed_and_survives_a_reboot(tmp_path, idle_image):
    hosts = {
        "libvirt_hosts": {"hosts": {"kvm": {"ansible_host": ADDRESS, "ansible_user": USER}}},
        "vms": {"hosts": {"one": {}}},
    }
    with Lan() as lan, Guests(partial(Container, binds={apt_repository(): "/mnt"})) as guests:
        guests.start(bare_machine(lan))
        host = guests["kvm"].wait_until_booted()
        lan.trust(ADDRESS, host.run("cat /etc/ssh/ssh_host_ed25519_key.pub"))
        project = Project(
            tmp_path,
            lan.controller,
            hosts,
            cluster_name="bare",
            cluster_distribution="none",
            vm_image={"url": idle_image},
            vm_state="stopped",
            vm_autostart=False,
            vm_network="bare",
            libvirt_networks={"bare": {"cidr": "192.168.156.0/24"}},
        )

        host.run("mkdir /etc/libvirt")  # Client packages alone make it.
        assert "one: VM: absent ->" in project.run("site", "--check").output
        assert host.attempt("command -v libvirtd").returncode != 0

        project.run(timeout=1100)
        assert host.run("virsh list --all --name") == "one"

        guests.start(guests.machines["kvm"])
        host.wait_until_booted()
        assert host.run("systemctl is-active libvirtd.service") == "active"
        assert host.run("virsh net-list --name; virsh pool-list --name").split() == ["bare", "bare"]
        assert project.run().changed == 0

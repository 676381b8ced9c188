"""The real playbooks on guests that Terraform made, behind the NAT of a remote hypervisor."""

import shutil

import pytest
from sandbox.commands import run

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.lan import USER, Lan
from tests.lab.project import Project
from tests.lab.watcher import Watcher

from .direct import contents
from .takeover import unmarked
from .terraform import Terraform, mac_of

pytestmark = pytest.mark.slow


@pytest.fixture
def lan():
    with Lan() as lan:
        yield lan


def test_from_discover_to_destroy(tmp_path, lan, idle_image):
    hypervisor, key = lan.add_hypervisor(2), tmp_path / "key"
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    login = {"name": "ops", "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": [run("cat", f"{key}.pub").strip()]}
    hosts = {"libvirt_hosts": {"hosts": {"kvm": {"ansible_host": "192.168.10.2", "ansible_user": USER}}}}
    project = Project(tmp_path, lan.controller, hosts, cluster_name="lab", cluster_distribution="none")
    project.vars |= {"vm_user": "ops", "ansible_ssh_private_key_file": key}
    hosts["libvirt_hosts"]["hosts"]["kvm"]["ansible_ssh_private_key_file"] = "/run/id_ed25519"

    with Guests(Container) as guests, Watcher(hypervisor, guests):
        terraform = Terraform(hypervisor, idle_image)
        dhcp = {"version": 2, "ethernets": {"eth0": {"dhcp4": True, "dhcp-identifier": "mac"}}}
        seed = {"user_data": {"users": [login]}, "network_config": dhcp}
        terraform.domain("tf-reserved", address="192.168.160.10", data_disks=[2**30], **seed)
        terraform.domain("tf-leased", version="0.9", **seed)
        for name in ("tf-reserved", "tf-leased"):
            guest = guests[name].wait_until_booted()
            lan.trust(guest.run("hostname -I").split()[0], guest.run("cat /etc/ssh/ssh_host_ed25519_key.pub"))
        before = unmarked(hypervisor)

        project.run("discover", cluster_discover="tf-*", cluster_discover_dir=tmp_path / "found")
        shutil.rmtree(project.inventory)
        (tmp_path / "found").rename(project.inventory)
        project.hosts, project.vars = None, {}
        assert "They match the inventory" in project.run("adopt", confirm="lab").text
        assert project.run("site").changed == 0
        assert project.ssh("tf-leased", "hostname") == "tf-leased" and unmarked(hypervisor) == before

        static = {"vm_ip": "192.168.160.2/24", "vm_gateway": "192.168.160.1"}
        project.write("inventory/more.yml", {"vms": {"hosts": {"static": static, "dynamic": {"vm_ip": "dhcp"}}}})
        project.run("site")
        assert project.ssh("static", "ip route show default").startswith("default via 192.168.160.1 ")
        assert project.ssh("dynamic", "hostname") == "dynamic"

        disk = guests.disk("tf-reserved")
        project.run("replace", "--limit", "tf-reserved", libvirt_shutdown_timeout=5)
        assert guests.disk("tf-reserved") != disk
        identity = project.ssh("tf-reserved", "hostname -I; cat /sys/class/net/eth0/address").split()
        assert identity == ["192.168.160.10", mac_of("tf-reserved")]

        project.run("destroy", confirm="lab")
        left = [terraform.folder, terraform.base]
        assert contents(hypervisor) == [[], ["k8snet"], ["terraform"], left, []]

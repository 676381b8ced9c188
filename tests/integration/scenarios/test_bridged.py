"""examples/libvirt-bridged: two hypervisors behind real sshd, with guests on one LAN."""

import re
from xml.etree import ElementTree

import pytest
import yaml
from sandbox.commands import run

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.lan import Lan
from tests.lab.project import PROGRAMS, REPOSITORY, Project
from tests.lab.watcher import Watcher

EXAMPLE = "examples/libvirt-bridged"


class Bridged:
    def __init__(self, folder, lan, image):
        self.kvm_1 = lan.add_hypervisor(2, "br0")
        self.kvm_2 = lan.add_hypervisor(3, "br-lan")
        self.project = Project.from_example(EXAMPLE, folder, lan.controller, vm_image={"url": image})
        self.project.env["ANSIBLE_VAULT_PASSWORD_FILE"] = str(self.project.write("vault-password", "example"))

    def use_qemu_ssh(self):
        """Make the change that the example's README describes."""
        (variables,) = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / EXAMPLE / "README.md").read_text(), re.DOTALL)
        self.project.write("inventory/group_vars/libvirt_hosts.yml", variables)
        for hypervisor in (self.kvm_1, self.kvm_2):
            hypervisor.path("/run/sudoers").write_text("")

    def vms(self):
        return [sorted(host.virsh("list", "--all", "--name").split()) for host in (self.kvm_1, self.kvm_2)]


@pytest.fixture(scope="module", params=["ansible", pytest.param("qemu+ssh", marks=pytest.mark.slow)])
def site(request, tmp_path_factory, idle_image):
    with Lan() as lan, Guests(Container) as guests:
        site = Bridged(tmp_path_factory.mktemp("bridged"), lan, idle_image)
        if request.param == "qemu+ssh":
            site.use_qemu_ssh()
        with Watcher(site.kvm_1, guests), Watcher(site.kvm_2, guests):
            site.first_run = site.project.run("site", "--diff", "-vvv")
            yield site


def test_each_vm_is_on_its_hypervisor_as_specified(site):
    assert site.vms() == [["web-1"], ["db-1", "web-2"]]
    domain = ElementTree.fromstring(site.kvm_2.virsh("dumpxml", "db-1"))
    assert (domain.findtext("vcpu"), domain.findtext("memory")) == ("4", str(4 * 2**20))
    assert "q35" in domain.find("os/type").get("machine")
    assert domain.find("os/loader").get("type") == "pflash"
    assert domain.find("devices/graphics[@type='vnc']").get("listen") == "127.0.0.1"
    assert domain.find("devices/interface/source").get("bridge") == "br-lan"
    assert site.kvm_2.virsh("list", "--autostart", "--name").count("db-1") == 1


def test_guests_on_different_hypervisors_reach_each_other(site):
    assert "1 received" in site.project.ssh("web-1", "sudo ping -c 1 192.168.10.31")


def test_a_guest_has_its_own_network_settings(site):
    assert site.project.ssh("db-1", "ip route show default").startswith("default via 192.168.10.254 ")
    resolver = site.project.ssh("db-1", "grep -v '^#' /run/systemd/resolve/resolv.conf").split()
    assert " ".join(resolver) == "nameserver 192.168.10.53 nameserver 192.168.10.1 search db.example.com example.com"


def test_the_template_and_the_vaulted_password_arrive(site):
    project = site.project
    assert project.ssh("web-2", "cat /etc/motd") == "web-2 belongs to the cluster bridged."
    vault = project.inventory / "group_vars/vms/vault.yml"
    secret = yaml.safe_load(run(PROGRAMS / "ansible-vault", "view", vault, env=project.environment, input=""))
    assert project.ssh("web-2", "sudo getent shadow ops").split(":")[1] == secret["vault_password_hash"]
    assert secret["vault_password_hash"] not in site.first_run.output


def test_a_second_run_changes_nothing_by_either_road(site):
    assert site.project.run().changed == 0
    site.use_qemu_ssh()
    assert site.project.run().changed == 0


def test_destroy_leaves_both_hypervisors_empty(site):
    site.project.run("destroy", confirm="bridged")
    assert site.vms() == [[], []]
    for hypervisor in (site.kvm_1, site.kvm_2):
        assert hypervisor.virsh("pool-list", "--all", "--name") == ""
        assert hypervisor.run("find", "/var/lib/libvirt/images", "/var/lib/libvirt/qemu/nvram", "-mindepth", "1") == ""

"""discover, adopt and release on plain VMs: the inventory, the login and the guards. The tests build on each other."""

import pytest
import yaml
from sandbox.hypervisor import Hypervisor

from tests.integration.libvirt.terraform import Terraform, mac_of
from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.images import idle_image
from tests.lab.owner import Owner, static_network
from tests.lab.project import Project
from tests.lab.watcher import Watcher

ADDRESSES = {"web-1": "192.168.160.11", "web-2": "192.168.160.12"}
HYPERVISORS = {"libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}}}
IDENTITY = "cat /proc/sys/kernel/random/boot_id /etc/ssh/ssh_host_*.pub"
KEYS = "cat ~pi/.ssh/authorized_keys"


class Lab(Project):
    def adopted(self, playbook, *arguments, **options):
        """With the discovered inventory alone."""
        project = Project(self.folder, self.namespace)
        project.inventory = self.folder / "discovered"
        return project.run(playbook, *arguments, **options)

    def read(self, name):
        return yaml.load((self.folder / "discovered" / name).read_text(), yaml.BaseLoader)

    def marked(self):
        return {name for name in ADDRESSES if "kiln" in self.namespace.virsh("dumpxml", name)}

    def on_each(self, command):
        return {name: self.guests[name].run(command) for name in ADDRESSES}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adoption")
    with Hypervisor() as hypervisor, Guests(Container) as guests, Watcher(hypervisor, guests):
        owner, terraform = Owner(folder), Terraform(hypervisor, idle_image())
        for name, address in ADDRESSES.items():
            # Only the guest knows that the first one's address is static.
            network = static_network(mac_of(name), f"{address}/24", "192.168.160.1") if name == "web-1" else None
            terraform.domain(name, address=address, user_data=owner.user_data(), network_config=network)
        terraform.domain("database", running=False)
        for name, address in ADDRESSES.items():
            owner.meet(guests[name], address)
        hypervisor.attempt("ssh-keyscan", ADDRESSES["web-1"])  # Its owner has used it, so ARP knows it.
        variables = {"cluster_name": "web", "cluster_distribution": "none", "cluster_discover": ["web-*"]}
        lab = Lab(folder, hypervisor, HYPERVISORS, **variables, **owner.variables, ansible_become_password="hunter2")
        lab.vars["vm_ssh_keys"] = [owner.public_key]
        lab.guests, lab.owner = guests, owner
        lab.identities, lab.keys = lab.on_each(IDENTITY), lab.on_each(KEYS)
        yield lab


def test_discover_writes_a_tidy_inventory_and_changes_nothing(lab):
    result = lab.run("discover")

    shared, hosts = lab.read("group_vars/all.yml"), lab.read("hosts.yml")
    assert (shared["vm_user"], shared["vm_memory"], shared["vm_network"]) == ("pi", "128M", "k8snet")
    assert hosts["libvirt_hosts"] == HYPERVISORS["libvirt_hosts"]
    assert hosts["vms"]["hosts"].keys() == ADDRESSES.keys()
    first = hosts["vms"]["hosts"]["web-1"]
    assert (first["vm_ip"], first["vm_mac"]) == ("192.168.160.11/24", mac_of("web-1")) and "vm_memory" not in first
    written = "".join(file.read_text() for file in (lab.folder / "discovered").rglob("*.*"))
    assert "hunter2" not in written + result.output and "ansible_become_password may hold a secret" in result.text
    assert lab.marked() == set() and lab.on_each(KEYS) == lab.keys and not list(lab.folder.glob("**/.kiln"))
    assert "discover overwrites nothing" in lab.run("discover", fails=True).text


def test_adopt_needs_consent_and_previews_the_differences(lab):
    assert "add -e confirm=web" in lab.adopted("adopt", fails=True).text
    result = lab.adopted("adopt", "--check", vm_cpus=2)
    assert "These machines would be adopted" in result.text and "web-2: cpus: 1 -> 2" in result.text
    assert lab.marked() == set() and lab.on_each(KEYS) == lab.keys and not list(lab.folder.glob("**/.kiln"))


def test_adopt_refuses_a_guest_that_it_does_not_know_or_cannot_enter_again(lab):
    result = lab.adopted("adopt", confirm="web", ansible_ssh_common_args="-oUserKnownHostsFile=/dev/null", fails=True)
    assert "log in once with ssh" in result.text and lab.on_each(KEYS) == lab.keys

    node, drop_in = lab.guests["web-2"], "/etc/ssh/sshd_config.d/00-central.conf"
    node.run(f"{KEYS} >/etc/ssh/keys; echo AuthorizedKeysFile /etc/ssh/keys >{drop_in}; systemctl restart ssh")
    result = lab.adopted("adopt", confirm="web", fails=True)
    node.run(f"rm {drop_in}; systemctl restart ssh")
    assert "Kiln cannot log in with its own key" in result.text and lab.marked() == set()


def test_the_next_adopt_finishes_and_site_changes_nothing(lab):
    assert "They match the inventory" in lab.adopted("adopt", confirm="web").text
    assert lab.marked() == ADDRESSES.keys()
    assert [keys.count("[kiln]") for keys in lab.on_each(KEYS).values()] == [2, 2]
    assert lab.adopted("site").changed == lab.adopted("adopt", confirm="web").changed == 0

    # A colleague has the state folder, and neither the owner's key nor their known hosts.
    result = lab.adopted(
        "site", ansible_ssh_private_key_file="", ansible_ssh_common_args="", cluster_allow_restart=True
    )

    assert "needs a" not in result.text and lab.on_each(IDENTITY) == lab.identities
    assert lab.ssh("web-1", "whoami") == "pi"


def test_release_leaves_the_guests_as_they_were(lab):
    lab.adopted("release", confirm="web")
    assert lab.marked() == set() and lab.on_each(KEYS) == lab.keys and lab.on_each(IDENTITY) == lab.identities
    assert "adopt" in lab.adopted("site", fails=True).text

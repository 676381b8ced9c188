"""The playbooks, on guests that Proxmox's cloud-init data configured. The tests build on each other."""

import threading

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.marks import CLAIM_PREFIX
from sandbox.namespace import Namespace

from tests.integration.k3s.cluster import container_nodes
from tests.integration.proxmox.conftest import documented_token
from tests.integration.proxmox.terraform import BPG_DISK, Terraform, cloud_init
from tests.lab.images import idle_image
from tests.lab.owner import USER, Owner
from tests.lab.project import Project
from tests.standins.proxmox import Proxmox

from .conftest import PASSWORD, state

pytestmark = pytest.mark.slow

ADDRESSES = {"web": "10.8.0.11", "db": "10.8.0.12"}
HOST_KEYS = "sudo cat /etc/ssh/ssh_host_*.pub"
IDENTITY = f"cat /proc/sys/kernel/random/boot_id; {HOST_KEYS}"


class Lab(Project):
    def start_adopted(self, playbook, *arguments, **extra):
        """With the discovered inventory, which lacks the token."""
        project = Project(self.folder, self.namespace)
        project.inventory = self.folder / "discovered"
        return project.start(playbook, *arguments, proxmox_api_token=self.token, **extra)

    def adopted(self, playbook, *arguments, **extra):
        result = self.start_adopted(playbook, *arguments, **extra).wait()
        assert result.rc == 0, result.output
        return result

    def observed(self):
        return {name: (state(self.pve.vm(name)), self.guests[name].run(IDENTITY)) for name in ADDRESSES}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adoption")
    with (
        Namespace() as namespace,
        container_nodes() as guests,
        Proxmox(folder / "pve", namespace=namespace, guests=guests) as pve,
    ):
        namespace.add_bridge("vmbr0", "10.8.0.1/24")
        owner, terraform = Owner(folder), Terraform(pve)
        login = {"user": USER, "keys": [owner.public_key], "password": PASSWORD, "dns": ["10.8.0.1"]}
        web, db = (cloud_init(f"{address}/24", "10.8.0.1", **login) for address in ADDRESSES.values())
        terraform.bpg_imported(101, "web", scsi1=f"file=local-lvm:5,{BPG_DISK}", **web)
        terraform.telmate_clone(102, "db", terraform.template(), **db)
        for name, address in ADDRESSES.items():
            owner.meet(guests[name], address)
        token = documented_token(pve)
        hosts = {"proxmox_hosts": {"hosts": {"pve1": pve.host_vars(token=token)}}}
        variables = {"cluster_name": "lab", "cluster_distribution": "none", "cluster_discover": ["*"]}
        lab = Lab(folder, namespace, hosts, **variables, **owner.variables, vm_image={"url": idle_image()})
        lab.pve, lab.guests, lab.token = pve, guests, str(token)
        lab.before = lab.observed()
        yield lab


def test_discover_writes_nothing_to_proxmox_and_no_secret_to_the_inventory(lab):
    result = lab.run("discover")
    hosts = yaml.safe_load((lab.folder / "discovered/hosts.yml").read_text())["vms"]["hosts"]
    assert {name: (host["vm_id"], host["vm_ip"]) for name, host in hosts.items()} == {
        "web": (101, "10.8.0.11/24"),
        "db": (102, "10.8.0.12/24"),
    }
    written = result.output + "".join(file.read_text() for file in (lab.folder / "discovered").rglob("*.*"))
    assert "VM 9000 is a template" in written
    assert (lab.pve.writes(), PASSWORD in written, lab.token.rpartition("=")[2] in written) == ([], False, False)


def test_a_killed_adopt_is_finished_with_the_marks_alone_and_site_writes_nothing(lab):
    written = threading.Event()
    lab.pve.faults.after("^(POST|PUT) .*/config", lambda _: written.set())
    run = lab.start_adopted("adopt", confirm="lab")
    assert written.wait(300), run.kill().output
    run.kill()
    lab.adopted("adopt", confirm="lab")
    site = lab.adopted("site", cluster_allow_restart=True)
    writes = [write for write in lab.pve.writes() if CLAIM_PREFIX not in str(write)]
    assert {key for _, _, parameters in writes for key in parameters} == {"description", "digest", "tags"}
    assert (len(writes), "needs a" in site.text, lab.observed()) == (2, False, lab.before)
    assert not any(CLAIM_PREFIX in volume for volume in lab.pve.volumes())


def test_a_restart_keeps_the_host_keys_and_replace_gives_kilns(lab):
    keys = {name: lab.guests[name].run(HOST_KEYS) for name in ADDRESSES}
    data = lab.pve.vm("web").disk("scsi1")
    lab.adopted("site", "--limit", "db", vm_memory="3G", cluster_allow_restart=True)
    assert (lab.pve.vm("db").starts, lab.pve.vm("db").config["memory"]) == (2, "3072")
    assert lab.ssh("db", HOST_KEYS) == keys["db"]

    lab.adopted("replace", "--limit", "web")
    assert lab.ssh("web", "whoami; hostname").split() == [USER, "web"]
    assert lab.ssh("web", HOST_KEYS) != keys["web"] and lab.pve.vm("web").disk("scsi1") is data


def test_release_leaves_all_running_and_destroy_then_takes_none_of_it(lab):
    before = lab.observed()
    lab.adopted("release", confirm="lab")
    assert (lab.pve.vm("db").config["description"], "tags" in lab.pve.vm("db").config) == (
        "Managed by Terraform.",
        False,
    )
    lab.adopted("destroy", confirm="lab")
    assert lab.observed() == before and "user-data" in lab.pve.seed("web")

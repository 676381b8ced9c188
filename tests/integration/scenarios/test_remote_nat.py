"""Guests behind a remote hypervisor's NAT: found, reached through it, and kept up to date while they run."""

import pytest
from sandbox.commands import run

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.lan import USER, Lan
from tests.lab.project import Project
from tests.lab.watcher import Watcher


@pytest.fixture(scope="module")
def lan():
    with Lan() as lan:
        yield lan


@pytest.fixture(scope="module")
def guests():
    with Guests(Container) as guests:
        yield guests


@pytest.fixture(scope="module")
def project(tmp_path_factory, lan, guests, idle_image):
    hosts = {
        "libvirt_hosts": {"hosts": {"kvm": {"ansible_host": "192.168.10.2", "ansible_user": USER}}},
        "vms": {"hosts": {"fixed": {"vm_ip": "192.168.152.11"}, "leased": {}}},
    }
    project = Project(
        tmp_path_factory.mktemp("nat"),
        lan.controller,
        hosts,
        cluster_name="nat",
        cluster_distribution="none",
        vm_image={"url": idle_image},
        vm_memory="128M",
        vm_network="nat",
        libvirt_networks={"nat": {"cidr": "192.168.152.0/24"}},
    )
    with Watcher(lan.add_hypervisor(2), guests):
        project.first_run = project.run()
        yield project


def new_key(path):
    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path.with_suffix(".pub")


def logs_in(project, public_key):
    """Whether this key alone opens the node `fixed`."""
    config = (project.state / "ssh_config").read_text()
    own = project.write(
        "ssh_config", config.replace(str(project.state / "id_ed25519"), str(public_key.with_suffix("")))
    )
    return project.namespace.attempt("ssh", "-F", own, "-oBatchMode=yes", "fixed", "true").returncode == 0


def test_guests_are_reached_through_their_hypervisor(project):
    assert project.namespace.attempt("ip", "route", "get", "192.168.152.11").returncode != 0
    assert project.ssh("fixed", "hostname; echo $SSH_CLIENT").split()[:2] == ["fixed", "192.168.152.1"]


def test_a_dhcp_address_is_discovered(project, guests):
    address = guests["leased"].run("hostname -I")
    assert f" {address} " in project.first_run.text
    assert project.ssh("leased", "hostname") == "leased"


def test_the_users_own_playbook_reaches_the_guests(project):
    task = {"ansible.builtin.raw": "echo I am $(hostname)"}
    result = project.tasks([task], "-v", "--inventory", project.state / "inventory.yml", hosts="vms")
    assert "I am fixed" in result.output
    assert "I am leased" in result.output


def test_keys_and_password_change_without_a_restart(project, guests, tmp_path):
    node = guests["fixed"]
    node.run("touch /run/same-boot")
    old, new = new_key(tmp_path / "old"), new_key(tmp_path / "new")
    for key, password in ((old, "first"), (new, "second")):
        assert not logs_in(project, key)
        password_hash = run("openssl", "passwd", "-6", password).strip()
        project.vars |= {"vm_ssh_keys": [key], "vm_password_hash": password_hash}
        result = project.run("site", "--diff")
        assert result.changed
        assert "rebuild" not in result.output.rpartition("Cluster nat")[2].lower()
        assert logs_in(project, key)
        assert node.run("getent shadow kiln").split(":")[1] == password_hash
    assert not logs_in(project, old)
    assert project.run().changed == 0
    assert node.path("/run/same-boot").exists()


def test_a_node_with_another_host_key_is_told_nothing(project, guests):
    node = guests["fixed"]
    node.run("rm /etc/ssh/ssh_host_* && ssh-keygen -A && systemctl restart ssh")
    (project.state / "known_hosts").unlink()
    before = node.run("getent shadow kiln")
    project.vars["vm_password_hash"] = run("openssl", "passwd", "-6", "third").strip()
    result = project.run("site", "--limit", "fixed", fails=True, vm_boot_timeout=2)
    assert "fixed: gave up waiting for SSH" in result.text
    assert "Host key verification failed" in result.text
    assert node.run("getent shadow kiln") == before

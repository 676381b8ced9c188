"""site.yml and destroy as a user runs them."""

import re
import sys

import pytest

from tests.lab.files import FileServer
from tests.lab.lan import Lan
from tests.lab.project import Project

from .direct import contents
from .projects import SMALL, local_project, names


def changes_in(output):
    """The lines of the plan's diff."""
    return re.findall(r"^[-+](?![-+]).*", output, re.MULTILINE)


def test_a_clusters_life(tmp_path, fresh_hypervisor, idle_image):
    hypervisor, empty = fresh_hypervisor, contents(fresh_hypervisor)
    project = local_project(tmp_path, hypervisor, idle_image, vm_state="running", vm_boot_timeout=0)
    predicted = project.run("site", "--check", "--diff")
    assert contents(hypervisor) == empty and not (project.inventory / ".kiln").exists()
    assert "a, b: on local: it will be emulated" in predicted.text

    first = project.run("site", "--diff", "--limit", "a")
    assert names(hypervisor) == ["a"]
    assert changes_in(first.output) and set(changes_in(first.output)) <= set(changes_in(predicted.output))
    assert re.search(r"^a +vm +local +running +192\.168\.150\.11$", first.output, re.MULTILINE)
    assert f"ssh -F {project.state}/ssh_config a\n" in first.output
    project.run("site", "--limit", "local")
    assert names(hypervisor) == ["a", "b"]

    project.vars |= {"vm_disk": "2G", "vm_memory": "256M", "vm_user": "ann"}
    del project.hosts["vms"]["hosts"]["b"]
    predicted = project.run("site", "--check", "--diff")
    assert changes_in(predicted.output) == [
        "-memory: 128M",
        "-vm_disk: 1G",
        "-vm_user: kiln",
        "+memory: 256M  # needs a restart",
        "+vm_disk: 2G  # live",
        "+vm_user: ann  # needs a rebuild",
    ]
    assert changes_in(project.run("site", "--diff").output) == changes_in(predicted.output)
    unchanged = project.run("site", "-v")
    assert unchanged.changed == 0
    assert re.findall(r"TASK \[kiln.cluster.libvirt_vms : (?!Validating)(.*)\]", unchanged.output) == [
        "Read what exists"
    ]
    for advice in ("-e cluster_allow_restart=true", "kiln.cluster.replace --limit a", "-e cluster_prune=b"):
        assert advice in unchanged.output

    project.run("site", cluster_allow_restart=True)
    assert "262144 KiB" in hypervisor.virsh("dominfo", "a")

    assert "add -e confirm=lab" in project.run("destroy", confirm="other", fails=True).text
    assert "refuses --limit" in project.run("destroy", "--limit", "a", confirm="lab", fails=True).text
    assert names(hypervisor) == ["a", "b"]
    project.run("destroy", confirm="lab")
    assert contents(hypervisor) == empty and not list(project.inventory.glob(".kiln/*"))


def test_a_guest_that_never_answers_ends_in_its_console(tmp_path, fresh_hypervisor, idle_image):
    project = local_project(tmp_path, fresh_hypervisor, idle_image, vm_state="running", vm_boot_timeout=10)
    project.hosts["vms"]["hosts"] = {
        "a": {"vm_ip": "192.168.150.11", "vm_firmware": "uefi"},
        "b": {"vm_boot_timeout": 1},
    }
    report = project.run("site", fails=True).text
    assert re.search(r"a: gave up waiting for SSH at 192.168.150.11 after 10 s; last error: ssh: connect", report)
    assert "b: no DHCP lease, guest agent or ARP entry gave its address" in report
    assert "The end of its console:" in report
    (log,) = fresh_hypervisor.path("/var/log/libvirt/qemu").glob("a-*.console")
    log.write_text("x" * 20000 + "\n\x1b[0;31mKernel panic\x1b[0m - not syncing\r\n")
    project.hosts["vms"]["hosts"]["a"]["vm_boot_timeout"] = 1
    assert "Kernel panic - not syncing" in project.run("site", "--limit", "a", fails=True).text


@pytest.fixture
def two_hypervisors(tmp_path, idle_image):
    with Lan() as lan:
        one, two = lan.add_hypervisor(2), lan.add_hypervisor(3)
        hypervisors = {"one": {"ansible_host": "192.168.10.2"}, "two": {"ansible_host": "192.168.10.3"}}
        hosts = {
            "libvirt_hosts": {"hosts": hypervisors, "vars": {"ansible_user": "admin", "ansible_timeout": 3}},
            "vms": {"hosts": {}},
        }
        yield Project(tmp_path, lan.controller, hosts, **SMALL, vm_image=str(idle_image), vm_bridge="br0"), one, two


@pytest.mark.slow
def test_an_unreachable_hypervisor_holds_back_only_what_may_be_on_it(two_hypervisors):
    project, one, two = two_hypervisors
    nodes = project.hosts["vms"]["hosts"]
    nodes |= {"a": {"vm_hypervisor": "one"}, "b": {"vm_hypervisor": "two"}}
    two.ip("link set uplink down")
    assert "A new cluster needs every hypervisor to answer" in project.run("site", fails=True).text
    assert names(one) == [] and not list(project.inventory.glob(".kiln/*/secrets.yml"))
    two.ip("link set uplink up")
    project.run("site")

    two.ip("link set uplink down")
    project.env["ANSIBLE_SSH_ARGS"] = "-o ControlPath=none"
    nodes |= {"a": {"vm_memory": "256M"}, "b": {"vm_hypervisor": "one"}, "c": {"vm_hypervisor": "one"}, "d": {}}
    report = project.run("site", fails=True).text
    assert "two did not answer" in report and "b, d: left alone" in report
    assert names(one) == ["a", "c"] and "262144 KiB" in one.virsh("dominfo", "a")
    project.run("destroy", confirm="lab", fails=True)
    assert names(one) == [] and (project.state / "secrets.yml").exists()

    two.ip("link set uplink up")
    project.run("site")
    assert "b" in names(two) and sorted(names(one) + names(two)) == ["a", "b", "c", "d"]


def test_a_cluster_on_nat_networks_of_two_hosts_is_refused(two_hypervisors):
    project, one, two = two_hypervisors
    project.hosts["control_plane"] = {"hosts": {"a": {"vm_ip": "10.5.0.5"}, "b": {"vm_ip": "10.5.0.6"}}}
    del project.vars["vm_bridge"]
    project.vars |= {"cluster_distribution": "k3s", "libvirt_networks": {"lab": {"cidr": "10.5.0.0/24"}}}
    assert re.search(
        r"b: vm_network: from NAT network lab on \w+, nodes cannot reach a", project.run("site", fails=True).text
    )
    assert names(one) == names(two) == []


def test_a_module_that_dies_fails_the_run_before_any_vm_is_defined(tmp_path, fresh_hypervisor, idle_image):
    project = local_project(tmp_path, fresh_hypervisor, idle_image)
    project.write("broken/pycdlib.py", "raise RuntimeError('broken library')")
    python = project.write("python", f'#!/bin/sh\nPYTHONPATH={tmp_path}/broken exec {sys.executable} "$@"')
    python.chmod(0o755)
    project.vars["ansible_python_interpreter"] = python
    assert "local: broken library" in project.run("site", fails=True).text
    assert names(fresh_hypervisor) == []


def test_images_come_through_the_proxy(tmp_path, fresh_hypervisor, idle_image):
    with FileServer(tmp_path / "www", fresh_hypervisor) as proxy:
        # Asked for a whole URL, a file server looks for it as a path.
        proxy.add("http:/127.0.0.1:1/os.qcow2", idle_image)
        project = local_project(tmp_path, fresh_hypervisor, "http://127.0.0.1:1/os.qcow2", libvirt_proxy=proxy.url(""))
        project.run("site")
    assert proxy.requests == ["http://127.0.0.1:1/os.qcow2"]
    project.hosts["vms"]["hosts"]["c"] = {}
    project.run("site")
    assert names(fresh_hypervisor) == ["a", "b", "c"]


def test_the_disks_in_an_inactive_pool_are_not_taken_for_missing(tmp_path, fresh_hypervisor, idle_image):
    project = local_project(tmp_path, fresh_hypervisor, idle_image)
    project.run("site")
    before = contents(fresh_hypervisor)
    fresh_hypervisor.virsh("pool-destroy", "lab")
    assert "local: pool lab: it is inactive" in project.run("destroy", confirm="lab", fails=True).text
    result = project.run("site")
    assert result.changed == 1 and "needs a rebuild" not in result.output
    assert contents(fresh_hypervisor) == before and "lab" in fresh_hypervisor.virsh("pool-list")

"""What Kiln makes of the host around libvirt."""

import json
import sys

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.firewall import CUT_OFF
from sandbox.namespace import Namespace

from tests.lab.project import REPOSITORY

from .projects import local_project

SURVEY = """
import json
from ansible_collections.kiln.cluster.plugins.module_utils.libvirt.survey import survey
print(json.dumps(survey("qemu:///system", ())))
"""


def test_client_packages_alone_are_not_taken_for_a_hypervisor():
    def installed():
        survey = machine.run(sys.executable, "-B", "-c", SURVEY, cwd=REPOSITORY / "collections")
        return json.loads(survey)["installed"]

    with Namespace() as machine:
        machine.run("mount", "-t", "tmpfs", "tmpfs", "/etc/libvirt")
        machine.path("/etc/libvirt/libvirt.conf").touch()
        assert not installed()
        machine.path("/etc/libvirt/qemu").mkdir()
        assert installed()


def test_more_memory_than_the_host_has_is_pointed_out(cluster):
    assert "vm_memory" not in cluster.plan(vm_state="running").warnings
    assert "vm_memory" not in cluster.plan(vm_memory="16T").warnings, "a stopped VM takes none"
    assert "local: vm_memory: its VMs have 16384.0G" in cluster.plan(vm_state="running", vm_memory="16T").warnings


def test_a_firewall_that_drops_a_networks_traffic_is_found(cluster):
    def cut_off(*rule):
        cluster.hypervisor.run("iptables", *rule)
        return f"local: network lab: {CUT_OFF}" in cluster.plan(vm_state="running").warnings

    cluster.converge()
    assert not cut_off("--policy", "FORWARD", "DROP"), "libvirt's iptables back end has made exceptions"
    # Its nftables back end makes none here.
    assert cut_off("--flush")
    assert cut_off("--append", "FORWARD", "-i", "docker0", "!", "-o", "docker0", "-j", "ACCEPT")
    assert not cut_off("--append", "FORWARD", "-i", "virbr+", "-j", "ACCEPT")
    assert cut_off("--flush")
    assert not cut_off("--policy", "FORWARD", "ACCEPT")


@pytest.mark.slow
def test_a_new_network_that_is_cut_off_is_named_before_any_wait(tmp_path, fresh_hypervisor, idle_image):
    """Only an older libvirt runs here, so its rules are hidden from Kiln, as if they were in a table of their own."""
    project = local_project(tmp_path, fresh_hypervisor, idle_image)
    project.write("bin/iptables", '#!/bin/sh\n/usr/sbin/iptables "$@" | grep -v LIBVIRT\n').chmod(0o755)
    project.env["PATH"] = f"{tmp_path}/bin:{project.environment['PATH']}"
    fresh_hypervisor.run("iptables", "--policy", "FORWARD", "DROP")
    assert f"network lab: {CUT_OFF}" in project.run().text.partition("Log in to the nodes")[0]

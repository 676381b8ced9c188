"""The vendors' images, the real k3s and Talos, and this machine's own libvirt or a real Proxmox VE node."""

import os
import subprocess

import pytest
from sandbox.namespace import Namespace

from tests.lab.project import Project
from tests.lab.scenario import cluster

# Every inventory gets this name, so that no cluster of the user's is mistaken for it.
NAME = "kiln-real-test"


class ThisMachine(Namespace):
    """No namespace at all: these guests need the internet."""

    def popen(self, *command, **options):
        return subprocess.Popen([str(word) for word in command], **options)


def wait_for_dns_pods(project):
    """What no stand-in can show: that pods run."""
    project.kubectl("rollout", "status", "--namespace=kube-system", "deployment/coredns", "--timeout=10m", timeout=660)


@pytest.mark.parametrize("example", ["inventory", "examples/libvirt-flatcar", "examples/libvirt-talos"])
def test_libvirt(tmp_path, example):
    project = Project.from_example(example, tmp_path, ThisMachine(), cluster_name=NAME)
    with cluster(project, NAME, project.members()):
        wait_for_dns_pods(project)


@pytest.mark.skipif("KILN_PROXMOX_URL" not in os.environ, reason="KILN_PROXMOX_URL names no node; see docs/testing.md")
def test_proxmox(tmp_path):
    def setting(name):
        # The token stays in the environment, and out of the inventory.
        return f"{{{{ lookup('ansible.builtin.env', 'KILN_PROXMOX_{name}') }}}}"

    node = {
        "ansible_connection": "local",
        "proxmox_api_url": setting("URL"),
        "proxmox_api_token": setting("TOKEN"),
        "proxmox_fingerprint": setting("FINGERPRINT"),
        "proxmox_storage": setting("STORAGE"),
    }
    server, agent = os.environ["KILN_PROXMOX_ADDRESSES"].split(",")
    hosts = {
        "proxmox_hosts": {"hosts": {os.environ["KILN_PROXMOX_NODE"]: node}},
        "control_plane": {"hosts": {f"{NAME}-server": {"vm_ip": server}}},
        "workers": {"hosts": {f"{NAME}-agent": {"vm_ip": agent}}},
    }
    network = {"vm_bridge": os.environ.get("KILN_PROXMOX_BRIDGE", "vmbr0"), "vm_gateway": setting("GATEWAY")}
    project = Project(tmp_path, ThisMachine(), hosts, cluster_name=NAME, **network)
    with cluster(project, NAME, [f"{NAME}-server", f"{NAME}-agent"]):
        wait_for_dns_pods(project)

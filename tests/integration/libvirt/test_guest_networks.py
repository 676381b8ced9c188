"""Networks as guests see them."""

import pytest

from tests.lab.containers import Container
from tests.lab.guests import Guests
from tests.lab.watcher import Watcher

from .direct import call
from .projects import local_project


@pytest.fixture(scope="module")
def project(tmp_path_factory, hypervisor, idle_image):
    """Two guests on a dual-stack network without DHCP, each with a second NIC on a bridge."""
    hypervisor.add_bridge("storage", "10.20.0.1/24")
    network = {"cidr": "192.168.150.0/24", "cidr6": "fd00:150::/64", "dhcp": False, "domain": "example.test"}
    project = local_project(tmp_path_factory.mktemp("networks"), hypervisor, idle_image, vm_state="running")
    project.vars["libvirt_networks"] = {"lab": network}
    for number, host in enumerate(project.hosts["vms"]["hosts"].values(), 11):
        host["vm_ip6"] = f"fd00:150::{number}"
        host["vm_nics"] = {
            "storage": {"bridge": "storage", "ip": f"10.20.0.{number}/24", "mac": f"52:54:00:00:00:{number}"}
        }
    with Guests(Container) as guests, Watcher(hypervisor, guests):
        project.run("site")
        yield project


def test_nodes_resolve_each_other_in_both_families_without_dhcp(project):
    for name in ("b", "b.example.test"):
        assert {line.split()[0] for line in project.ssh("a", f"getent ahosts {name}").splitlines()} == {
            "192.168.150.12",
            "fd00:150::12",
        }


@pytest.mark.parametrize("address", ["fd00:150::12", "10.20.0.12"])
def test_nodes_reach_each_other_over_ipv6_and_over_the_second_nic(project, address):
    assert project.ssh("a", f"head -c 3 < /dev/tcp/{address}/22") == "SSH"


def test_only_the_first_nic_has_default_routes(project):
    routes = project.ssh("a", "ip -4 route show default; ip -6 route show default").splitlines()
    assert [route.split()[2] for route in routes] == ["192.168.150.1", "fd00:150::1"]


def test_an_address_on_a_bridge_is_found_by_arp(project, hypervisor):
    mac = "52:54:00:00:00:11"
    project.ssh("a", "bash -c 'echo > /dev/udp/10.20.0.1/9'")
    found = call(hypervisor, "libvirt_guest_info", guests=[{"name": "a", "mac": mac}], wait=20)
    assert found["guests"]["a"]["addresses"][mac] == ["10.20.0.11"]

"""k3s behind the NAT of a libvirt host that the controller reaches only over SSH, with agents on plain DHCP."""

import pytest

from tests.lab.lan import USER, Lan
from tests.lab.watcher import Watcher

from .cluster import NETWORK, Cluster, container_nodes


@pytest.mark.slow
def test_the_api_is_reached_through_the_hypervisor_and_replaced_nodes_keep_their_leases(tmp_path):
    hosts = {"libvirt_hosts": {"hosts": {"kvm": {"ansible_host": "192.168.10.2", "ansible_user": USER}}}}
    network = {"vm_network": "lab", "libvirt_networks": {"lab": {"cidr": f"{NETWORK}.0/24"}}}
    with Lan() as lan, container_nodes() as guests, Watcher(lan.add_hypervisor(2), guests):
        cluster = Cluster(tmp_path, lan.controller, guests, hosts, ["server-1"], vm_boot_timeout=90, **network)
        cluster.add("agent-1", vm_ip="dhcp")
        cluster.add("agent-2", vm_ip="dhcp", vm_first_boot="ignition")
        assert "HTTPS_PROXY=socks5://127.0.0.1:1080 kubectl" in cluster.run("site").text
        assert lan.controller.attempt("ip", "route", "get", cluster.address("server-1")).returncode != 0
        assert cluster.run("site").changed == 0

        leases = {name: guests[name].run("hostname -I") for name in ("agent-1", "agent-2")}
        cluster.run("replace", "--limit", "agent-1,agent-2")
        nodes = cluster.status()["nodes"]
        assert [(row["ready"], row["pending"]) for row in nodes.values()] == [(True, [])] * 3
        assert {name: nodes[name]["address"] for name in leases} == leases

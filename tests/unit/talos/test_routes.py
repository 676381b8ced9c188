"""Routes and more addresses, as the real talosctl generates and validates them."""

from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.network import seed_network

from tests.unit.talos.specs import node


def test_routes_extra_addresses_and_an_off_link_gateway(make_run):
    hosted = {"bridge": "br1", "mac": "52:54:00:00:00:12", "ip": "203.0.113.77/32", "gateway": "198.51.100.9"}
    routes = [{"to": "10.8.0.0/16", "via": "10.9.0.9"}, {"to": "default", "via": "fe80::1", "metric": 7}]
    spec = node(vm_extra_ips=["10.9.0.2", "fd00::2/64"], vm_routes=routes, vm_nics={"hosted": hosted})
    settings = Blueprint(make_run(node())).config(spec).settings
    expected = {
        "LinkConfig nic-primary.addresses": [{"address": ip} for ip in ("10.9.0.11/24", "10.9.0.2/24", "fd00::2/64")],
        "LinkConfig nic-primary.routes": [
            {"destination": "10.8.0.0/16", "gateway": "10.9.0.9", "metric": 1024},
            {"gateway": "fe80::1", "metric": 7},
        ],
        "LinkConfig nic-hosted.routes": [
            {"destination": "198.51.100.9/32", "metric": 1025},
            {"gateway": "198.51.100.9", "metric": 1025},
        ],
        "machine.kubelet.nodeIP.validSubnets": ["10.9.0.11/32"],
        "cluster.etcd.advertisedSubnets": ["10.9.0.11/32"],
    }
    assert {path: settings.get(path) for path in expected} == expected
    assert seed_network(spec.nics)["ethernets"]["eth1"]["routes"] == [
        {"to": "default", "via": "198.51.100.9", "metric": 1025, "on-link": True}
    ]

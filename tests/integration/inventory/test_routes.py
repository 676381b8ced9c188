"""Routes, metrics and more addresses. A booted guest has them in scenarios/test_real_guests.py."""

import base64
import json

import pytest
import yaml

from tests.unit.core.support import mistake, node, resolved, warning

from .test_first_boot import seed, tool

HOSTED = {"vm_bridge": "br0", "vm_ip": "203.0.113.77/32", "vm_gateway": "198.51.100.9", "vm_dns": "9.9.9.9"}
LAN = {"vm_bridge": "br0", "vm_ip": "10.0.0.5/24", "vm_gateway": "10.0.0.1"}


def ethernets(**variables):
    return yaml.safe_load(seed(**variables)["network-config"])["ethernets"]


def ignition_file(suffix, **variables):
    files = json.loads(seed(vm_image="flatcar-stable", **variables)["ignition"])["storage"]["files"]
    (source,) = (file["contents"]["source"] for file in files if file["path"].endswith(suffix))
    return base64.b64decode(source.partition(",")[2]).decode()


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ({"to": "10.8.0.0/16", "via": "10.0.0.9"}, "10.8.0.0/16 via 10.0.0.9"),
        ([{"to": "10.8.0.1", "via": "10.0.0.9"}], "10.8.0.1/32 via 10.0.0.9"),
        ({"to": "Default", "via": "FE80::1", "metric": "7"}, "::/0 via fe80::1 metric 7"),
    ],
)
def test_a_route_has_one_form(written, read):
    assert list(map(str, node(**LAN, vm_ip6="auto", vm_routes=written).nics[0].routes)) == [read]


def test_an_extra_address_takes_its_networks_prefix_and_is_not_the_nodes_own():
    assert node(**LAN, vm_extra_ips="10.0.0.4, 10.0.0.5, 10.1.0.4/16").nics[0].extra_ips == (
        "10.0.0.4/24",
        "10.1.0.4/16",
    )
    leased = node(vm_extra_ips="192.168.150.4")
    assert (leased.nics[0].extra_ips, leased.address) == (("192.168.150.4/24",), None)


def test_a_default_route_of_the_users_replaces_the_networks():
    routes = ethernets(vm_ip="192.168.150.5", vm_routes={"to": "default", "via": "192.168.150.9"})["primary"]["routes"]
    assert routes == [{"to": "0.0.0.0/0", "via": "192.168.150.9"}]


def test_the_first_nic_wins_with_dhcp_too():
    variables = {"vm_nics": {"b": {"bridge": "b", "ip": "10.0.0.5/24", "gateway": "10.0.0.1"}, "c": {"bridge": "c"}}}
    first, second, third = ethernets(**variables).values()
    assert first["dhcp4-overrides"] == {"route-metric": 100}
    assert (second["routes"][0]["metric"], third["dhcp4-overrides"]) == (1025, {"route-metric": 1026})
    assert "[DHCPv4]\nRouteMetric=1026\n" in ignition_file("kiln-c.network", **variables)
    assert "method=auto\nroute-metric=1026\n" in ignition_file("kiln-c.nmconnection", **variables)


@pytest.mark.parametrize(
    ("renderer", "lines"),
    [
        ("netplan", ["on-link: true", "203.0.113.78/32"]),
        ("networkd", ["Destination=198.51.100.9/32", "Gateway=198.51.100.9", "Address=203.0.113.78/32"]),
        ("sysconfig", ["ADDRESS0=198.51.100.9", "GATEWAY=198.51.100.9", "IPADDR1=203.0.113.78"]),
        ("network-manager", ["route1=198.51.100.9/32,0.0.0.0", "route2=0.0.0.0/0,198.51.100.9", "203.0.113.78/32"]),
    ],
)
def test_each_of_cloud_inits_renderers_reaches_an_off_link_gateway(tmp_path, renderer, lines):
    config = seed(**HOSTED, vm_extra_ips="203.0.113.78/32", vm_mac="52:54:00:12:34:56")["network-config"]
    (tmp_path / "config").write_text(config)
    convert = ("cloud-init", "devel", "net-convert", "-p", tmp_path / "config", "-k", "yaml", "-d", tmp_path)
    tool(
        *convert, "-D", "rhel" if renderer == "sysconfig" else "debian", "-O", renderer, "-m", "eth0,52:54:00:12:34:56"
    )
    rendered = "".join(file.read_text() for file in tmp_path.glob("etc/**/*") if file.is_file())
    assert [line for line in lines if line not in rendered] == []


def test_network_managers_file_has_the_routes_of_both_versions():
    routes = {"to": "fd00:8::/48", "via": "fe80::1", "metric": 7}
    text = ignition_file(
        ".nmconnection", **HOSTED, vm_extra_ips="fd00::5/64", vm_gateway6="fe80::1%eth0", vm_routes=routes
    )
    assert "address1=203.0.113.77/32\ngateway=198.51.100.9\nroute1=198.51.100.9/32\n" in text
    assert "method=manual\naddress1=fd00::5/64\ngateway=fe80::1\nroute1=fd00:8::/48,fe80::1,7\n" in text


@pytest.mark.parametrize(
    ("variable", "value", "advice"),
    [
        ("vm_routes", "10.8.0.0/16 via 10.0.0.9", "needs `to` and `via`"),
        ("vm_routes", {"to": "10.8.0.1/16", "via": "10.0.0.9"}, "did you mean 10.8.0.0/16?"),
        ("vm_routes", {"to": "fd00::/48", "via": "10.0.0.9"}, "one IP version"),
        ("vm_routes", {"to": "fd00::/48", "via": "fe80::1"}, "has no IPv6 address"),
        ("vm_routes", {"to": "10.8.0.0/16", "via": "10.1.0.9"}, "is outside the node's network"),
        ("vm_routes", {"to": "default", "via": "10.0.0.9"}, "give each its own metric"),
        ("vm_extra_ips", "10.1.0.5", "has no prefix"),
        ("vm_extra_ips", "10.0.0.5/32", "is also used by web"),
        ("vm_extra_ips", "dhcp", "is not an IP address"),
        ("vm_ip6", "ff02::5/64", "cannot be a NIC's address"),
        ("vm_gateway", "fe80::1", "is no IPv4 address"),
    ],
)
def test_a_mistake_names_its_variable(variable, value, advice):
    error = mistake(**LAN | {variable: value})
    assert error.startswith(f"web: {variable}: ") and advice in error


def test_a_default_route_beside_dhcp_needs_a_metric():
    assert "give yours a metric" in mistake(vm_routes={"to": "default", "via": "192.168.150.9"})


@pytest.mark.parametrize(
    ("variable", "variables", "advice"),
    [
        ("vm_gateway", {"vm_gateway": "192.168.150.9"}, "put the route in vm_routes"),
        ("vm_gateway6", {**LAN, "vm_gateway6": "fe80::1"}, "no static IPv6 address"),
        ("vm_gateway6", {**LAN, "vm_ip6": "2001:db8:1::5/64", "vm_gateway6": "2001:db8::1"}, "really is on this link"),
        ("vm_dns", {**HOSTED, "vm_dns": None}, "name your provider's servers"),
        (
            "vm_ip",
            {"vm_network": None, "vm_ip": "10.0.0.5/24", "vm_nics": {"lan": {"bridge": "br0", "ip": "10.1.0.5/24"}}},
            "is not used, because vm_nics.lan.ip is set",
        ),
    ],
)
def test_what_has_no_effect_or_may_be_a_slip_is_named(variable, variables, advice):
    assert advice in warning(variable, **variables)


def test_a_vip_may_be_beside_lone_addresses_but_is_no_extra_one():
    def errors(**more):
        variables = {"cluster_distribution": "k3s", "cluster_vip": "203.0.113.80"}
        return resolved({"control_plane": {"a": HOSTED | more}}, variables)[1].errors

    assert errors() == []
    assert "is this node's address" in errors(vm_extra_ips="203.0.113.80/32")[0]

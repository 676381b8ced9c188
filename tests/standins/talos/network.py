"""A node's links, set up from the seed's network-config and from the machine config."""

import ipaddress
import json
import re
import subprocess
from fnmatch import fnmatch

import yaml

# What was set up, as Talos's specs have it, each with the layer that it is from.
ADDRESS_SPECS, ROUTE_SPECS = {}, {}


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


def links():
    """The names of the NICs, by MAC."""
    return {link["address"]: link["ifname"] for link in json.loads(ip("-j", "link")) if link["ifname"] != "lo"}


def addresses(subnets=()):
    """The node's own addresses, without a VIP; only those in `subnets`, if any are given."""
    found = [
        entry["local"]
        for link in json.loads(ip("-j", "address"))
        for entry in link["addr_info"]
        if entry["scope"] == "global" and entry["prefixlen"] not in (32, 128)
    ]
    networks = [ipaddress.ip_network(subnet) for subnet in subnets]
    return [address for address in found if not networks or any(ipaddress.ip_address(address) in n for n in networks)]


def address_statuses():
    return {
        f"{link['ifname']}/{address}": {"address": address, "linkName": link["ifname"], "scope": entry["scope"]}
        for link in json.loads(ip("-j", "address"))
        for entry in link["addr_info"]
        for address in [f"{entry['local']}/{entry['prefixlen']}"]
    }


def apply_seed(network_config):
    for ethernet in (yaml.safe_load(network_config) or {}).get("ethernets", {}).values():
        link = links()[ethernet["match"]["macaddress"]]
        _bring_up(link, ethernet.get("addresses", []), "platform")
        _note_routes(link, [(None, ethernet.get("gateway4"))], "platform")


def apply_lease(address):
    if address:
        _bring_up("eth0", [address], "operator")


def apply_config(config):
    """As on Talos, a document whose link does not exist does nothing."""
    for document in config.documents("LinkConfig"):
        if link := resolve(config, document["name"]):
            _bring_up(link, [entry["address"] for entry in document.get("addresses", [])], "configuration")
            routes = [(route.get("destination"), route.get("gateway")) for route in document.get("routes", [])]
            _note_routes(link, routes, "configuration")
            _route(link, routes)
    for link, entry in _interfaces(config):
        _bring_up(link, entry.get("addresses", []), "configuration")
        _note_routes(link, [(r.get("network"), r.get("gateway")) for r in entry.get("routes", [])], "configuration")


def vips(config):
    """The link of each."""
    older = {entry["vip"]["ip"]: link for link, entry in _interfaces(config) if "vip" in entry}
    return older | {vip["name"]: resolve(config, vip["link"]) for vip in config.documents("Layer2VIPConfig")}


def _interfaces(config):
    for entry in config.get("machine.network.interfaces", []):
        selector = entry.get("deviceSelector")
        for mac, name in links().items():
            if fnmatch(mac, selector.get("hardwareAddr", "*")) if selector else name == entry["interface"]:
                yield name, entry


def _note_routes(link, routes, layer):
    for destination, gateway in routes:
        if gateway:
            to = "" if destination in (None, "0.0.0.0/0") else destination
            spec = {"dst": to, "gateway": gateway, "outLinkName": link, "priority": 1024, "layer": layer}
            ROUTE_SPECS[f"{gateway}/{to}"] = spec


def _route(link, routes):
    """Only those to a network, since nothing lies beyond the lab's gateways."""
    subprocess.run(["ip", "route", "flush", "dev", link, "proto", "static"], check=False)
    for destination, gateway in routes:
        if destination and gateway:
            subprocess.run(
                ["ip", "route", "replace", destination, "via", gateway, "dev", link, "proto", "static"], check=False
            )


def resolve(config, name):
    for alias in config.documents("LinkAliasConfig"):
        if alias["name"] == name:
            return links().get(re.fullmatch(r'mac\(link\.permanent_addr\) == "(.*)"', alias["selector"]["match"])[1])
    return name if name in links().values() else None


def hold_vip(link, vip, held):
    subprocess.run(["ip", "address", "replace" if held else "delete", vip, "dev", link], capture_output=True)
    if held:  # With arp_notify set, this sends the gratuitous ARP that moves the address for the neighbours.
        ip("link", "set", link, "address", next(mac for mac, name in links().items() if name == link))


def _bring_up(link, prefixed, layer):
    with open(f"/proc/sys/net/ipv4/conf/{link}/arp_notify", "w") as setting:
        setting.write("1")
    for address in prefixed:
        ADDRESS_SPECS[f"{link}/{address}"] = {"address": address, "linkName": link, "scope": "global", "layer": layer}
        ip("address", "replace", address, "dev", link, *(["nodad"] if ":" in address else []))
    ip("link", "set", link, "up")

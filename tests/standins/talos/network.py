"""A node's links, set up from the seed's network-config and from the machine config."""

import ipaddress
import json
import re
import subprocess

import yaml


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


def apply_seed(network_config):
    for ethernet in (yaml.safe_load(network_config) or {}).get("ethernets", {}).values():
        _bring_up(links()[ethernet["match"]["macaddress"]], ethernet.get("addresses", []))


def apply_config(config):
    """As on Talos, a document whose link does not exist does nothing."""
    for document in config.documents("LinkConfig"):
        if link := resolve(config, document["name"]):
            _bring_up(link, [entry["address"] for entry in document.get("addresses", [])])


def resolve(config, name):
    for alias in config.documents("LinkAliasConfig"):
        if alias["name"] == name:
            return links().get(re.fullmatch(r'mac\(link\.permanent_addr\) == "(.*)"', alias["selector"]["match"])[1])
    return name if name in links().values() else None


def hold_vip(link, vip, held):
    subprocess.run(["ip", "address", "replace" if held else "delete", vip, "dev", link], capture_output=True)
    if held:  # With arp_notify set, this sends the gratuitous ARP that moves the address for the neighbours.
        ip("link", "set", link, "address", next(mac for mac, name in links().items() if name == link))


def _bring_up(link, prefixed):
    with open(f"/proc/sys/net/ipv4/conf/{link}/arp_notify", "w") as setting:
        setting.write("1")
    for address in prefixed:
        ip("address", "replace", address, "dev", link, *(["nodad"] if ":" in address else []))
    ip("link", "set", link, "up")

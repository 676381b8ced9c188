"""Finds NAT networks whose traffic the host's own firewall drops.

Docker and ufw have iptables drop forwarded packets by default. libvirt's iptables back end adds exceptions there. Its
nftables back end writes to a table of its own, and a packet must pass both.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from fnmatch import fnmatch
from ipaddress import ip_address, ip_network

from .connection import is_remote
from .network_xml import Network
from .xml import Element, attribute, parse

CUT_OFF = (
    "its guests have no internet, because iptables on the host drops forwarded packets, as it does with Docker or ufw; "
    'set firewall_backend = "iptables" in /etc/libvirt/network.conf, and restart libvirtd or virtnetworkd'
)
_ACCEPTS = re.compile(
    r"-A (?!INPUT|OUTPUT|LIBVIRT_INP|LIBVIRT_OUT)\S+(?: -s (\S+))?(?: -i (\S+))?(?: ! -o \S+)? -j ACCEPT"
)


def cut_off(uri: str, networks: Iterable[Network]) -> list[str]:
    """The names of those that are. Only root on the host itself can tell."""
    active = {network.name: parse(network.live) for network in networks if network.live}
    program = shutil.which("iptables", path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")
    if is_remote(uri) or not active or not program:
        return []
    rules = subprocess.run([program, "--wait=5", "-S"], capture_output=True, text=True, check=False).stdout.splitlines()
    if "-P FORWARD DROP" not in rules:
        return []
    exceptions = [match.groups("") for match in map(_ACCEPTS.fullmatch, rules) if match]
    return [
        name
        for name, root in active.items()
        if root.find("forward") is not None and not any(_covers(root, *exception) for exception in exceptions)
    ]


def _covers(network: Element, source: str, interface: str) -> bool:
    from_there = not source or ip_address(attribute(network, "ip", "address", "::")) in ip_network(source)
    return from_there and fnmatch(attribute(network, "bridge", "name"), interface.replace("+", "*") or "*")

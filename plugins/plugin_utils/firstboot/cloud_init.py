"""A node's user-data and network-config."""

from __future__ import annotations

import re
from collections.abc import Sequence
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from functools import reduce
from hashlib import sha256
from typing import Any

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml, merge
from ..inventory.documents import load_mapping
from ..inventory.specs import Document, NicSpec, NodeSpec
from .login import Login

# User-data that is not plain cloud-config, by its first line. It reaches cloud-init as written, in a part of its own.
_PART_TYPES = {
    "#!": "x-shellscript",
    "#cloud-boothook": "cloud-boothook",
    "#include": "x-include-url",
    "## template: jinja": "jinja2",
}
_UBUNTU = re.compile("ubuntu|cloudimg", re.IGNORECASE)


def read_layers(documents: Sequence[Document]) -> list[dict[str, Any] | str]:
    """Each layer as cloud-config data, or as text if it is a script or the like."""
    return [document.text if _part_type(document.text) else _cloud_config(document) for document in documents]


def user_data(node: NodeSpec, login: Login) -> str:
    layers = read_layers(node.user_data)
    theirs: dict[str, Any] = reduce(merge, (layer for layer in layers if isinstance(layer, dict)), {})
    config = merge(merge(_preferences(node), theirs), _essentials(node, login))
    config["users"] = _users(theirs.get("users") or [], login)
    text = "#cloud-config\n" + dump_yaml(config)
    parts = [layer for layer in layers if isinstance(layer, str)]
    return _multipart(text, parts) if parts else text


def network_config(node: NodeSpec) -> str:
    # Only netplan finds a VLAN's link without its real name, so elsewhere the link is renamed. On Ubuntu, which always
    # has netplan, that would fail: its initramfs may have brought the link up.
    rename = not _UBUNTU.search(node.image.name or node.image.written)
    ethernets: dict[str, Any] = {}
    vlans: dict[str, Any] = {}
    for nic in node.nics:
        match = {"match": {"macaddress": nic.mac}}
        if nic.guest_vlan:
            trunk = nic.vlan_interface.replace(f"vlan{nic.guest_vlan}", "trunk")
            ethernets[trunk] = {**match, **({"set-name": trunk} if rename else {}), "dhcp4": False, "accept-ra": False}
            vlans[nic.vlan_interface] = {"id": nic.guest_vlan, "link": trunk, **_addressing(nic)}
        else:
            ethernets[nic.name] = {**match, **_addressing(nic)}
    return dump_yaml({"version": 2, "ethernets": ethernets, **({"vlans": vlans} if vlans else {})})


def _cloud_config(document: Document) -> dict[str, Any]:
    config = load_mapping(document)
    if "network" in config:
        raise KilnError(f"{document.source} has `network`, which cloud-init ignores in user-data; use vm_ip or vm_nics")
    if not isinstance(config.get("users") or [], list):
        raise KilnError(f"`users` in {document.source} is not a list; write one `- name: ...` entry per user")
    return config


def _preferences(node: NodeSpec) -> dict[str, Any]:
    """Defaults that the user's own user-data may override."""
    return {"ssh_pwauth": False, "manage_etc_hosts": "localhost", "disable_root": node.user != "root"}


def _essentials(node: NodeSpec, login: Login) -> dict[str, Any]:
    short, dot, _ = node.hostname.partition(".")
    return {
        "hostname": short,
        **({"fqdn": node.hostname, "prefer_fqdn_over_hostname": True} if dot else {}),
        "ssh_keys": {"ed25519_private": login.host_key.private, "ed25519_public": login.host_key.public},
    }


def _users(theirs: list[Any], login: Login) -> list[Any]:
    """The login first. cloud-init drops a second entry of the same name, so the user's is folded into it."""
    namesakes = [user for user in theirs if isinstance(user, dict) and user.get("name") == login.user]
    ours = {"name": login.user, "sudo": "ALL=(ALL) NOPASSWD:ALL", "ssh_authorized_keys": list(login.keys)}
    password = {"hashed_passwd": login.password_hash, "lock_passwd": False} if login.password_hash else {}
    entry = reduce(merge, [{"shell": "/bin/bash"}, *namesakes, ours, password])
    return [entry, *(user for user in theirs if user not in namesakes and user != login.user)]


def _part_type(text: str) -> str | None:
    return next((kind for start, kind in _PART_TYPES.items() if text.lstrip().startswith(start)), None)


def _multipart(config: str, parts: Sequence[str]) -> str:
    # A fixed boundary, so that the same input gives the same seed.
    message = MIMEMultipart(boundary=sha256("".join([config, *parts]).encode()).hexdigest()[:32])
    message.attach(MIMEText(config, "cloud-config", "utf-8"))
    for text in parts:
        part = MIMEText(text.lstrip(), _part_type(text) or "plain", "utf-8")
        part["Merge-Type"] = "dict(no_replace,recurse_list)+list(append)"  # Lists append; Kiln's keys survive.
        message.attach(part)
    return message.as_string()


def _addressing(nic: NicSpec) -> dict[str, Any]:
    routes = [
        {"to": everywhere, "via": gateway}
        for address, gateway, everywhere in ((nic.ip, nic.gateway, "0.0.0.0/0"), (nic.ip6, nic.gateway6, "::/0"))
        if gateway and address in nic.static
    ]
    nameservers = {key: list(names) for key, names in (("addresses", nic.dns), ("search", nic.dns_search)) if names}
    optional = {
        # By default a lease belongs to the machine id, which a new root disk may change.
        "dhcp-identifier": nic.ip == "dhcp" and "mac",
        "dhcp6": nic.ip6 == "dhcp",
        "addresses": list(nic.static),
        "routes": routes,
        "nameservers": nameservers,
        "mtu": nic.guest_mtu,
    }
    # Left unsaid, router advertisements would be accepted, and every boot would wait for one.
    always = {"dhcp4": nic.ip == "dhcp", "accept-ra": nic.ip6 in ("auto", "dhcp")}
    return {**always, **{key: value for key, value in optional.items() if value}}

"""The mistakes in a k3s inventory that show before any node is asked."""

from __future__ import annotations

from ipaddress import ip_interface, ip_network

import yaml

from ...inventory.problems import Problems, suggest
from ...inventory.specs import Inventory, NodeSpec, Role
from . import config as k3s
from . import datastore
from .review import review
from .shared import critical_settings

_PRIVATE_IPV6 = ip_network("fc00::/7")
_REGISTRY_KEYS = ("mirrors", "configs")
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz", ".tar.lz4", ".tar.zst", ".tzst", ".txt")


def check(inventory: Inventory, problems: Problems) -> None:
    servers = [node for node in inventory.members if node.role is Role.CONTROL_PLANE]
    for node in inventory.members:
        _check_node(node, problems)
    for server in servers:
        _check_manifests(server, problems)
        _check_agreement(server, servers[0], problems)
    if servers:
        _check_networks(inventory, servers[0], problems)
        _check_datastore(inventory, servers[0], problems)
        review(inventory, servers[0], problems)


def _check_node(node: NodeSpec, problems: Problems) -> None:
    config = node.settings["k3s_config"]
    for key, value in config.items():
        if advice := k3s.RESERVED.get(key.removesuffix("+")):
            problems.add(node.name, "k3s_config", f"{key} cannot be set here; {advice}")
        elif key != (spelt := key.lstrip("-").replace("_", "-")):
            problems.add(node.name, "k3s_config", f"k3s has no key {key}; did you mean {spelt}?")
        elif isinstance(value, dict) or value is None:
            problems.add(node.name, "k3s_config", f"{key} takes a single value or a list, such as [name=value]")
    if not k3s.data_dir(config).startswith("/"):
        problems.add(node.name, "k3s_config", "data-dir is relative; give an absolute path")
    for key in node.settings["k3s_registries"]:
        if key not in _REGISTRY_KEYS:
            problems.add(node.name, "k3s_registries", f"{key} is not an option; {suggest(key, _REGISTRY_KEYS)}")
    for archive in node.settings["k3s_images"]:
        if not archive.name.endswith(_ARCHIVES):
            problems.add(node.name, "k3s_images", f"k3s would ignore {archive.name}; give a {', '.join(_ARCHIVES)}")


def _check_manifests(server: NodeSpec, problems: Problems) -> None:
    for document in (document for layers in server.settings["k3s_manifests"].values() for document in layers):
        try:
            objects = [loaded for loaded in yaml.safe_load_all(document.text) if loaded is not None]
        except (yaml.YAMLError, ValueError):  # The second, for a date that is none.
            problems.add(server.name, document.source, "is not valid YAML; check its indentation and quotes")
            continue
        if not all(isinstance(found, dict) and found.keys() >= {"apiVersion", "kind"} for found in objects):
            problems.add(server.name, document.source, "is not a manifest; give every object an apiVersion and a kind")


def _check_agreement(server: NodeSpec, first: NodeSpec, problems: Problems) -> None:
    mine, theirs = (critical_settings(node.settings["k3s_config"]) for node in (server, first))
    for key in mine:
        if mine[key] != theirs[key]:
            problems.add(server.name, "k3s_config", f"{key} differs from {first.name}'s; give all servers the same")
    if server.settings["k3s_manifests"] != first.settings["k3s_manifests"]:
        problems.add(server.name, "k3s_manifests", f"differs from {first.name}'s; give all servers the same")


def _check_datastore(inventory: Inventory, first: NodeSpec, problems: Problems) -> None:
    given, asked = inventory.cluster.settings[datastore.VARIABLE], datastore.asked_for(inventory)
    if given and asked == datastore.EXTERNAL:
        problems.add(first.name, datastore.VARIABLE, "k3s_config has a datastore-endpoint too; remove one of them")
    elif asked == datastore.SQLITE and (why := datastore.against_sqlite(inventory)):
        problems.add(first.name, datastore.VARIABLE, why)


def _check_networks(inventory: Inventory, first: NodeSpec, problems: Problems) -> None:
    config = k3s.cluster_config(inventory)
    if not k3s.setting(config, "https-listen-port", "0").isdigit():
        problems.add(first.name, "k3s_config", "https-listen-port is not a number; write it like 6443")
    try:
        pods, services = k3s.families(config, "cluster-cidr"), k3s.families(config, "service-cidr")
    except ValueError as error:
        problems.add(first.name, "k3s_config", f"{error}; write cluster-cidr and service-cidr like 10.42.0.0/16")
        return
    if pods != services:
        problems.add(first.name, "k3s_config", "give cluster-cidr and service-cidr the same IP versions, in one order")
    private = any(ip_interface(pool).ip in _PRIVATE_IPV6 for pool in k3s.items(config, "cluster-cidr"))
    if private and k3s.has_cni(inventory) and "flannel-ipv6-masq" not in config:
        advice = "add flannel-ipv6-masq: true, or false if your routers know the range"
        problems.warn(first.name, "k3s_config", f"pods cannot reach out from their private IPv6 addresses; {advice}")
    for node in inventory.members if 6 in pods else ():
        if not (
            k3s.chooses_address(inventory, node.settings["k3s_config"]) or k3s.node_addresses(inventory, node.nics)
        ):
            problems.add(
                node.name, "vm_nics", "the cluster has IPv6 pods; give the node a static address of each IP version"
            )

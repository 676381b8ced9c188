"""A running cluster in the inventory's words."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from ...kubernetes.nodes import Node
from ...model.machine import Machine
from ...operations.versions import version_key
from ...providers.adoption import Description
from . import datastore, layout
from .config import items
from .files import CONTROL_PLANE_TAINT
from .installation import Installation
from .kept import hide
from .takeover import addresses_of

# Two nodes never share these, even if there is only one so far.
_OWN_KEYS = ("advertise-address", "bind-address", "node-external-", "node-internal-", "node-ip")
_PACKAGED = ("ccm", "coredns", "local-storage", "metrics-server", "rolebindings", "runtimes", "traefik")
_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "node.cilium.io/")
_OUTPUTS = ("data-dir", "default-local-storage-path", "etcd-snapshot-dir", "log", "write-kubeconfig", "audit-log-path")


def describe(
    machines: Mapping[str, Machine], found: Mapping[str, Installation], nodes: Mapping[str, Node]
) -> Description:
    """`found` has the nodes of one cluster, by machine, and `nodes` what its API told."""
    description = Description(roles={name: each.role for name, each in found.items()})
    servers = {name: each for name, each in found.items() if each.paths.is_server}
    registered = {name: nodes[each.node_name] for name, each in found.items() if each.node_name in nodes}
    addresses = {name: addresses_of(registered[name]) if name in registered else [] for name in found}
    taints = {name: _taints(each, registered.get(name)) for name, each in found.items()}
    names, endpoint = _api_names(found, {name: [machines[name].address or "", *addresses[name]] for name in servers})
    is_reserved = bool(servers) and all(CONTROL_PLANE_TAINT in taints[name] for name in servers)
    cluster = {
        "k3s_version": max((each.version for each in found.values()), key=version_key),
        datastore.VARIABLE: any(each.datastore == datastore.SQLITE for each in servers.values()) and datastore.SQLITE,
        "cluster_endpoint": endpoint,
        "cluster_api_names": [name for name in names if name != urlsplit(endpoint).hostname],
    }
    description.cluster = {key: value for key, value in cluster.items() if value}
    description.cluster |= {"cluster_schedule_on_control_plane": False} if is_reserved else {}
    configs = {name: _config(machines[name], each, addresses[name], names) for name, each in found.items()}
    for name, each in found.items():
        peers = [configs[other] for other in found if found[other].role is each.role]
        config = configs[name]
        alike = [key for key in config if all(peer.get(key) == config[key] for peer in peers)]
        shared = [key for key in alike if not key.startswith(_OWN_KEYS)]
        implied = [CONTROL_PLANE_TAINT] if is_reserved and name in servers else []
        variables = {
            "k3s_config": {key: config[key] for key in shared},
            "k3s_config__node": {key: value for key, value in config.items() if key not in shared},
            "k3s_environment": hide("k3s_environment", each.environment)[0],
            "k3s_registries": hide("k3s_registries", _registries(each))[0],
            "node_labels": _labels(each, registered.get(name)),
            "node_taints": [taint for taint in taints[name] if taint not in implied],
        }
        description.nodes[name] = {"vm_hostname": each.node_name} | {k: v for k, v in variables.items() if v}
        description.unexpressed += [f"{name}: {line}" for line in _unexpressed(each)]
    return description


def _registries(found: Installation) -> dict[str, Any]:
    """Empty if it has more than `k3s_registries` takes, and then the file stays the user's."""
    return found.registries if found.registries.keys() <= {"mirrors", "configs"} else {}


def _api_names(found: Mapping[str, Installation], own: Mapping[str, list[str]]) -> tuple[list[str], str]:
    """The names that all servers' certificates have, and the URL of one that nodes join through but is no server."""
    listed = {name: items(found[name].settings, "tls-san") for name in own}
    given = dict.fromkeys(entry for name in own for entry in listed[name] if entry not in own[name])
    names = [entry for entry in given if all(entry in (*listed[name], *own[name]) for name in own)]
    shared = set(names) - {address for addresses in own.values() for address in addresses}
    urls = (str(each.settings.get("server", "")).rstrip("/") for each in found.values())
    return names, next((url for url in urls if urlsplit(url).hostname in shared), "")


def _config(machine: Machine, found: Installation, addresses: list[str], api_names: list[str]) -> dict[str, Any]:
    config = {key: value for key, value in found.config.items() if key not in ("node-label", "node-taint")}
    config["tls-san"] = [name for name in items(config, "tls-san") if name not in (*api_names, *addresses)]
    # With more than one address to choose from, Kiln might not choose as k3s has.
    is_plain = addresses == [machine.address] and len(machine.built.nics if machine.built else ()) < 2
    if addresses and not (is_plain or config.keys() & {"node-ip", "flannel-iface"}):
        config["node-ip"] = addresses
    return hide("k3s_config", {key: value for key, value in config.items() if value != []})[0]


def _labels(found: Installation, node: Node | None) -> dict[str, str]:
    """Those that people set, as an argument or with kubectl. Controllers keep their own."""
    labels = {key: value for key, _, value in (label.partition("=") for label in items(found.settings, "node-label"))}
    if node is None:
        return labels
    managers = [each for each in node.raw["metadata"].get("managedFields", []) if each["manager"].startswith("kubectl")]
    by_hand = {key[2:] for each in managers for key in each["fieldsV1"].get("f:metadata", {}).get("f:labels", {})}
    return labels | {key: value for key, value in node.labels.items() if key in {*labels, *by_hand} or "/" not in key}


def _taints(found: Installation, node: Node | None) -> list[str]:
    if node is None:
        return items(found.settings, "node-taint")
    lasting = (taint for taint in node.raw["spec"].get("taints", []) if not taint["key"].startswith(_PASSING_TAINTS))
    return ["=".join(filter(None, [taint["key"], taint.get("value")])) + f":{taint['effect']}" for taint in lasting]


def _unexpressed(found: Installation) -> Iterator[str]:
    manifests = [posixpath.basename(path) for path in sorted(found.existing) if path.startswith(found.paths.manifests)]
    if kilns := [name for name in manifests if name.startswith(layout.OURS)]:
        yield f"site.yml removes the files {', '.join(kilns)}, unless you give k3s_manifests and cluster_vip again"
    if own := [name for name in manifests if name.partition(".")[0] not in _PACKAGED and name not in kilns]:
        yield f"the manifests {', '.join(own)} stay yours, and a new or replaced server will not have the files"
    pairs = [(key, entry) for key in found.config for entry in items(found.config, key)]
    named = [entry.lstrip("-").partition("=")[::2] if key.endswith("-arg") else (key, entry) for key, entry in pairs]
    files = [value for name, value in named if value.startswith("/") and name not in _OUTPUTS]
    files += [path for path in sorted(found.existing) if path.endswith(".tmpl")]
    files += [layout.REGISTRIES] if found.registries and not _registries(found) else []
    if files:
        yield f"k3s uses {', '.join(files)}; give new and replaced nodes the same, by vm_user_data or node_hooks"

"""k3s's config.yaml: what Kiln adds to the user's, and what it must know of the keys."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from ...inventory.specs import Inventory, NicSpec, NodeSpec, Role
from ...kubernetes.kubeconfig import API_PORT, endpoint_url

Config = Mapping[str, Any]

DEFAULT_DATA_DIR = "/var/lib/rancher/k3s"

# Keys that are Kiln's to set, and what to use instead.
RESERVED = {
    **dict.fromkeys(("token", "token-file", "t"), "set k3s_token instead"),
    **dict.fromkeys(("agent-token", "agent-token-file"), "Kiln derives the agents' token from k3s_token; remove it"),
    "i": "write it as node-ip",
    **dict.fromkeys(("server", "s", "cluster-init"), "Kiln decides who founds and who joins; remove it"),
    **dict.fromkeys(("cluster-reset", "cluster-reset-restore-path"), "use the restore playbook instead"),
    **dict.fromkeys(("node-name", "with-node-id"), "set vm_hostname instead"),
    **dict.fromkeys(
        ("disable-agent", "disable-apiserver", "disable-etcd"), "Kiln's servers run every component; remove it"
    ),
}
# What a cluster keeps from its founding, with k3s's defaults.
FIXED = {
    "cluster-cidr": "10.42.0.0/16",
    "service-cidr": "10.43.0.0/16",
    "cluster-dns": "",
    "cluster-domain": "cluster.local",
    "https-listen-port": str(API_PORT),
}
# An agent dies of a key that it does not know, and one k3s_config in group_vars/all should serve both roles.
_SERVER_ONLY = re.compile(
    r"""(advertise|agent-token|apiserver|cluster|datastore|egress|etcd|helm|https|kine|secrets|service|servicelb
        |supervisor|system|tls|write)(-.*)?
    | disable(-(agent|apiserver|cloud-controller|controller-manager|etcd|helm-controller|kube-proxy|network-policy
        |scheduler))?
    | kube-(apiserver|cloud|controller|scheduler)-.*
    | flannel-(backend|external-ip|ipv6-masq)
    | default-local-storage-path | embedded-registry""",
    re.VERBOSE,
)


def is_server_only(key: str) -> bool:
    return bool(_SERVER_ONLY.fullmatch(key.removesuffix("+")))


def items(config: Config, key: str) -> list[str]:
    """A value as k3s reads it: a list and a comma-separated string are the same."""
    given = [config[name] for name in (key, f"{key}+") if config.get(name) is not None]
    entries = [entry for value in given for entry in (value if isinstance(value, list) else [value])]
    texts = [str(entry).lower() if isinstance(entry, bool) else str(entry) for entry in entries]
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


def setting(config: Config, key: str, default: str = "") -> str:
    return ",".join(items(config, key)) or default


def enabled(config: Config, key: str) -> bool:
    return setting(config, key).lower() in ("true", "t", "1")


def data_dir(config: Config) -> str:
    return setting(config, "data-dir", DEFAULT_DATA_DIR)


def cluster_config(inventory: Inventory) -> Config:
    """The first server's config, for the keys in which all servers agree."""
    servers = [node for node in inventory.nodes.values() if node.role is Role.CONTROL_PLANE]
    staying = [node for node in servers if node.state != "absent"] or servers
    return dict(staying[0].settings["k3s_config"]) if staying else {}


def api_port(inventory: Inventory) -> int:
    return int(setting(cluster_config(inventory), "https-listen-port", str(API_PORT)))


def has_etcd(inventory: Inventory) -> bool:
    return not setting(cluster_config(inventory), "datastore-endpoint")


def has_cni(inventory: Inventory) -> bool:
    return setting(cluster_config(inventory), "flannel-backend") != "none"


def needs_default_route(inventory: Inventory, spec: NodeSpec) -> bool:
    """Whether k3s cannot even start without one. Flannel finds its interface by it."""
    return has_cni(inventory) and not setting(spec.settings["k3s_config"], "flannel-iface")


def fixed_settings(config: Config) -> dict[str, str]:
    """Holds no secret: it goes into the marks."""
    datastore = "external" if setting(config, "datastore-endpoint") else "etcd"
    return {key: setting(config, key, default) for key, default in FIXED.items()} | {"datastore": datastore}


def families(config: Config, key: str) -> list[int]:
    """The IP versions of a list of networks, in order. Raises ValueError for what is no network."""
    return [ipaddress.ip_interface(network).version for network in setting(config, key, FIXED[key]).split(",")]


def node_addresses(inventory: Inventory, nics: Sequence[NicSpec]) -> list[str]:
    """A static address for each of the cluster's IP versions, or none if the node lacks one."""
    static = [address for nic in nics for address in nic.addresses]
    first: dict[int, str] = {ipaddress.ip_address(address).version: address for address in reversed(static)}
    needed = families(cluster_config(inventory), "cluster-cidr")
    return [first[family] for family in needed] if first.keys() >= set(needed) else []


def chooses_address(inventory: Inventory, config: Config) -> bool:
    """Whether the user has. Without a node-ip, k3s takes the addresses of flannel-iface, IPv4 first."""
    by_interface = setting(config, "flannel-iface") and families(cluster_config(inventory), "cluster-cidr")[0] == 4
    return bool(by_interface or setting(config, "node-ip"))


def node_config(inventory: Inventory, spec: NodeSpec, hostname: str, nics: Sequence[NicSpec]) -> dict[str, Any]:
    """It names no other node and holds no token, so that adding and removing nodes restarts nothing."""
    is_server = spec.role is Role.CONTROL_PLANE
    given = spec.settings["k3s_config"]
    config = {key: value for key, value in given.items() if is_server or not is_server_only(key)}
    config["node-name"] = hostname
    if not chooses_address(inventory, config) and (addresses := node_addresses(inventory, nics)):
        config["node-ip"] = ",".join(addresses)
    if is_server:
        cluster = inventory.cluster
        endpoint = urlsplit(endpoint_url(cluster) or "").hostname
        own = [address for nic in nics for address in nic.addresses][:1]
        names = [*items(config, "tls-san"), *own, cluster.vip, endpoint, *cluster.api_names]
        config.pop("tls-san+", None)
        if any(names):
            config["tls-san"] = list(dict.fromkeys(filter(None, names)))
    return dict(sorted(config.items()))

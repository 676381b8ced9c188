"""Settings that k3s would ignore, or that would undo Kiln's part. A cluster may run with them, so they are warnings."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches

from ...inventory.problems import Problems
from ...inventory.specs import Inventory, NodeSpec, Role
from ..kubelet import may_set_label
from . import config as k3s
from . import layout
from .config import Config, enabled, items, setting
from .keys import KEYS

_COMPONENTS = ("coredns", "local-storage", "metrics-server", "runtimes", "servicelb", "traefik")
# What `disable` does not reach.
_SWITCHES = {
    "flannel": "flannel-backend: none",
    "local-path-provisioner": "disable: [local-storage]",
    **{
        name: f"disable-{name}: true"
        for name in ("cloud-controller", "helm-controller", "kube-proxy", "network-policy", "scheduler")
    },
}
_FLANNEL_KEYS = ("flannel-cni-conf", "flannel-conf", "flannel-external-ip", "flannel-ipv6-masq")
_INSTEAD = {
    "K3S_TOKEN": "k3s_token",
    "K3S_NODE_NAME": "vm_hostname",
    "K3S_DATA_DIR": "data-dir in k3s_config",
    "K3S_DATASTORE_ENDPOINT": "datastore-endpoint in k3s_config",
    "INSTALL_K3S_VERSION": "k3s_version",
    "INSTALL_K3S_CHANNEL": "k3s_channel_url",
}
_KILNS_OWN = (
    "K3S_URL",
    "K3S_TOKEN_FILE",
    "K3S_AGENT_TOKEN",
    "K3S_CLUSTER_INIT",
    "K3S_CLUSTER_RESET",
    "K3S_CONFIG_FILE",
)


def review(inventory: Inventory, first: NodeSpec, problems: Problems) -> None:
    """`first` is the first server."""
    for node in inventory.members:
        config = node.settings["k3s_config"]
        is_server = node.role is Role.CONTROL_PLANE
        by_role = _on_server(inventory, node, config) if is_server else _on_agent(inventory, config)
        for message in (*_on_any(node, config), *by_role):
            problems.warn(node.name, "k3s_config", message)
        for message in _environment(node):
            problems.warn(node.name, "k3s_environment", message)
        if lost := sorted(node.settings["k3s_manifests"].keys() - first.settings["k3s_manifests"].keys()):
            advice = "set it for the control plane"
            problems.warn(node.name, "k3s_manifests", f"only servers apply {', '.join(lost)}; {advice}")
    if inventory.cluster.settings["k3s_kube_vip_interface"] and not inventory.cluster.vip:
        problems.warn(first.name, "k3s_kube_vip_interface", "does nothing without cluster_vip; set that, or remove it")


def _on_any(node: NodeSpec, config: Config) -> Iterator[str]:
    for key in (key.removesuffix("+") for key in config):
        if key in ("c", "config"):
            yield f"k3s reads no further file from {key}; put that file's keys here"
        elif key == "d":
            yield "Kiln does not follow d to the data folder; write it as data-dir"
        elif key not in KEYS and len(key) > 1 and key == key.lstrip("-").replace("_", "-"):
            likely = get_close_matches(key, KEYS, n=1)
            yield f"Kiln knows no key {key} of k3s; {f'did you mean {likely[0]}?' if likely else 'check its name'}"
    if node.settings["k3s_registries"] and setting(config, "private-registry", layout.REGISTRIES) != layout.REGISTRIES:
        yield "private-registry makes k3s ignore k3s_registries; remove one of them"
    if _argument(config, "kubelet-arg", "hostname-override") not in (None, node.hostname):
        yield f"hostname-override renames the node, and Kiln looks for {node.hostname}; set vm_hostname instead"
    for label in (entry.partition("=")[0] for entry in items(config, "node-label")):
        if not may_set_label(label):
            yield f"Kubernetes lets no node give itself the label {label}; put it in node_labels"
    if enabled(config, "rootless"):
        yield "Kiln runs k3s as root, where rootless fails; remove it"


def _on_server(inventory: Inventory, node: NodeSpec, config: Config) -> Iterator[str]:
    for name in items(config, "disable"):
        if name in _SWITCHES:
            yield f"disable does not reach {name}; use {_SWITCHES[name]}"
        elif name not in _COMPONENTS and (likely := get_close_matches(name, _COMPONENTS, n=1, cutoff=0.8)):
            yield f"k3s has no component {name} to disable; did you mean {likely[0]}?"
    if not k3s.has_etcd(inventory) and (unused := [key for key in config if key.startswith("etcd-")]):
        yield f"with datastore-endpoint there is no embedded etcd; remove {', '.join(unused)}"
    if not k3s.has_cni(inventory) and (unused := [key for key in _FLANNEL_KEYS if config.get(key)]):
        yield f"with flannel-backend: none there is no Flannel; remove {', '.join(unused)}"
    if "disable-apiserver-lb" in config and all(each.role is Role.CONTROL_PLANE for each in inventory.members):
        yield "only agents know disable-apiserver-lb; remove it"
    bound = setting(config, "bind-address", "0.0.0.0")
    if bound not in ("0.0.0.0", "::", node.address or bound):
        yield f"bind-address closes the API at {node.address}, where Kiln and the other nodes reach it; remove it"
    port = setting(config, "https-listen-port", k3s.FIXED["https-listen-port"])
    if setting(config, "supervisor-port", port) not in ("0", port):
        yield f"nodes join on port {port}, which supervisor-port would close to them; use https-listen-port"
    if _argument(config, "kube-apiserver-arg", "secure-port"):
        yield "k3s would lose its API server to secure-port; use https-listen-port"
    mode = config.get("write-kubeconfig-mode")
    if mode in (0o600, 0o640, 0o644, 0o660, 0o664, 0o666):
        yield f"YAML read write-kubeconfig-mode as the number {mode}; put it in quotes, as '0{mode:o}'"


def _on_agent(inventory: Inventory, config: Config) -> Iterator[str]:
    servers = [node.settings["k3s_config"] for node in inventory.members if node.role is Role.CONTROL_PLANE]
    for key in (key.removesuffix("+") for key in config if k3s.is_server_only(key)):
        if not any(items(server, key) for server in servers) and items(config, key):
            yield f"only servers know {key}; set it for the control plane"


def _environment(node: NodeSpec) -> Iterator[str]:
    for name in node.settings["k3s_environment"]:
        if name in _KILNS_OWN:
            yield f"Kiln decides how a node founds or joins; remove {name}"
        elif name in _INSTEAD:
            yield f"Kiln does not follow {name}; use {_INSTEAD[name]}"
        elif name.startswith("INSTALL_K3S_"):
            yield f"only k3s's install script reads {name}, and Kiln does not run it; use k3s_config"


def _argument(config: Config, key: str, name: str) -> str | None:
    pairs = (entry.lstrip("-").partition("=") for entry in items(config, key))
    return next((value for given, _, value in pairs if given == name), None)

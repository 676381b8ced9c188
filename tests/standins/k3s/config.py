"""config.yaml and its drop-ins, read as k3s reads them, and held to k3s's list of flags."""

import ipaddress
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import yaml

from tests.standins.k3s.chains import ca_hash

ETC = Path("/etc/rancher/k3s")
# What a joining server must share with its peer: the flag, its name at /v1-k3s/config, and its default.
CRITICAL = (
    ("cluster-cidr", "ClusterIPRanges", "10.42.0.0/16"),
    ("cluster-dns", "ClusterDNSs", ""),
    ("cluster-domain", "ClusterDomain", "cluster.local"),
    ("service-cidr", "ServiceIPRanges", "10.43.0.0/16"),
    ("disable-cloud-controller", "DisableCCM", False),
    ("disable-helm-controller", "DisableHelmController", False),
    ("disable-network-policy", "DisableNPC", False),
    ("secrets-encryption", "EncryptSecrets", False),
    ("secrets-encryption-provider", "EncryptProvider", "aescbc"),
    ("embedded-registry", "EmbeddedRegistry", False),
    ("flannel-backend", "FlannelBackend", "vxlan"),
    ("flannel-ipv6-masq", "FlannelIPv6Masq", False),
    ("flannel-external-ip", "FlannelExternalIP", False),
    ("egress-selector-mode", "EgressSelectorMode", "agent"),
    ("supervisor-metrics", "SupervisorMetrics", False),
)
REPEATABLE = ("-arg", "-cidr", "disable", "tls-san", "node-label", "node-taint", "node-ip", "node-external-ip")
ENVIRONMENT = {"agent": {"K3S_URL": "server", "K3S_TOKEN": "token", "K3S_NODE_NAME": "node-name"}}
ENVIRONMENT["server"] = ENVIRONMENT["agent"] | {
    "K3S_AGENT_TOKEN": "agent-token",
    "K3S_DATASTORE_ENDPOINT": "datastore-endpoint",
    "K3S_KUBECONFIG_MODE": "write-kubeconfig-mode",
}
KUBELET_DOMAINS = ("kubelet.kubernetes.io", "node.kubernetes.io", "topology.kubernetes.io")


class Fatal(Exception):
    """k3s logs this and exits."""


def log(message, level="info"):
    print(f"level={level} msg={json.dumps(str(message))}", file=sys.stderr, flush=True)


class Token:
    """A password, or K10<CA hash>::<user>:<password>."""

    def __init__(self, text):
        if re.fullmatch(r"[a-z0-9]{6}\.[a-z0-9]{16}", text):
            raise Fatal("failed to normalize server token; must be in format K10<CA-HASH>::<USERNAME>:<PASSWORD>")
        secure = re.fullmatch(r"K10([0-9a-f]{64})::([^:]+):(.+)", text)
        self.ca_hash, self.user, self.password = secure.groups() if secure else (None, None, text)

    def verify(self, ca_cert):
        if self.ca_hash and self.ca_hash != ca_hash(ca_cert):
            raise Fatal("token CA hash does not match the Cluster CA certificate hash")


class Config:
    def __init__(self, role, flags=(), folder=ETC):
        self.values = {}
        file = Path(os.environ.get("K3S_CONFIG_FILE") or dict(flags).get("config") or folder / "config.yaml")
        for path in [file, *sorted(Path(f"{file}.d").glob("*.y*ml"))]:
            if path.exists():
                self._merge(yaml.safe_load(path.read_text()) or {})
        for key, value in flags:
            self._merge({f"{key}+" if key.endswith(REPEATABLE) else key: value})
        for name, key in ENVIRONMENT[role].items():
            if os.environ.get(name):
                self.values.setdefault(key, [os.environ[name]])
        self.values.pop("config", None)
        self._check_flags(role)
        self._check_labels()
        self._check_families(role)
        if (folder / "registries.yaml").exists():
            unknown = set(yaml.safe_load((folder / "registries.yaml").read_text())) - {"mirrors", "configs", "auths"}
            if unknown:
                raise Fatal(f"registries.yaml: unknown keys {sorted(unknown)}")

    def _merge(self, values):
        for key, value in values.items():
            items = [_text(item) for item in (value if isinstance(value, list) else [value])]
            self.values[key.rstrip("+")] = (self.values.get(key[:-1], []) if key.endswith("+") else []) + items

    def text(self, key, default=""):
        return ",".join(self.values.get(key, [])) or default

    def items(self, key):
        return [item for item in self.text(key).split(",") if item]

    def enabled(self, key):
        return self.text(key) == "true"

    def token(self, key="token"):
        file = self.text(f"{key}-file")
        text = Path(file).read_text().strip() if file else self.text(key)
        return Token(text) if text else None

    @property
    def data_dir(self):
        return Path(self.text("data-dir", "/var/lib/rancher/k3s"))

    @property
    def node_name(self):
        return self.text("node-name", socket.gethostname()).lower()

    @property
    def addresses(self):
        interface = self.text("flannel-iface")
        return self.items("node-ip") or [address_of(interface) if interface else default_address()]

    @property
    def public(self):
        return {key: values for key, values in self.values.items() if not re.search("token|secret-key|datastore", key)}

    @property
    def critical(self):
        values = {name: self.enabled(key) if usual is False else self.text(key, usual) for key, name, usual in CRITICAL}
        return values | {"DisableServiceLB": "servicelb" in self.items("disable")}

    @property
    def served(self):
        """What agents and joining servers are told."""
        registry, no_proxy = self.text("system-default-registry"), self.enabled("disable-kube-proxy")
        return self.critical | {"SystemDefaultRegistry": registry, "DisableKubeProxy": no_proxy}

    def _check_flags(self, role):
        """Stricter than a real server, which only warns of a key that it does not know."""
        folder = os.environ.get("KILN_CONTRACTS")
        if not folder:
            log("KILN_CONTRACTS is not set, so keys are not checked against k3s's flags", "warning")
            return
        contract = json.loads(Path(folder, "k3s-flags.json").read_text())
        for key, values in self.values.items():
            kind = contract[role].get(contract["aliases"][role].get(key, key))
            if kind is None:
                raise Fatal(f"flag provided but not defined: -{key}")
            pattern = {"bool": "true|false", "int": r"-?\d+"}.get(kind)
            if pattern and not re.fullmatch(pattern, ",".join(values)):
                raise Fatal(f"invalid value {values} for flag -{key}")

    def _check_labels(self):
        for label in self.items("node-label"):
            domain = label.partition("/")[0] if "/" in label else ""
            if domain.endswith(("kubernetes.io", "k8s.io")) and not domain.endswith(KUBELET_DOMAINS):
                raise Fatal(f"unknown 'kubernetes.io' or 'k8s.io' labels specified with --node-labels: [{label}]")

    def _check_families(self, role):
        def families(key):
            return [ipaddress.ip_interface(item).version for item in self.items(key)] or [4]

        if role == "server" and not families("cluster-cidr") == families("service-cidr") == families("node-ip"):
            raise Fatal("cluster-cidr, service-cidr and node-ip must share the same IP versions")


def default_address():
    routes = json.loads(subprocess.check_output(["ip", "-json", "route", "show", "default"]))
    if not routes:
        raise Fatal("no default routes found in /proc/net/route")
    return address_of(routes[0]["dev"])


def address_of(interface):
    (link,) = json.loads(subprocess.check_output(["ip", "-json", "-4", "address", "show", interface]))
    return link["addr_info"][0]["local"]


def _text(value):
    return str(value).lower() if isinstance(value, bool) else str(value)

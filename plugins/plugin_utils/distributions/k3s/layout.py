"""Where things are on a node."""

from __future__ import annotations

from dataclasses import dataclass

from ...inventory.specs import Role
from ...model.machine import Machine
from ...model.run import Run
from .config import cluster_config, data_dir

CONFIG = "/etc/rancher/k3s/config.yaml"
# Tokens and the server to join. It counts only when a node joins, so a change to it needs no restart.
JOIN = "/etc/rancher/k3s/config.yaml.d/10-kiln-join.yaml"
REGISTRIES = "/etc/rancher/k3s/registries.yaml"
ENVIRONMENT = "/etc/rancher/k3s/environment"
NODE_PASSWORD = "/etc/rancher/node/password"
DEPARTED = "/etc/rancher/k3s/kiln-departed"
LAST_VERSION = "/etc/rancher/k3s/kiln-last-version"
ROTATED = "/etc/rancher/k3s/kiln-rotated"  # The pass of `rotate` that last restarted k3s.
ETCD_ADDRESS = "/etc/rancher/k3s/kiln-etcd-address"
# On an agent: what the servers were giving out when Kiln last started it.
FROM_SERVERS = "/etc/rancher/k3s/kiln-from-servers.yaml"
# On an adopted agent: the name of its service, which could not change without a restart.
SERVICE = "/etc/rancher/k3s/kiln-service"
ASIDE = "/etc/rancher/k3s/before-kiln"
FROZEN = "/etc/rancher/k3s/kiln-adopting.yaml"
FROZEN_ENVIRONMENT = "/etc/rancher/k3s/kiln-adopting.env"
UNITS = "/etc/systemd/system"
FOUNDED = f"{UNITS}/k3s.service.d/kiln-founded.conf"
STARTED_WITH = "/run/kiln-k3s.sha256"
# Starts the name of every file that Kiln puts in a folder of k3s's, and so may remove again.
OURS = "kiln-"
SIGNATURE = "# Written by Kiln"


@dataclass(frozen=True)
class Paths:
    is_server: bool
    data_dir: str
    named: str = ""  # The service, once the node has told.

    @classmethod
    def of(cls, run: Run, machine: Machine) -> Paths:
        config = machine.spec.settings["k3s_config"] if machine.spec else cluster_config(run.inventory)
        return cls(machine.role is Role.CONTROL_PLANE, data_dir(config))

    @property
    def service(self) -> str:
        return self.named or ("k3s" if self.is_server else "k3s-agent")

    @property
    def naming(self) -> str:
        """A line of shell that sets `$service`."""
        return "service=k3s\n" if self.is_server else f"service=$(cat {SERVICE} 2>/dev/null || echo k3s-agent)\n"

    @property
    def command(self) -> str:
        return "server" if self.is_server else "agent"

    @property
    def unit(self) -> str:
        return f"{UNITS}/{self.service}.service"

    @property
    def freeze(self) -> str:
        """Named to come after any other drop-in."""
        return f"{self.unit}.d/zzzz-kiln-adopting.conf"

    @property
    def read_at_start(self) -> tuple[str, ...]:
        return CONFIG, REGISTRIES, ENVIRONMENT, self.unit

    @property
    def server(self) -> str:
        return f"{self.data_dir}/server"

    @property
    def etcd_log(self) -> str:
        """k3s takes a server without it for one that has no cluster."""
        return f"{self.server}/db/etcd/member/wal"

    @property
    def sqlite(self) -> str:
        """k3s renames it once it has copied it into etcd."""
        return f"{self.server}/db/state.db"

    @property
    def token(self) -> str:
        return f"{self.server}/token"

    @property
    def passwords(self) -> str:
        return f"{self.server}/cred/passwd"

    @property
    def trusted_ca(self) -> str:
        return f"{self.data_dir}/agent/server-ca.crt"

    @property
    def kubelet_certificate(self) -> str:
        return f"{self.data_dir}/agent/client-kubelet.crt"

    @property
    def encryption_key(self) -> str:
        return f"{self.server}/cred/encryption-config.json"

    @property
    def manifests(self) -> str:
        return f"{self.server}/manifests"

    @property
    def images(self) -> str:
        return f"{self.data_dir}/agent/images"

    @property
    def certificate(self) -> str:
        """One of those that k3s renews only when it starts."""
        return f"{self.server}/tls/client-admin.crt" if self.is_server else self.kubelet_certificate

    @property
    def authority(self) -> tuple[str, ...]:
        return tuple(f"{self.server}/tls/{name}" for name in ("server-ca.crt", "client-ca.crt", "client-ca.key"))

"""One node's Talos API, through talosctl."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ....module_utils.errors import KilnError
from ...nodes.ssh import tunnel
from .disks import Disk
from .machine_config import MachineConfig
from .schematic import PLAIN
from .talosctl import Talosctl, TalosctlError
from .versions import minor, numbers

PORT = 50000
_TIMEOUT = 20
_IMAGE_FLAGS = {
    "cluster.apiServer": "--apiserver-image",
    "cluster.controllerManager": "--controller-manager-image",
    "cluster.scheduler": "--scheduler-image",
    "cluster.proxy": "--proxy-image",
}
_ETCD_DATA = "/var/lib/etcd"
# A member that has never started has no name.
_MEMBER = re.compile(r"\b(?P<id>[0-9a-f]{16}) +(?:(?P<name>[\w.-]+) +)?https?://.* (?P<learner>true|false)\b")
# The event of a failed service goes on over indented lines.
_SERVICE = re.compile(
    r"^\S+ +(?P<name>\S+) +(?P<state>\w+) +(?P<health>OK|Fail|\?) +\S* ?ago *(?P<event>.*(?:\n\s.*)*)", re.MULTILINE
)
_TRIAL, _SETTLING = 60, 2


class InMaintenance(KilnError):
    """The node has no config yet."""


class Stranger(KilnError):
    """The node does not take this client's certificate, or shows one from another CA."""


class NeedsReboot(KilnError):
    """The config cannot take effect on the running node."""


@dataclass(frozen=True)
class Running:
    """What a configured node runs."""

    talos: str
    schematic: str
    active: MachineConfig
    stored: MachineConfig  # What it will boot with.
    secure_boot: bool = False
    platform: str = "nocloud"

    @property
    def kubernetes(self) -> str:
        return min(self.active.kubernetes_versions.values(), key=numbers, default="")


@dataclass(frozen=True)
class Service:
    state: str
    healthy: bool
    last_event: str

    @property
    def gave_up_joining(self) -> bool:
        return self.state == "Failed" and "failed to build initial etcd cluster" in self.last_event

    def __str__(self) -> str:
        return f"{self.state}: {self.last_event}"


@dataclass(frozen=True)
class Affiliate:
    """A machine that has told the discovery service of itself. It is listed for half an hour after its end."""

    hostname: str
    addresses: tuple[str, ...]


@dataclass(frozen=True)
class EtcdMember:
    id: str
    name: str
    learner: bool


@dataclass(frozen=True)
class NodeApi:
    """Each node is its own endpoint, so reaching it depends on no other node, and never on the VIP."""

    talosctl: Talosctl
    talosconfig: Path
    address: str
    jump: tuple[str, ...] = ()
    proxy: str | None = None  # A SOCKS proxy through `jump`.

    def version(self) -> Mapping[str, Any]:
        try:
            return dict(_objects(self._call("version", "--json"))[0])
        except TalosctlError as error:
            if "x509" not in str(error) and "tls:" not in str(error):
                raise
            refusal = error
        try:
            self.macs_in_maintenance()
        except TalosctlError:
            raise Stranger(
                f"{self.address} does not answer as a node of this cluster ({refusal}); "
                "check that no other machine has the address, and the clocks"
            ) from None
        raise InMaintenance("it is in maintenance mode, without a config")

    def inspect(self) -> Running:
        version = self.version()
        items = _objects(self._call("get", "machineconfig", "--output=json"))
        configs = {item["metadata"]["id"]: MachineConfig(item["spec"]) for item in items}
        if "v1alpha1" not in configs:
            raise KilnError("it has not loaded its config")
        schematic = schematic_in(self.specs("extensions"))
        secure_boot = any(state["secureBoot"] for state in self.specs("securitystate"))
        active, talos, platform = configs["v1alpha1"], version["version"]["tag"], version["platform"]["name"]
        return Running(talos, schematic, active, configs.get("persistent", active), secure_boot, platform)

    def specs(self, resource: str, *, in_maintenance: bool = False) -> list[Any]:
        """Each resource's spec. A link's name is its id, so a map gets that as `id`."""
        call = self._call_in_maintenance if in_maintenance else self._call
        items = _objects(call("get", resource, "--output=json"))
        return [{"id": item.get("metadata", {}).get("id"), **item["spec"]} for item in items]

    def write_meta(self, key: str, value: str) -> None:
        """An empty value deletes the key."""
        self._call("meta", *(("write", key, value) if value else ("delete", key)))

    def static_pods(self) -> list[Any]:
        """The pods as Talos wants them now, which its kubelet may not have started yet."""
        return self.specs("staticpods")

    def discovered_servers(self) -> list[Affiliate]:
        """Unlike `members`, this lists both of two machines that have one name."""
        servers = [spec for spec in self.specs("affiliates") if spec["machineType"] == "controlplane"]
        return [Affiliate(server["hostname"], tuple(server["addresses"] or ())) for server in servers]

    def reaches(self, address: str) -> bool:
        """Whether, seen from this node, a machine with the same CA answers there."""
        try:
            self._call("version", "--json", onward=address)
        except TalosctlError:
            return False
        return True

    def macs_in_maintenance(self) -> set[str]:
        return {link.get("hardwareAddr", "") for link in self.specs("links", in_maintenance=True)}

    def schematic_in_maintenance(self) -> str:
        """That of the ISO which it has booted."""
        return schematic_in(self.specs("extensions", in_maintenance=True))

    def disks_in_maintenance(self) -> list[Disk]:
        """Those on which the installer could write."""
        specs = self.specs("disks", in_maintenance=True)
        return [Disk.of(spec) for spec in specs if not (spec["readonly"] or spec["cdrom"])]

    def install(self, config: Path) -> None:
        self._call_in_maintenance("apply-config", "--file", config)

    def apply(self, config: Path, *, dry_run: bool = False) -> None:
        try:
            self._call("apply-config", "--mode=no-reboot", f"--dry-run={dry_run}", "--file", config)
        except TalosctlError as error:
            if "can't be applied in immediate mode" in str(error):
                raise NeedsReboot(str(error)) from None
            raise

    def apply_on_trial(self, config: Path) -> None:
        """Talos takes it back, unless a new connection gets through to apply it for good."""
        self.apply(config, dry_run=True)
        try:
            self._call("apply-config", "--mode=try", f"--timeout={_TRIAL}s", "--file", config)
            time.sleep(_SETTLING)
            self.apply(config)
        except TalosctlError as error:
            raise KilnError(
                f"its new network settings cut Kiln off, so Talos takes them back within {_TRIAL} s; "
                f"correct vm_routes, vm_nics or the patch ({error})"
            ) from None

    def stage(self, config: Path) -> None:
        self._call("apply-config", "--mode=staged", "--file", config)

    def boot_id(self) -> str:
        return self._call("read", "/proc/sys/kernel/random/boot_id").strip()

    def reboot(self) -> None:
        self._call("reboot", "--wait=false")

    def shut_down(self) -> None:
        """Without the drain of its own that the power button and the guest agent start."""
        self._call("shutdown", "--force", "--wait=false")

    def upgrade(self, installer: str, *, force: bool, timeout: float) -> None:
        # The node is drained already, and Kiln waits for it itself.
        undrained = ["--drain=false"] if minor(self.talosctl.version) >= (1, 13) else []
        forced = ["--force"] if force else []
        self._call("upgrade", f"--image={installer}", "--wait=false", *undrained, *forced, timeout=timeout)

    def upgrade_kubernetes(
        self, before: str, after: str, images: Mapping[str, str], *, kubelets: bool, dry_run: bool, timeout: float
    ) -> None:
        """Without the `images` in use, it would move them to Kubernetes' own registry."""
        self._call(
            "upgrade-k8s",
            *(f"--from={before.removeprefix('v')}", f"--to={after.removeprefix('v')}"),
            *(f"{flag}={_repository(images[section])}" for section, flag in _IMAGE_FLAGS.items() if section in images),
            *(f"--upgrade-kubelet={kubelets}", "--with-docs=false", "--with-examples=false", "--pre-pull-images=false"),
            *(f"--endpoint={self._host}:6443", f"--dry-run={dry_run}"),
            timeout=timeout,
        )

    def wipe_ephemeral(self) -> None:
        """Drop etcd's data, with all else in /var, and reboot with the config kept."""
        self.reset("EPHEMERAL")

    def reset(self, *partitions: str) -> None:
        """Wipe these partitions of the system disk, and nothing else, and reboot."""
        labels = f"--system-labels-to-wipe={','.join(partitions)}"
        self._call("reset", "--graceful=false", "--reboot", "--wipe-mode=system-disk", labels, "--wait=false")

    def restart_kubelet(self) -> None:
        self._call("service", "kubelet", "restart", timeout=120)

    def service(self, name: str) -> Service:
        for row in _SERVICE.finditer(self._call("service")):
            if row["name"] == name:
                return Service(row["state"], row["health"] == "OK", " ".join(row["event"].split()))
        return Service("Absent", False, "it has not been loaded")

    def log(self, service: str, lines: int) -> str:
        return self._call("logs", service, f"--tail={lines}")

    def has_etcd_data(self) -> bool:
        """Whether it belongs to a cluster. Raises while it cannot tell."""
        etcd = self.service("etcd")
        if etcd.state == "Running":
            return True
        # Before these states /var may not be mounted, and a member would look empty.
        if etcd.state not in ("Preparing", "Failed", "Finished"):
            raise KilnError(f"its etcd is {etcd}")
        try:
            return "member" in self._call("list", _ETCD_DATA).split()
        except TalosctlError as error:
            if "no such file or directory" in str(error):
                return False
            raise

    def bootstrap(self, snapshot: Path | None, timeout: float) -> None:
        self._call("bootstrap", *([f"--recover-from={snapshot}"] if snapshot else []), timeout=timeout)

    def etcd_members(self) -> list[EtcdMember]:
        rows = _MEMBER.finditer(self._call("etcd", "members"))
        return [EtcdMember(row["id"], row["name"] or "", row["learner"] == "true") for row in rows]

    def leave_etcd(self, timeout: float) -> None:
        self._call("etcd", "leave", timeout=timeout)

    def remove_etcd_member(self, member: EtcdMember) -> None:
        self._call("etcd", "remove-member", member.id)

    def snapshot(self, into: Path, timeout: float) -> None:
        self._call("etcd", "snapshot", into, timeout=timeout)

    @property
    def _host(self) -> str:
        return f"[{self.address}]" if ":" in self.address else self.address

    def _call(self, *arguments: str | Path, timeout: float = _TIMEOUT, onward: str | None = None) -> str:
        target = f"--talosconfig={self.talosconfig}", f"--endpoints={self.address}", f"--nodes={onward or self.address}"
        return self.talosctl.run(*arguments, *target, timeout=timeout, proxy=self.proxy)

    def _call_in_maintenance(self, *arguments: str | Path) -> str:
        # With --insecure, talosctl 1.12 cannot use SOCKS; but then no certificate has to match a forwarded port.
        with tunnel(self.jump, self.address, PORT) as (host, port):
            target = f"--nodes={host}:{port}" if self.jump else f"--nodes={host}"
            return self.talosctl.run(*arguments, "--insecure", target, timeout=_TIMEOUT)


def etcd_name(hostname: str) -> str:
    return hostname.partition(".")[0]


def schematic_in(extensions: list[Any]) -> str:
    versions = {item["metadata"]["name"]: item["metadata"].get("version") for item in extensions}
    return versions.get("schematic") or PLAIN.id


def _repository(image: str) -> str:
    return re.sub(r":[^/]*$", "", image.partition("@")[0])


def _objects(output: str) -> list[Any]:
    """The JSON objects that talosctl prints one after another, each from the start of a line."""
    return [
        json.JSONDecoder().raw_decode(output, start.start())[0] for start in re.finditer(r"^\{", output, re.MULTILINE)
    ]

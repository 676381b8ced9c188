"""What the inventory asks for, resolved into immutable values. Sizes are in bytes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_interface, ip_network
from pathlib import Path
from typing import Any

FIRST_NIC = "primary"
NO_HYPERVISOR = "none"
PREINSTALLED = "preinstalled"  # In place of a first boot, for a machine that is no VM and has its system already.
EVERYWHERE = {4: "0.0.0.0/0", 6: "::/0"}


class Role(StrEnum):
    CONTROL_PLANE = "control_plane"
    WORKER = "worker"
    VM = "vm"  # Joins no cluster.


class Subject(StrEnum):
    """What `rotate` renews, in the order in which it does."""

    SSH_KEY = "ssh_key"
    HOST_KEYS = "host_keys"
    ENCRYPTION_KEY = "encryption_key"
    TOKENS = "tokens"
    AUTHORITIES = "authorities"
    CERTIFICATES = "certificates"


@dataclass(frozen=True)
class Document:
    """One layer of user-data, Ignition or patches."""

    source: str  # The variable, and the file if there is one: for error messages.
    text: str = field(repr=False)  # Data is serialised, so that every layer is text.
    folders: tuple[Path, ...] = ()  # Where the files that it names are looked up, in order.


@dataclass(frozen=True)
class ImageSpec:
    """Exactly one of `name` (in the catalogue), `url`, `iso`, `template` and `volume` is set."""

    name: str | None = None
    url: str | None = None  # Or an absolute path on the controller, as `iso` may be.
    iso: str | None = None
    template: str | None = None
    volume: str | None = None
    checksum: str | None = None
    full_clone: bool | None = None
    written: str = ""  # The source as the inventory has it: a relative path is the same image in every checkout.


@dataclass(frozen=True)
class DiskSpec:
    name: str  # `root`, or the key in vm_extra_disks.
    size: int
    storage: str | None = None
    format: str | None = None
    bus: str | None = None
    cache: str | None = None
    discard: bool = True
    ssd: bool = False
    backup: bool = True
    iothread: bool | None = None
    wwn: str | None = None  # `0x` and 16 digits.
    filesystem: str | None = None  # None with a mount point: ext4 on a blank disk, else the one that it has.
    mount: str | None = None


def family_of(address: str) -> int:
    return 6 if ":" in address else 4


@cache
def _network_of(address: str) -> IPv4Network | IPv6Network:
    """Parsing is slow, and each address is asked for many times."""
    return ip_interface(address).network


@dataclass(frozen=True)
class Route:
    to: str  # A network with its prefix.
    via: str
    metric: int | None = None  # None for its NIC's.

    @property
    def is_default(self) -> bool:
        return self.to in EVERYWHERE.values()

    def __str__(self) -> str:
        return f"{self.to} via {self.via}" + (f" metric {self.metric}" if self.metric else "")


@dataclass(frozen=True)
class NicSpec:
    name: str
    network: str | None = None
    bridge: str | None = None
    mac: str | None = None  # The plan fills it in where the inventory does not.
    vlan: int | None = None
    guest_vlan: int | None = None  # In place of `vlan`, where the guest must tag for itself.
    model: str = "virtio"
    mtu: int | None = None
    firewall: bool = False
    queues: int | None = None
    ip: str = "dhcp"  # `dhcp`, `none`, or an address; with its prefix once the node is placed.
    gateway: str | None = None
    ip6: str = "none"  # `none`, `auto`, `dhcp`, or an address.
    gateway6: str | None = None
    dns: tuple[str, ...] = ()
    dns_search: tuple[str, ...] = ()
    extra_ips: tuple[str, ...] = ()  # Of either version. None of them is in `addresses`.
    routes: tuple[Route, ...] = ()

    @property
    def static(self) -> tuple[str, ...]:
        """The static addresses with their prefixes, IPv4 first."""
        return tuple(ip for ip in (self.ip, self.ip6) if ip not in ("dhcp", "auto", "none"))

    @property
    def all_static(self) -> tuple[str, ...]:
        return (*self.static, *self.extra_ips)

    def show(self, option: str) -> str:
        value = getattr(self, option)
        return (", ".join(map(str, value)) if isinstance(value, tuple) else str(value or "")) or "none"

    def is_dynamic(self, family: int) -> bool:
        """Whether DHCP or a router gives the address of this IP version, and with it the routes."""
        return (self.ip if family == 4 else self.ip6) in ("dhcp", "auto")

    def networks(self, family: int) -> list[IPv4Network | IPv6Network]:
        return [_network_of(address) for address in self.all_static if family_of(address) == family]

    def with_prefixes(self, *known: str) -> NicSpec:
        """Give each bare extra address the prefix of the NIC's network, or of the `known` one, that holds it."""
        networks = [_network_of(address) for address in (*self.all_static, *known) if "/" in address]

        def complete(address: str) -> str:
            holders = (network for network in networks if "/" not in address and ip_address(address) in network)
            return next((f"{address}/{network.prefixlen}" for network in holders), address)

        extras = dict.fromkeys(map(complete, self.extra_ips))
        return replace(self, extra_ips=tuple(address for address in extras if address not in self.static))

    @property
    def gateways(self) -> list[str]:
        """The gateways that are in use."""
        given = ((4, self.gateway), (6, self.gateway6))
        return [
            gateway for family, gateway in given if gateway and self.networks(family) and not self.is_dynamic(family)
        ]

    @property
    def all_routes(self) -> list[Route]:
        routes = (*(Route(EVERYWHERE[family_of(gateway)], gateway) for gateway in self.gateways), *self.routes)
        # A zone, as in fe80::1%eth0, names the NIC, which is known anyway.
        return [replace(route, via=route.via.partition("%")[0]) for route in routes]

    @property
    def off_link(self) -> dict[str, str]:
        """The routers that none of the NIC's networks holds, each with the network of that one address."""
        return {
            str(router): str(ip_network(router))
            for router in (ip_address(route.via) for route in self.all_routes)
            if not self.is_dynamic(router.version)
            and not (router.version == 6 and router.is_link_local)
            and not any(router in network for network in self.networks(router.version))
        }

    @property
    def vlan_interface(self) -> str:
        """The name of the guest's interface for `guest_vlan`."""
        return f"vlan{self.guest_vlan}-{(self.mac or '').replace(':', '')[-4:]}"

    @property
    def guest_mtu(self) -> int | None:
        """The MTU to configure in the guest. A virtio NIC learns it from the hypervisor, so a restart can change it."""
        return None if self.model == "virtio" else self.mtu

    @property
    def addresses(self) -> tuple[str, ...]:
        """The static addresses without their prefixes."""
        return tuple(ip.partition("/")[0] for ip in self.static)

    @property
    def extra_addresses(self) -> tuple[str, ...]:
        return tuple(ip.partition("/")[0] for ip in self.extra_ips)


@dataclass(frozen=True)
class DeviceSpec:
    """A host device: `pci` or `usb` is an address on libvirt, and a resource mapping's name on Proxmox."""

    name: str
    pci: str | None = None
    usb: str | None = None
    pcie: bool | None = None
    rombar: bool | None = None


@dataclass(frozen=True)
class UserLogin:
    """How Ansible itself would log in: to a machine that is no VM, or to a guest that has no key of Kiln's yet."""

    host: str | None = None
    user: str | None = None
    arguments: tuple[str, ...] = ()  # For `ssh`, without the user, the port and the destination.
    sudo_password: str = field(default="", repr=False)


@dataclass(frozen=True)
class Connection:
    """What Ansible's SSH settings say of the way to a node."""

    arguments: str = ""  # ansible_ssh_common_args and ansible_ssh_extra_args, as written.
    port: int | None = None
    user: str | None = None  # For the user's own plays. Kiln logs in as the node's `user`.
    jump: tuple[str, ...] = ()  # The arguments with which `ssh` logs in to its bastion.
    proxy_command: str = ""  # One that is no plain `ssh -W`.
    options: tuple[str, ...] = ()  # The rest, as lines of an ssh_config.
    own: UserLogin = UserLogin()


@dataclass(frozen=True)
class NodeSpec:
    name: str  # In the inventory.
    role: Role
    hypervisors: tuple[str, ...]  # Where it may be created.
    state: str
    vm_name: str
    hostname: str  # Also its name in Kubernetes.
    vm_id: int | None
    description: str
    tags: tuple[str, ...]
    image: ImageSpec
    first_boot: str
    cpus: int  # In all, over `cpu_sockets`.
    cpu_sockets: int
    cpu_type: str
    memory: int
    root_disk: DiskSpec
    extra_disks: tuple[DiskSpec, ...]
    firmware: str
    secure_boot: bool
    tpm: bool
    display: str
    autostart: bool
    guest_agent: bool
    devices: tuple[DeviceSpec, ...]
    nics: tuple[NicSpec, ...]
    user: str
    ssh_keys: tuple[str, ...]
    password_hash: str | None = field(repr=False)
    user_data: tuple[Document, ...]
    ignition: tuple[Document, ...]
    labels: Mapping[str, str]
    taints: tuple[str, ...]  # As `key=value:Effect` or `key:Effect`.
    boot_timeout: int
    settings: Mapping[str, Any] = field(repr=False)  # Every node variable by name, a subject's own included.
    arch: str | None = None  # None for the hypervisor's own.
    connection: Connection = Connection()
    bare: bool = False  # It exists, and is no VM of Kiln's. Of its hardware and first boot, the spec says nothing.
    epoch: str = ""  # The cluster's, once it has abandoned a hypervisor. A guest of a later one has other credentials.
    vendor_keys: bool = True  # False leaves Secure Boot in setup mode, for a guest that enrols its own keys.
    # In `Inventory.nodes` a spec is fitted to its first hypervisor. Placement starts again from this one.
    unfitted: NodeSpec | None = field(default=None, repr=False, compare=False)

    @property
    def address(self) -> str | None:
        """Where the node is reached: its first static address, if it has one."""
        return next((address for nic in self.nics for address in nic.addresses), None)


@dataclass(frozen=True)
class HypervisorSpec:
    name: str
    kind: str  # The back end's name.
    settings: Mapping[str, Any] = field(repr=False)  # Every hypervisor variable by name.
    local: bool = False  # Ansible's connection to it ends on the controller.
    python: str | None = None  # The inventory's ansible_python_interpreter.
    ssh: tuple[str, ...] = ()  # The arguments with which `ssh` logs in to it, the destination last.
    connection: Connection = Connection()


@dataclass(frozen=True)
class ClusterSpec:
    name: str
    distribution: str
    state_dir: Path
    vip: str | None
    endpoint: str | None  # As written: a host, with or without scheme and port.
    api_names: tuple[str, ...]
    schedule_on_control_plane: bool
    allow_restart: bool
    prune: tuple[str, ...]
    settings: Mapping[str, Any] = field(repr=False)  # Every cluster-wide variable by name.


@dataclass(frozen=True)
class Inventory:
    cluster: ClusterSpec
    hypervisors: Mapping[str, HypervisorSpec]
    nodes: Mapping[str, NodeSpec]  # In inventory order, the control plane first.

    @property
    def members(self) -> list[NodeSpec]:
        """The nodes that are meant to be in the Kubernetes cluster."""
        return [node for node in self.nodes.values() if node.role is not Role.VM and node.state != "absent"]


def nic_variable(node: NodeSpec, nic: NicSpec, option: str) -> str:
    """The variable in which the user wrote, or would write, this option of the NIC."""
    written = node.settings["vm_nics"].get(nic.name)
    in_short_form = written is None or (option not in written and nic.name == node.nics[0].name)
    return f"vm_{option}" if in_short_form and f"vm_{option}" in node.settings else f"vm_nics.{nic.name}.{option}"

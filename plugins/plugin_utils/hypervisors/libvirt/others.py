"""A VM that is not the cluster's, in the inventory's words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import ip_address, ip_network
from typing import Any

from ....module_utils.libvirt.adopted import BUSES, NIC_MODELS, stated_disk, stated_nic, stated_settings, stated_size
from ....module_utils.libvirt.domain_devices import read_host_device
from ....module_utils.libvirt.domain_plan import TRANSIENT, Domain
from ....module_utils.libvirt.domain_tuning import SCSI_CONTROLLER
from ....module_utils.libvirt.domain_xml import describe
from ....module_utils.libvirt.network_xml import Network, subnets
from ....module_utils.libvirt.storage import Volume
from ....module_utils.libvirt.xml import Element, attribute, is_marked, parse, read_mark
from ....module_utils.serialise import without_none
from ....module_utils.sizes import format_size
from ...inventory.problems import name_some
from ...model.survey import OtherVm, Survey
from .foreign import Foreign, path_of
from .observed import Observed

_DEFAULTS = {"description": "", "cpu_sockets": 1, "secure_boot": False, "tpm": False}
_KEPT_DEVICES = ("filesystem", "redirdev", "sound", "shmem", "vsock", "memory", "smartcard")
_KEPT_SETTINGS = ("cputune", "numatune", "memoryBacking", "memtune", "blkiotune", "launchSecurity", "maxMemory")


def with_others(survey: Survey, result: Mapping[str, Any], owner: str | None, hypervisor: str) -> Survey:
    ours = {vm.name for vm in survey.vms if vm.owner == owner}
    domains = {domain["name"]: domain["definition"] for domain in result["domains"]}
    others = (
        _Reading(Foreign(Domain(**domains[name]), inspection, survey.detail), survey.detail).as_other(hypervisor)
        for name, inspection in sorted(result["others"].items())
        if name not in ours
    )
    return replace(survey, others=tuple(others))


class _Reading:
    def __init__(self, vm: Foreign, observed: Observed) -> None:
        self._vm = vm
        self._config = vm.config
        self._observed = observed

    def as_other(self, hypervisor: str) -> OtherVm:
        vm = self._vm
        return OtherVm(
            name=vm.domain.name,
            id=self._config.findtext("uuid", ""),
            running=bool(vm.domain.live),
            hypervisor=hypervisor,
            variables=without_none({**self._settings(), **self._storage()}),
            nics=[self._nic(element, first=element is vm.nics[0]) for element in vm.nics],
            addresses=vm.inspection["addresses"],
            unexpressed=[*self._odd_storage(), *self._odd_nics(), *self._odd_hardware()],
            refusal=self._refusal(),
            detail=vm,
        )

    def _refusal(self) -> str:
        vm = self._vm
        if is_marked(self._config):
            mark = read_mark(self._config)
            whose = f" ({mark.details.get('cluster', 'owner')} {mark.owner})" if mark else ""
            return f"it belongs to another cluster{whose}; run release with that cluster's inventory first"
        if not vm.domain.persistent:
            return TRANSIENT.format(name=vm.domain.name)
        if vm.root is None:
            return "it has no disk to boot from; leave it out"
        for disk in (vm.root, *vm.extras.values()):
            if overlays := self._observed.overlays.get(path_of(disk)):
                return f"it is a template: its disk backs {name_some(overlays)}; leave it out, or name it in vm_image"
        return ""

    def _settings(self) -> dict[str, Any]:
        vm, stated = self._vm, stated_settings(self._config)
        stated["memory"] = format_size(stated["memory"])
        arch = attribute(self._config, "os/type", "arch")
        devices = {name: {**vars(device), "name": None} for name, device in vm.host_devices.items()}
        return {
            **{f"vm_{key}": value for key, value in stated.items() if value != _DEFAULTS.get(key)},
            "vm_arch": None if arch == self._observed.host.arch else arch,
            "vm_autostart": vm.domain.autostart,
            "vm_first_boot": "ignition" if vm.ignition else None,
            "vm_devices": devices or None,
        }

    def _storage(self) -> dict[str, Any]:
        if (root := self._vm.root) is None:
            return {}
        volumes, base = self._observed.volumes, self._base()
        volume = volumes.get(path_of(root))
        pool = volume.pool if volume else None
        extras = {}
        for name, element in self._vm.extras.items():
            own = volumes[path_of(element)]
            extras[name] = {
                "size": format_size(stated_size(own.capacity)),
                "storage": None if own.pool == pool else own.pool,
                "format": "raw" if stated_disk(name, element).format == "raw" else None,
                **self._disk_options(element),
            }
        capacity = volume.capacity if volume else self._vm.inspection["sizes"].get(path_of(root))
        return {
            "vm_image": {"volume": f"{base.pool}/{base.name}"} if base else None,
            "vm_disk": format_size(stated_size(capacity)) if capacity else None,
            "vm_storage": pool,
            "vm_disk_options": self._disk_options(root) or None,
            "vm_extra_disks": extras or None,
        }

    def _base(self) -> Volume | None:
        """The last of the chain: those above it are what external snapshots left of the VM's own disk."""
        volumes = self._observed.volumes
        chain = [path_of(self._vm.root)] if self._vm.root is not None else [""]
        while chain[-1] in volumes and (below := volumes[chain[-1]].backing) and below not in chain:
            chain.append(below)
        return volumes.get(chain[-1]) if len(chain) > 1 else None

    def _disk_options(self, element: Element) -> dict[str, Any]:
        disk = stated_disk("", element)
        shared_thread = self._config.find(f"devices/{SCSI_CONTROLLER}/driver[@iothread]") is not None
        options = {
            "bus": None if disk.bus == "virtio" else disk.bus,
            "cache": disk.cache,
            "discard": None if disk.discard else False,
            "ssd": disk.ssd or None,
            "iothread": disk.iothread or (disk.bus == "scsi" and shared_thread) or None,
            "wwn": disk.wwn,
        }
        return {key: value for key, value in options.items() if value is not None}

    def _nic(self, element: Element, *, first: bool) -> dict[str, Any]:
        nic = stated_nic("", element)
        network = self._observed.networks.get(nic.network or "")
        entry = {
            "network": nic.network,
            "bridge": nic.bridge,
            "mac": nic.mac,
            "model": None if nic.model == "virtio" else nic.model,
            "mtu": nic.mtu,
            "queues": nic.queues,
            **(_reserved(network, nic.mac or "", routed=first) if network else {}),
        }
        return {key: value for key, value in entry.items() if value is not None}

    def _odd_storage(self) -> Iterator[str]:
        vm = self._vm
        if vm.root is not None:
            if self._base() is None:
                yield "its root disk is on no base volume; set vm_image, or new and replaced nodes get the default"
            if path_of(vm.root) not in self._observed.volumes:
                yield f"its root disk {path_of(vm.root)} is in no pool of files; Kiln never grows or deletes it"
            if (bus := attribute(vm.root, "target", "bus")) not in BUSES:
                yield f"its root disk is on {bus}, and stays there until replace or a change of vm_disk_options"
        if first_boot := vm.ignition or (path_of(vm.seed) if vm.seed is not None else ""):
            variable = "vm_ignition" if vm.ignition else "vm_user_data"
            yield f"its first-boot data is kept until replace; put what new nodes need of {first_boot} in {variable}"
        for disk in vm.disks:
            if disk not in (vm.root, vm.seed, *vm.extras.values()):
                yield f"the {disk.get('device')} {path_of(disk)} stays attached; Kiln never changes or deletes it"

    def _odd_nics(self) -> Iterator[str]:
        for element in self._config.iterfind("devices/interface"):
            nic, kind = stated_nic("", element), element.get("type")
            if element not in self._vm.nics:
                yield f"the NIC {nic.mac} is of the type {kind}; it is kept, and new nodes do not get one"
            elif kind == "direct":
                yield f"the NIC {nic.mac} is a macvtap on {nic.bridge}; it is kept, but new nodes need a real bridge"
            if nic.vlan:
                yield f"the host tags the NIC {nic.mac} with VLAN {nic.vlan}; that is kept. Set vm_vlan on new nodes"
            if (model := attribute(element, "model", "type")) not in NIC_MODELS:
                yield f"the NIC {nic.mac} has the model {model}; that is kept, and new nodes get virtio"

    def _odd_hardware(self) -> Iterator[str]:
        config = self._config
        machine, display = attribute(config, "os/type", "machine"), describe(config)["display"]
        consoles = (graphics.get("type") for graphics in config.iterfind("devices/graphics"))
        passed = (read_host_device("", element) for element in config.iterfind("devices/hostdev"))
        kept = [
            *([] if "q35" in machine or machine.startswith("virt") else [f"the machine type {machine}"]),
            *(f"a {console} console" for console in consoles if console != "vnc"),
            *([] if display in ("none", "vnc on 127.0.0.1") else [display]),
            *("a host device without a PCI or USB id" for device in passed if not device.pci and not device.usb),
            *(f"<{name}>" for name in _KEPT_DEVICES if config.find(f"devices/{name}") is not None),
            *(f"<{name}>" for name in (*_KEPT_SETTINGS, "cpu/feature", "cpu/numa") if config.find(name) is not None),
        ]
        if len(config.findall("{*}commandline/{*}arg")) > (2 if self._vm.ignition else 0):
            kept.append("arguments for QEMU")
        if kept:
            yield f"it keeps what new nodes do not get: {', '.join(kept)}"
        if kernel := config.findtext("os/kernel"):
            yield f"it boots the host's {kernel} until replace"


def _reserved(network: Network, mac: str, *, routed: bool) -> dict[str, Any]:
    """What DHCP tells the NIC, if it has a reservation. A replaced guest is then given the same."""
    root = parse(network.live or network.config)
    for ip, subnet in zip(root.iterfind("ip[@address]"), map(ip_network, subnets(root)), strict=True):
        for host in ip.iterfind("dhcp/host[@ip]"):
            if host.get("mac", "").lower() == mac and ip_address(host.get("ip", "")) in subnet:
                router, domain = ip.get("address"), attribute(root, "domain", "name")
                resolves = routed and attribute(root, "dns", "enable") != "no"
                return {
                    "ip": f"{host.get('ip')}/{subnet.prefixlen}",
                    "gateway": router if routed and root.find("forward") is not None else None,
                    "dns": [router] if resolves else None,
                    "dns_search": [domain] if resolves and domain else None,
                }
    return {}

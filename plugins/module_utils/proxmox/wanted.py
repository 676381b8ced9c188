"""A VM as it is asked for: the arguments of `proxmox_snippet_vm`, checked and typed."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import KilnError
from ..serialise import without_none
from ..sizes import GIB, MIB, parse_size, round_up
from . import names, properties
from .api import NODE_OPTIONS
from .passthrough import check_options

ROOT = "root"
SEED_PARTS = {"user": "user_data", "meta": "meta_data", "network": "network_config", "vendor": "vendor_data"}

_DISK: dict[str, dict[str, Any]] = {
    "storage": {"type": "str"},
    "size": {"type": "str"},
    "format": {"type": "str", "choices": ["raw", "qcow2", "vmdk"]},
    "bus": {"type": "str", "choices": ["scsi", "virtio", "sata"]},
    "cache": {
        "type": "str",
        "default": "none",
        "choices": ["none", "writethrough", "writeback", "unsafe", "directsync"],
    },
    "discard": {"type": "bool", "default": True},
    "ssd": {"type": "bool", "default": False},
    "backup": {"type": "bool", "default": True},
    "iothread": {"type": "bool"},
    "wwn": {"type": "str"},
}
_NAME = {"name": {"type": "str", "required": True}}
_NIC: dict[str, dict[str, Any]] = {
    "name": {"type": "str"},
    "bridge": {"type": "str", "required": True},
    "model": {"type": "str", "default": "virtio", "choices": list(properties.NIC_MODELS)},
    "firewall": {"type": "bool", "default": False},
    **{name: {"type": "int"} for name in ("vlan", "mtu", "queues")},
    **{name: {"type": "str"} for name in ("mac", "ip", "gateway", "ip6", "gateway6")},
}
_SEED: dict[str, dict[str, Any]] = {
    "delivery": {"type": "str", "default": "iso", "choices": ["iso", "snippets"]},
    "region": {"type": "str", "default": "proxmox"},
    "user_data": {"type": "str", "required": True, "no_log": True},
    "vendor_data": {"type": "str", "no_log": True},
    "meta_data": {"type": "str"},
    "network_config": {"type": "str"},
}
VM_OPTIONS: dict[str, dict[str, Any]] = {
    **{name: {"type": "str"} for name in ("name", "description", "pool", "image", "template", "iso", "memory")},
    **{name: {"type": "str"} for name in ("machine", "cpu_type", "scsi_controller", "display")},
    **{name: {"type": "int"} for name in ("vmid", "sockets", "cores", "generation")},
    **{
        name: {"type": "bool"}
        for name in ("onboot", "agent", "serial_console", "full_clone", "secure_boot", "tpm", "ha")
    },
    **{name: {"type": "list", "elements": "str"} for name in ("tags", "cpu_flags")},
    "state": {
        "type": "str",
        "choices": ["running", "stopped", "restarted", "present", "staged", "absent", "adopted", "released"],
    },
    "move": {"type": "str", "choices": ["online", "offline"]},
    "bios": {"type": "str", "choices": ["seabios", "ovmf"]},
    "root_disk": {"type": "dict", "options": _DISK},
    "disks": {
        "type": "list",
        "elements": "dict",
        "options": {**_NAME, **_DISK, "state": {"type": "str", "default": "present", "choices": ["present", "absent"]}},
    },
    "nics": {"type": "list", "elements": "dict", "options": _NIC},
    "devices": {
        "type": "list",
        "elements": "dict",
        "options": {
            **_NAME,
            **{name: {"type": "str"} for name in ("pci", "usb")},
            **{name: {"type": "bool"} for name in ("pcie", "rombar")},
        },
        "required_one_of": [("pci", "usb")],
        "mutually_exclusive": [("pci", "usb")],
    },
    "seed": {"type": "dict", "options": _SEED},
    "options": {"type": "dict"},
    "mark": {"type": "dict"},
}

ARGUMENT_SPEC: dict[str, dict[str, Any]] = {
    **NODE_OPTIONS,
    **VM_OPTIONS,
    "vms": {"type": "list", "elements": "dict", "options": {**VM_OPTIONS, **_NAME}},
    "owner_tag": {"type": "str", "default": "kiln"},
    "file_storage": {"type": "str", "default": "local"},
    "storage_concurrency": {"type": "int", "default": 4},
    "reserved_vmids": {"type": "list", "elements": "int", "default": []},
    "unrelated_vmids": {"type": "list", "elements": "int", "default": []},
}

_AS_GIVEN = (
    *("name", "vmid", "description", "pool", "generation", "mark"),
    *("image", "template", "iso", "full_clone", "secure_boot", "tpm", "ha", "move"),
)


@dataclass(frozen=True)
class Disk:
    name: str
    storage: str | None = None
    size: int | None = None
    format: str | None = None
    bus: str | None = None
    cache: str = "none"
    discard: bool = True
    ssd: bool = False
    backup: bool = True
    iothread: bool | None = None
    wwn: str | None = None
    state: str = "present"


@dataclass(frozen=True)
class Nic:
    name: str
    bridge: str
    model: str = "virtio"
    mac: str | None = None
    vlan: int | None = None
    mtu: int | None = None
    firewall: bool = False
    queues: int | None = None
    ip: str | None = None
    gateway: str | None = None
    ip6: str | None = None
    gateway6: str | None = None


@dataclass(frozen=True)
class Device:
    name: str
    family: str  # Of its option.
    mapping: str
    pcie: bool | None = None
    rombar: bool | None = None


@dataclass(frozen=True)
class Seed:
    delivery: str
    region: str
    parts: Mapping[str, str] = field(repr=False)  # By their names in `cicustom`.


@dataclass(frozen=True)
class Wanted:
    """Whatever is None is left as it is."""

    name: str
    node: str
    owner: str
    owner_tag: str
    file_storage: str
    state: str
    vmid: int | None
    description: str | None
    tags: list[str] | None
    pool: str | None
    image: str | None
    template: str | None
    iso: str | None
    full_clone: bool | None
    secure_boot: bool | None
    tpm: bool | None
    ha: bool | None
    move: str | None
    unrelated: frozenset[int]  # VMs on offline nodes that are known not to be this one.
    generation: int | None
    root: Disk | None
    disks: list[Disk]
    nics: list[Nic] | None
    devices: list[Device] | None
    seed: Seed | None
    settings: dict[str, str]  # The plain options that have an argument, as Proxmox spells them.
    options: dict[str, str] | None  # Those that pass through.
    mark: dict[str, Any] | None

    @classmethod
    def parse_all(cls, arguments: Mapping[str, Any]) -> list[Wanted]:
        parsed: dict[str, Wanted] = {}
        for item in [arguments] if arguments["vms"] is None else arguments["vms"]:
            try:
                if item["name"].lower() in parsed:
                    raise KilnError("it is listed twice")
                parsed[item["name"].lower()] = cls.parse(item, arguments)
            except KilnError as error:
                raise KilnError(f"{item['name']}: {error}") from None
        return list(parsed.values())

    @classmethod
    def parse(cls, item: Mapping[str, Any], shared: Mapping[str, Any]) -> Wanted:
        given: dict[str, Any] = {name: item.get(name) for name in VM_OPTIONS}
        as_given = {name: value for name, value in given.items() if name in _AS_GIVEN}
        if sum(given[source] is not None for source in ("image", "template", "iso")) > 1:
            raise KilnError("image, template and iso exclude each other; give one")
        if given["state"] == "adopted" and given["vmid"] is None:
            raise KilnError("the state adopted needs the vmid, since Proxmox lets VMs share a name")
        nics, devices = given["nics"], given["devices"]
        wanted = cls(
            **as_given,
            node=shared["node"],
            owner=shared["owner"],
            owner_tag=check_tag(shared["owner_tag"]),
            file_storage=shared["file_storage"],
            unrelated=frozenset(shared.get("unrelated_vmids") or ()),
            state=given["state"] or "running",
            tags=None if given["tags"] is None else [check_tag(tag) for tag in given["tags"]],
            root=_disk({**given["root_disk"], "name": ROOT}) if given["root_disk"] else None,
            disks=[_disk(disk) for disk in given["disks"] or ()],
            nics=None if nics is None else [_nic(index, nic) for index, nic in enumerate(nics)],
            devices=None if devices is None else [_device(device) for device in devices],
            seed=_seed(given["seed"]) if given["seed"] else None,
            settings=_settings(given),
            options=None if given["options"] is None else check_options(given["options"]),
        )
        for kind, used in (
            ("disk", [ROOT, *(d.name for d in wanted.disks)]),
            ("NIC", [n.name for n in wanted.nics or ()]),
            ("device", [d.name for d in wanted.devices or ()]),
        ):
            if len(set(used)) < len(used):
                raise KilnError(f"each {kind} needs a name of its own, but they are {', '.join(used)}")
        return wanted


def serial(disk_name: str) -> str:
    """An extra disk is known by its serial, of which guests see 20 characters."""
    if re.fullmatch(r"[\w.-]{1,20}", disk_name, re.ASCII):
        return disk_name
    return f"{names.slug(disk_name)[:13]}-{names.digest(disk_name, 6)}"


def check_tag(tag: str) -> str:
    if not re.fullmatch(r"\w[\w+.-]*", tag, re.ASCII):
        raise KilnError(f"Proxmox does not take the tag {tag!r}; use letters, digits, '_', '+', '.' and '-'")
    return tag.lower()


def _disk(values: Mapping[str, Any]) -> Disk:
    size = round_up(parse_size(values["size"], GIB), MIB) if values.get("size") else None
    return Disk(**{**without_none(values), "size": size})


def _nic(index: int, values: Mapping[str, Any]) -> Nic:
    return Nic(**{"name": f"net{index}", **without_none(values)})


def _device(values: Mapping[str, Any]) -> Device:
    family, mapping = ("hostpci", values["pci"]) if values.get("pci") else ("usb", values["usb"])
    return Device(values["name"], family, mapping, values.get("pcie"), values.get("rombar"))


def _seed(values: Mapping[str, Any]) -> Seed:
    parts = without_none({part: values.get(argument) for part, argument in SEED_PARTS.items()})
    sizes = [len(text.encode()) for text in parts.values()]
    if values["delivery"] == "snippets" and (max(sizes) > MIB or sum(sizes) > 3 * MIB):
        raise KilnError("Proxmox takes snippets of 1 MiB each and 3 MiB in all; shorten them, or deliver an ISO")
    return Seed(values["delivery"], values["region"], parts)


def _settings(given: Mapping[str, Any]) -> dict[str, str]:
    flags = ";".join(given["cpu_flags"] or ()) or None
    settings = {
        **{key: given[key] for key in ("onboot", "agent", "bios", "machine", "sockets", "cores")},
        "cpu": properties.join(given["cpu_type"] or "host", {"flags": flags}) if given["cpu_type"] or flags else None,
        "memory": given["memory"] and round_up(parse_size(given["memory"], MIB), MIB) // MIB,
        "scsihw": given["scsi_controller"],
        "vga": given["display"],
        "serial0": {True: "socket", False: "", None: None}[given["serial_console"]],
    }
    return {key: properties.as_text(value) for key, value in without_none(settings).items()}

"""Builds a node's spec from its settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from ...module_utils.errors import KilnError
from ...module_utils.images.catalogue import CATALOGUE
from ..inventory import values
from ..inventory.problems import suggest
from ..inventory.specs import FIRST_NIC, DeviceSpec, DiskSpec, ImageSpec, NicSpec, NodeSpec, Role
from ..inventory.variables import NIC_OPTIONS
from ..providers.distribution import Distribution

DEFAULT_IMAGE = "debian-13"

Reject = Callable[[str, str], None]


def build_node(
    name: str,
    role: Role,
    hypervisors: tuple[str, ...],
    settings: Mapping[str, Any],
    distribution: Distribution,
    reject: Reject,
) -> NodeSpec:
    image = _image(settings["vm_image"], distribution, reject)
    first_boot = _first_boot(settings["vm_first_boot"], image, distribution, reject)
    if settings["vm_cpus"] % settings["vm_cpu_sockets"]:
        reject("vm_cpu_sockets", f"{settings['vm_cpus']} CPUs do not divide evenly over the sockets; change either")
    if settings["vm_secure_boot"] and settings["vm_firmware"] == "bios":
        reject("vm_secure_boot", "needs UEFI; set vm_firmware: uefi")
    derived: dict[str, Any] = {
        "name": name,
        "role": role,
        "hypervisors": hypervisors,
        "settings": settings,
        "vm_name": settings["vm_name"] or _from_inventory_name(name, "vm_name", values.identifier, reject),
        "hostname": settings["vm_hostname"] or _from_inventory_name(name, "vm_hostname", values.hostname, reject),
        "vm_id": settings["vm_id"],
        "tags": tuple(dict.fromkeys(settings["vm_tags"])),
        "image": image,
        "first_boot": first_boot,
        "boot_timeout": 0 if first_boot == "none" else settings["vm_boot_timeout"],
        "root_disk": DiskSpec("root", settings["vm_disk"], settings["vm_storage"], **settings["vm_disk_options"]),
        "extra_disks": _extra_disks(settings, first_boot, reject),
        "firmware": settings["vm_firmware"] or ("uefi" if settings["vm_secure_boot"] else "bios"),
        "devices": _devices(settings["vm_devices"], reject),
        "nics": _nics(settings, reject),
        "user": settings["vm_user"] or ("core" if first_boot == "ignition" else "kiln"),
        "ssh_keys": tuple(dict.fromkeys(settings["vm_ssh_keys"])),
        "labels": settings["node_labels"],
        "taints": tuple(dict.fromkeys(settings["node_taints"])),
    }
    # Any other field NAME is the variable vm_NAME, as it was parsed.
    direct = {field.name: settings[f"vm_{field.name}"] for field in fields(NodeSpec) if f"vm_{field.name}" in settings}
    return NodeSpec(**direct | derived)


def _from_inventory_name(name: str, variable: str, parse: values.Parser[str], reject: Reject) -> str:
    try:
        return parse(name, values.Origin(variable))
    except KilnError as error:
        reject(variable, f"the inventory name {error}. Rename the host, or set {variable}")
        return name


def _image(image: ImageSpec | None, distribution: Distribution, reject: Reject) -> ImageSpec:
    if image is None:
        name = distribution.image or DEFAULT_IMAGE
        return ImageSpec(name=name, written=name)
    if image.name and image.name not in CATALOGUE and image.name.partition("-")[0] != distribution.image:
        reject("vm_image", f"{image.name!r} is not in the catalogue for this node; {suggest(image.name, CATALOGUE)}")
    return image


def _first_boot(given: str | None, image: ImageSpec, distribution: Distribution, reject: Reject) -> str:
    if distribution.first_boot:
        if given not in (None, distribution.first_boot):
            reject("vm_first_boot", f"this cluster's nodes boot with {distribution.first_boot}; remove the variable")
        return distribution.first_boot
    if given not in (None, "cloud-init", "ignition", "none"):
        reject("vm_first_boot", f"only the nodes of a {given} cluster boot that way; set cluster_distribution: {given}")
    return given or (CATALOGUE[image.name].first_boot if image.name and image.name in CATALOGUE else "cloud-init")


def _extra_disks(settings: Mapping[str, Any], first_boot: str, reject: Reject) -> tuple[DiskSpec, ...]:
    disks: list[DiskSpec] = []
    for name, given in settings["vm_extra_disks"].items():
        if name in ("root", "seed", "installer"):
            reject("vm_extra_disks", f"the name {name} is taken by one of the VM's own disks; choose another")
        elif "size" not in given:
            reject("vm_extra_disks", f"{name} has no size; add one, such as size: 50G")
        elif first_boot == "none" and given.keys() & {"filesystem", "mount"}:
            reject("vm_extra_disks", f"with vm_first_boot: none Kiln has no login to mount {name}; give only its size")
        else:
            mount = given.get("mount") or (f"/var/mnt/{name}" if "filesystem" in given else None)
            if mount and any(disk.mount == mount for disk in disks):
                reject("vm_extra_disks", f"{name} has another disk's mount point, {mount}; give each its own")
            disks.append(DiskSpec(name, **{"storage": settings["vm_storage"], **given, "mount": mount}))
    return tuple(disks)


def _devices(devices: Mapping[str, Mapping[str, Any]], reject: Reject) -> tuple[DeviceSpec, ...]:
    for name, given in devices.items():
        if ("pci" in given) == ("usb" in given):
            reject("vm_devices", f"{name} needs exactly one of pci and usb")
        elif "usb" in given and len(given) > 1:
            reject("vm_devices", f"{name} is a USB device; remove pcie and rombar, which are for PCI")
    return tuple(DeviceSpec(name, **given) for name, given in devices.items())


def _nics(settings: Mapping[str, Any], reject: Reject) -> tuple[NicSpec, ...]:
    short = {option: value for option in NIC_OPTIONS if (value := settings.get(f"vm_{option}"))}
    nics = dict(settings["vm_nics"])
    first = FIRST_NIC if not nics or "network" in short or "bridge" in short else next(iter(nics))
    if "bridge" in short:
        short.pop("network", None)
    if {"network", "bridge"} & set(nics.get(first, ())):
        short = {option: value for option, value in short.items() if option not in ("network", "bridge")}
    nics = {first: {**short, **nics.pop(first, {})}, **nics}
    for name, given in nics.items():
        if "network" in given and "bridge" in given:
            reject("vm_nics", f"{name} has both network and bridge; keep one")
    return tuple(NicSpec(name, **given).with_prefixes() for name, given in nics.items())

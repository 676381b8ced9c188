"""An order, as the arguments of `proxmox_snippet_vm` and the image that they need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ....module_utils.images.catalogue import CATALOGUE
from ....module_utils.images.source import is_volume_id
from ....module_utils.proxmox import names
from ....module_utils.proxmox.images import Image
from ....module_utils.sizes import format_size
from ...inventory.specs import DiskSpec, HypervisorSpec, NicSpec, NodeSpec
from ...providers.backend import Arguments, Intent, Order
from .variables import either

_STATES = {
    Intent.DELETE: "absent",
    Intent.RECORD: "present",
    Intent.RELEASE: "released",
    Intent.STAGE: "staged",
    Intent.STAGE_MOVE: "staged",
    Intent.STOP: "stopped",
    Intent.START: "running",
}
_LIBVIRT_HOST_CPUS = ("host-passthrough", "host-model")


def image_to_stage(spec: NodeSpec, storage: str) -> Image | None:
    """None for a template, or for a volume that is already there."""
    image = spec.image
    if image.name:
        url, checksums = CATALOGUE[image.name].locate("x86_64")
        # Flatcar's QEMU image looks for Ignition in fw_cfg; its Proxmox image looks on the seed.
        url, checksums = (text and text.replace("_qemu_image", "_proxmoxve_image") for text in (url, checksums or ""))
        return Image(image.name, url, image.checksum or checksums or None, "import", storage)
    source = image.url or image.iso
    if source is None or is_volume_id(source):
        return None
    return Image(names.image_label(source), source, image.checksum, "iso" if image.iso else "import", storage)


def vm_arguments(order: Order, hypervisor: HypervisorSpec, staged: str | None) -> Arguments:
    """All but the seed. `staged` matches the volume of the image that Kiln stages for it."""
    spec, provenance = order.spec, order.provenance
    existing = order.found or order.other
    arguments: Arguments = {
        "name": existing.name if existing else order.vm_name,
        "vmid": int(existing.id) if existing else None,
        "state": _STATES.get(order.intent),
        "mark": provenance and provenance.to_details(),
    }
    if order.intent in (Intent.STOP, Intent.START):
        return {**arguments, "onboot": order.autostart}
    if spec is None or provenance is None:
        return arguments
    options = {**hypervisor.settings["proxmox_options"], **spec.settings["proxmox_options"]}
    hardware = _hardware(spec, inherited=spec.image.template is not None or bool(existing and provenance.adopted))
    if existing and provenance.built.adopted and (spec.display == "vnc" or "vga" in options):
        hardware["serial_console"] = None  # Someone else's guest gets a port only as its display.
    restarts = order.intent is Intent.RESTART and spec.state == "running"
    return {
        **arguments,
        **_source(spec, staged),
        **hardware,
        "name": spec.vm_name,
        "vmid": spec.vm_id or arguments["vmid"],
        "state": arguments["state"] or ("restarted" if restarts else spec.state),
        "generation": provenance.generation,
        "description": spec.description or _kept_description(order),
        "tags": list(spec.tags),
        "move": ("online" if order.live else "offline") if order.target else None,
        "ha": hypervisor.settings["proxmox_ha"] if spec.settings["proxmox_ha"] is None else spec.settings["proxmox_ha"],
        "pool": either("proxmox_pool", spec, hypervisor),
        # A clone's disk is on its template's bus, unless the inventory insists.
        "root_disk": {**_disk(spec.root_disk, hypervisor), "bus": spec.settings["vm_disk_options"].get("bus")},
        "disks": [
            *({"name": disk.name, **_disk(disk, hypervisor)} for disk in spec.extra_disks),
            *({"name": name, "state": "absent"} for name in sorted(order.prune_disks)),
        ],
        "nics": [_nic(nic) for nic in spec.nics],
        "devices": [
            {key: value for key, value in asdict(device).items() if value is not None} for device in spec.devices
        ],
        "options": options,
    }


def _kept_description(order: Order) -> str | None:
    """Notes written by hand stay while the inventory has none. The inventory's own go when it drops them."""
    return "" if order.found and order.found.detail.managed.described else None


def _source(spec: NodeSpec, staged: str | None) -> Arguments:
    image = spec.image
    if image.template:
        return {"template": image.template, "full_clone": image.full_clone}
    return {"iso": staged or image.iso} if image.iso else {"image": staged or image.volume or image.url}


def _hardware(spec: NodeSpec, *, inherited: bool) -> Arguments:
    # A clone or an adopted VM keeps its machine type, and its firmware unless the inventory says otherwise.
    keeps_firmware = inherited and spec.firmware == "bios" and not spec.settings["vm_firmware"]
    return {
        "onboot": spec.autostart,
        "agent": spec.guest_agent,
        "bios": None if keeps_firmware else {"bios": "seabios", "uefi": "ovmf"}[spec.firmware],
        # Proxmox's firmware can always do Secure Boot, and is in setup mode until it has keys.
        "secure_boot": spec.secure_boot and spec.vendor_keys,
        "tpm": spec.tpm,
        "machine": None if inherited else "q35",
        "cpu_type": "host" if spec.cpu_type in _LIBVIRT_HOST_CPUS else spec.cpu_type,
        "sockets": spec.cpu_sockets,
        "cores": spec.cpus // spec.cpu_sockets,
        "memory": format_size(spec.memory),
        "serial_console": True,
        "display": "std" if spec.display == "vnc" else "serial0",
    }


def _disk(disk: DiskSpec, hypervisor: HypervisorSpec) -> Arguments:
    return {
        "storage": disk.storage or hypervisor.settings["proxmox_storage"],
        "size": format_size(disk.size),
        "format": disk.format,
        "bus": disk.bus,
        "cache": disk.cache or "none",
        "discard": disk.discard,
        "ssd": disk.ssd,
        "backup": disk.backup,
        "iothread": disk.iothread,
        "wwn": disk.wwn,
    }


def _nic(nic: NicSpec) -> Arguments:
    """Addresses are the seed's business."""
    keys = ("name", "bridge", "model", "mac", "vlan", "mtu", "firewall", "queues")
    return {key: getattr(nic, key) for key in keys}


def seed_arguments(files: Mapping[str, str], delivery: str, region: str) -> dict[str, Any] | None:
    if "ignition" in files:
        # Ignition reads user-data. Flatcar's metadata agent expects all four of Proxmox's files.
        files = {"user-data": files["ignition"], "network-config": "version: 1\nconfig: []\n", "vendor-data": ""}
    parts = {name.replace("-", "_"): text for name, text in files.items()}
    return {"delivery": delivery, "region": region, **parts} if parts else None

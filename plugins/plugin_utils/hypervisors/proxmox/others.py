"""Someone else's VMs, in the inventory's words."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from ....module_utils.errors import KilnError
from ....module_utils.proxmox import cloudinit, handover, properties
from ....module_utils.proxmox.layout import DEFAULTS, SINGLE_CONTROLLER
from ....module_utils.proxmox.passthrough import check_options, unknown_names
from ....module_utils.proxmox.properties import Drive
from ....module_utils.proxmox.vm import Vm
from ....module_utils.sizes import MIB, format_size
from ...inventory.specs import HypervisorSpec, Inventory
from ...inventory.values import Origin, Parser
from ...inventory.variables import NIC_OPTIONS, NODE_VARIABLES
from ...model.survey import OtherVm
from .variables import owner_tag
from .view import View

_PARSERS = {variable.name: variable.parse for variable in NODE_VARIABLES}
# What variables say, and what Proxmox keeps for itself.
_SAID = re.compile(
    r"name|description|tags|onboot|bios|cores|sockets|memory|boot|bootdisk|net\d+|meta|parent|vmgenid|efidisk0|tpmstate0"
)
_DEFAULTS = {
    **DEFAULTS,
    **dict.fromkeys(("acpi", "kvm", "reboot", "tablet"), "1"),
    **dict.fromkeys(("cpulimit", "localtime", "numa", "protection"), "0"),
    "keyboard": "en-us",
    "machine": "q35",
}
_DISK_KEYS = {"size", "format", "media", "serial", "cache", "discard", "ssd", "backup", "iothread", "wwn"}
_NIC_KEYS = {"model", "macaddr", "bridge", "tag", "mtu", "firewall", "queues"}
_IDLE_KEYS = {"aio": "io_uring", "replicate": "1", "link_down": "0"}
_RESERVED_NAMES = re.compile(r"root|seed|installer|(ide|sata|scsi|virtio)\d+")


def others_in(view: View, inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec) -> tuple[OtherVm, ...]:
    # An offline node's VMs have no names, but the inventory may know them by their ids.
    pinned = {node.vm_id: node.vm_name for node in inventory.nodes.values()}
    others = []
    for entry in view.result["others"]:
        vm = view.census.vms[entry["vmid"]]
        if owner and vm.is_owned_by(owner):
            continue
        identity = (vm.name or pinned.get(vm.vmid) or f"VM {vm.vmid}", str(vm.vmid), vm.running, hypervisor.name)
        if refusal := _refusal(vm, view):
            others.append(OtherVm(*identity, refusal=refusal, detail=vm))
        else:
            reading = _Reading(vm, view, owner_tag(inventory.cluster.name))
            addresses = {mac: found for mac, found in entry["addresses"].items() if mac in vm.macs}
            others.append(OtherVm(*identity, reading.variables, reading.nics, addresses, reading.rest, detail=vm))
    return tuple(others)


def _refusal(vm: Vm, view: View) -> str:
    if vm.node not in view.online:
        return f"VM {vm.vmid} is on {vm.node}, which is offline; bring that node back"
    if refusal := handover.refusal(vm):
        return refusal
    if vm.node != view.node:
        return f"VM {vm.vmid} is on {vm.node}, which is not in the inventory; add that node to proxmox_hosts"
    return "" if "name" in vm.config else f"VM {vm.vmid} has no name; give it one with `qm set {vm.vmid} --name NAME`"


class _Reading:
    """No line of `rest` has an option's value, which may be a secret."""

    def __init__(self, vm: Vm, view: View, tag: str) -> None:
        self._vm, self._view = vm, view
        self.rest: list[str] = []
        described = {
            "vm_id": vm.vmid,
            "vm_description": vm.text or None,
            "vm_tags": [each for each in properties.split_list(vm.options.get("tags", "").lower()) if each != tag],
            **self._hardware(),
            **self._disks(),
            **self._login(),
            "vm_devices": self._devices(),
        }
        self.variables = self._usable(described, _PARSERS)
        self.nics = [nic for slot in vm.nics if (nic := self._nic(slot))]
        own = {"proxmox_pool": vm.pool, "proxmox_options": self._options()}
        self.variables |= {name: value for name, value in own.items() if value}
        if vm.pending:
            self.rest.append(f"its pending changes of {', '.join(sorted(vm.pending))} are described as if applied")

    def _usable(self, described: Mapping[str, Any], parsers: Mapping[str, Parser[Any]], of: str = "") -> dict[str, Any]:
        """Without what is unset, and without what the inventory would reject."""
        usable = {}
        for name, value in described.items():
            try:
                if value not in (None, [], {}):
                    parsers[name](value, Origin(name))
                    usable[name] = value
            except KilnError:
                self.rest.append(f"{name}{of} cannot hold the VM's value, and is left out")
        return usable

    def _hardware(self) -> dict[str, Any]:
        options, efi = self._vm.options, self._vm.drives.get("efidisk0")
        is_uefi = options.get("bios") == "ovmf"
        return {
            "vm_cpus": properties.cpus(options),
            "vm_cpu_sockets": int(options.get("sockets") or 1),
            "vm_cpu_type": _first(options, "cpu", "cputype", "kvm64"),
            "vm_memory": format_size(properties.memory(options) * MIB),
            "vm_firmware": "uefi" if is_uefi else "bios",
            "vm_secure_boot": bool(is_uefi and efi and efi.fields.get("pre-enrolled-keys") == "1"),
            "vm_tpm": "tpmstate0" in options,
            "vm_display": "none" if _first(options, "vga", "type", "std") == "serial0" else "vnc",
            "vm_autostart": options.get("onboot") == "1",
            "vm_guest_agent": self._vm.has_agent,
        }

    def _disks(self) -> dict[str, Any]:
        vm, root = self._vm, self._vm.disk_slots[0]
        own = {slot: drive for slot, drive in handover.own_disks(vm).items() if drive.size >= 16 * MIB}
        storage = vm.drives[root].storage if ":" in vm.drives[root].volume else None
        extra: dict[str, Any] = {}
        for slot, drive in own.items():
            serial = drive.fields.get("serial", "")
            is_name = re.fullmatch(r"[A-Za-z0-9][\w-]{0,19}", serial) and not _RESERVED_NAMES.fullmatch(serial)
            extra[serial if is_name and serial not in extra else slot] = {
                "size": format_size(handover.whole_size(drive)),
                **({} if drive.storage == storage else {"storage": drive.storage}),
                **self._disk_options(slot),
            }
        for slot in sorted(vm.drives.keys() - {root, "efidisk0", "tpmstate0", *own}, key=properties.slot_order):
            if fate := _fate(vm, vm.drives[slot]):
                self.rest.append(f"{slot} ({vm.drives[slot].volume}) {fate}")
        return {
            "vm_image": self._image(vm.drives[root]),
            "vm_disk": format_size(handover.whole_size(vm.drives[root])),
            "vm_storage": storage,
            "vm_disk_options": self._disk_options(root),
            "vm_extra_disks": extra,
        }

    def _disk_options(self, slot: str) -> dict[str, Any]:
        """Those that differ from Kiln's defaults."""
        drive, bus = self._vm.drives[slot], properties.family(slot)
        fields, wwn = drive.fields, drive.fields.get("wwn", "")
        can_thread = bus == "virtio" or (bus == "scsi" and self._vm.options.get("scsihw") == SINGLE_CONTROLLER)
        self._note_keys(slot, fields, _DISK_KEYS)
        described = {
            "bus": bus if bus in ("virtio", "sata") else None,
            "format": "qcow2" if drive.volume.endswith(".qcow2") else None,
            "cache": None if fields.get("cache") == "none" else fields.get("cache"),
            "discard": None if fields.get("discard") == "on" else False,
            "ssd": fields.get("ssd") == "1" or None,
            "backup": False if fields.get("backup") == "0" else None,
            "iothread": (fields.get("iothread") == "1" and can_thread) or None,
            "wwn": wwn if re.fullmatch("0x[0-9a-f]{16}", wwn) else None,
        }
        return {key: value for key, value in described.items() if value is not None}

    def _note_keys(self, slot: str, fields: Mapping[str, str], said: set[str]) -> None:
        if keys := sorted(key for key in fields.keys() - said if fields[key] != _IDLE_KEYS.get(key)):
            self.rest.append(f"{slot} keeps its {', '.join(keys)}, which a new disk or NIC does not get")

    def _image(self, root: Drive) -> dict[str, Any] | None:
        """A linked clone's volume is named after its template's, except on LVM-thin."""
        base = re.search(r"[:/]base-(\d+)-[^/]*/", root.volume)
        vms = self._view.census.vms
        template = vms.get(int(base[1])) if base else None
        if template is None or not template.template:
            self.rest.append("its disk does not show its image; set vm_image to what `replace` is to install")
            return None
        namesakes = [vm for vm in vms.values() if vm.template and vm.name == template.name]
        return {"template": template.name if len(namesakes) == 1 else str(template.vmid)}

    def _login(self) -> dict[str, Any]:
        options, custom = self._vm.options, cloudinit.snippets(self._vm)
        if parts := sorted(custom.keys() - {"meta"}):
            files = ", ".join(custom[part] for part in parts)
            self.rest.append(f"the snippets {files} serve until `replace`; put what is still needed in vm_user_data")
        if "user" in custom:
            return {}
        if "cipassword" in options:
            self.rest.append("cipassword is a secret, and serves until `replace`; set vm_password_hash")
        keys = [line.strip() for line in unquote(options.get("sshkeys", "")).splitlines()]
        return {"vm_user": options.get("ciuser"), "vm_ssh_keys": [key for key in keys if key[:1] not in ("", "#")]}

    def _devices(self) -> dict[str, Any]:
        devices = {}
        for slot in sorted(self._vm.options, key=properties.slot_order):
            kind = {"hostpci": "pci", "usb": "usb"}.get(properties.family(slot))
            if kind and "mapping" in (fields := properties.parse(self._vm.options[slot])):
                switches = {key: fields[key] == "1" for key in ("pcie", "rombar") if fields.get(key) in ("0", "1")}
                devices[slot] = {kind: fields["mapping"], **switches}
                self._note_keys(slot, fields, {"mapping", *switches})
        return devices

    def _nic(self, slot: str) -> dict[str, Any]:
        fields = self._vm.nics[slot]
        if "bridge" not in fields or fields.get("model") not in properties.NIC_MODELS:
            self.rest.append(f"{slot} has no bridge or a rare model, and stays as it is")
            return {}
        self._note_keys(slot, fields, _NIC_KEYS)
        numbers = {key: int(fields.get(key, 0)) for key in ("tag", "mtu", "queues")}
        described = {
            "bridge": fields["bridge"],
            "mac": fields["macaddr"].lower(),
            "vlan": numbers["tag"] or None,
            "mtu": numbers["mtu"] if numbers["mtu"] > 1 else None,  # 1 stands for the bridge's.
            "model": None if fields["model"] == "virtio" else fields["model"],
            "firewall": fields.get("firewall") == "1" or None,
            "queues": numbers["queues"] if numbers["queues"] and fields["model"] == "virtio" else None,
            **self._addressing(slot),
        }
        return self._usable(described, NIC_OPTIONS, f" of {slot}")

    def _addressing(self, slot: str) -> dict[str, Any]:
        options = self._vm.options
        given = properties.parse(options.get(cloudinit.ipconfig_of(slot), ""))
        if not given or "network" in cloudinit.snippets(self._vm):
            return {}
        is_first = slot == next(each for each in self._vm.nics if cloudinit.ipconfig_of(each) in options)
        dns = {"dns": "nameserver", "dns_search": "searchdomain"} if is_first else {}
        return {
            "ip": given.get("ip", "none"),
            "gateway": given.get("gw"),
            "ip6": given.get("ip6"),
            "gateway6": given.get("gw6"),
            **{name: properties.split_list(options.get(key)) for name, key in dns.items()},
        }

    def _options(self) -> dict[str, Any]:
        """What neither a variable nor a default says."""
        said = self.variables
        implied = {
            **_DEFAULTS,
            "cpu": said["vm_cpu_type"],
            "agent": properties.as_text(said["vm_guest_agent"]),
            "vga": "serial0" if said["vm_display"] == "none" else "std",
        }
        passed, left = {}, []
        for key, text in sorted(self._vm.options.items()):
            if _SAID.fullmatch(key) or key in self._vm.drives or key in said.get("vm_devices", ()):
                continue
            if cloudinit.is_setting(key) or _is_usual(key, text, implied):
                continue
            if key == "scsihw" and not text.startswith("virtio"):
                self.rest.append(f"its SCSI controller {text} serves until `replace`, since cloud kernels lack it")
            elif _can_pass(key, text):
                passed[key] = int(text) if re.fullmatch(r"0|[1-9]\d*", text) else text
            else:
                left.append(key)
        if left:
            self.rest.append(f"it keeps the options {', '.join(left)}, which a new VM does not get")
        return passed


def _first(options: Mapping[str, str], key: str, field: str, default: str) -> str:
    return properties.parse(options.get(key, ""), field).get(field, default)


def _fate(vm: Vm, drive: Drive) -> str:
    if drive.is_cdrom:
        return "" if drive.is_cloudinit or drive.volume == "none" else "stays attached until `replace`, and is kept"
    if drive.belongs_to(vm.vmid):
        return "stays; Kiln refuses to delete the VM until you remove that volume or give it to another VM"
    return "is not this VM's own; it stays attached, and is never deleted"


def _is_usual(key: str, text: str, implied: Mapping[str, str]) -> bool:
    if key == "hotplug":
        return text == "1" or set(properties.split_list(text)) == {"network", "disk", "usb"}
    if key == "smbios1":
        return properties.parse(text).keys() <= {"uuid", "base64"}
    return key in implied and properties.same(key, implied[key], text)


def _can_pass(key: str, text: str) -> bool:
    try:
        return key != "smbios1" and check_options({key: text}) == {key: text} and not unknown_names(key, text)
    except KilnError:
        return False

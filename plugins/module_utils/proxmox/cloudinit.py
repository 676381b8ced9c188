"""Proxmox's own cloud-init data. Pure.

Its instance id is a digest of the user-data and the network-config. A guest that starts with another id runs its first
boot again, and makes new SSH host keys.
"""

from __future__ import annotations

from collections.abc import Mapping

from . import properties
from .vm import Vm

FAMILIES = ("ipconfig", "ciuser", "cipassword", "cicustom", "sshkeys", "nameserver", "searchdomain")
_TUNING = ("citype", "ciupgrade")  # Alone, they call for no drive.


def is_setting(key: str) -> bool:
    return properties.family(key) in (*FAMILIES, *_TUNING)


def slots(vm: Vm) -> list[str]:
    return [slot for slot, drive in vm.drives.items() if drive.is_cloudinit]


def snippets(vm: Vm) -> dict[str, str]:
    """The files that stand in for generated parts, by part."""
    return properties.parse(vm.options.get("cicustom", ""))


def ipconfig_of(nic_slot: str) -> str:
    return nic_slot.replace("net", "ipconfig")


def renewing(vm: Vm, options: Mapping[str, str]) -> list[str]:
    """Those of the options that would change the drive's content or its instance id. An empty value removes."""
    if not slots(vm):
        return []
    custom = snippets(vm)

    def renews(key: str, value: str) -> bool:
        present = vm.options.get(key, "")
        if key == "name":
            return value != present and not {"meta", "user"} & custom.keys()
        if properties.family(key) == "net":
            # Proxmox describes only the NICs that have an ipconfig, and those by their MACs.
            macs = {properties.parse_nic(text).get("macaddr") for text in (value, present)}
            return len(macs) > 1 and ipconfig_of(key) in vm.options and not {"meta", "network"} & custom.keys()
        if key == "cipassword":  # It reads back as asterisks.
            return bool(value) != bool(present)
        return (is_setting(key) or key in slots(vm)) and not properties.same(key, value, present)

    return [key for key, value in options.items() if renews(key, value)]

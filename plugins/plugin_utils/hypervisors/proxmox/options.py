"""What becomes of `proxmox_options` and of the devices' options, said in the inventory's terms."""

from __future__ import annotations

from ....module_utils.proxmox import cloudinit, properties
from ....module_utils.proxmox.clashes import find_clashes
from ....module_utils.proxmox.passthrough import NEWEST_KNOWN, unknown_names
from ....module_utils.proxmox.vm import Vm
from ....module_utils.proxmox.wanted import ROOT, Device, Disk, Nic, Wanted
from ...inventory.problems import Problems, suggest
from .view import View

_VARIABLE = "proxmox_options"
_SIZES = {"memory": "vm_memory", "cores": "vm_cpus", "sockets": "vm_cpu_sockets"}
_ONLY_IN_9 = ("allow-ksm",)


def check_options(
    host: str, wanted: Wanted, vm: Vm | None, template: Vm | None, view: View, problems: Problems
) -> None:
    for clash in find_clashes(wanted, vm, template):
        problems.add(host, _variable_of(clash.part), clash.message)
    has_seed = wanted.seed is not None or bool(vm and vm.managed.seeded)
    for key, text in (wanted.options or {}).items():
        for name, known in unknown_names(key, text).items():
            report = problems.add if view.version <= NEWEST_KNOWN else problems.warn
            what = f"option {key}" if name == key else f"key {name} in the option {key}"
            report(host, _VARIABLE, f"Kiln knows of no {what}; {suggest(name, known)}")
        if key in _ONLY_IN_9 and view.version < (9,):
            problems.add(host, _VARIABLE, f"the option {key} needs Proxmox VE 9; remove it")
        if warning := _side_effect(key, text, wanted, has_seed=has_seed):
            problems.warn(host, _VARIABLE, f"the option {key} {warning}")
    for disk in (*([wanted.root] if wanted.root else []), *wanted.disks):
        if disk.ssd and disk.bus == "virtio":
            problems.warn(
                host, _variable_of(disk), "ssd has no effect on a virtio disk; use the bus scsi, or remove it"
            )


def _side_effect(key: str, text: str, wanted: Wanted, *, has_seed: bool) -> str:
    if has_seed and cloudinit.is_setting(key):
        return "has no effect beside Kiln's seed; use vm_user_data and the vm_ variables, or vm_first_boot: none"
    if key in wanted.settings and properties.same(key, text, wanted.settings[key]):
        return ""
    if key in _SIZES:
        return f"wins over {_SIZES[key]}, by which Kiln places the VM and sums up its hypervisor; set that instead"
    if key == "bios":
        return "wins over vm_firmware, which decides whether there is an EFI disk; set that instead"
    return ""


def _variable_of(part: Disk | Nic | Device | None) -> str:
    if isinstance(part, Disk):
        return "vm_disk_options" if part.name == ROOT else f"vm_extra_disks.{part.name}"
    if part is None:
        return _VARIABLE
    return f"vm_nics.{part.name}" if isinstance(part, Nic) else f"vm_devices.{part.name}"

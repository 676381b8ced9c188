"""VM options that users give by their names in Proxmox, and the values that Proxmox takes for each."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from ..errors import KilnError
from . import properties

NEWEST_KNOWN = (9, 2)  # A later Proxmox may have options and keys that are not listed here.


class Form(NamedTuple):
    advice: str = ""
    pattern: str = ".*"
    low: float | None = None
    high: float | None = None

    def fits(self, text: str) -> bool:
        if not re.fullmatch(self.pattern, text, re.DOTALL):
            return False
        return (self.low is None or float(text) >= self.low) and (self.high is None or float(text) <= self.high)


class Fields(NamedTuple):
    """A property string. Its first key is the one that a bare value stands for."""

    forms: Mapping[str, Form]
    required: str = ""


def _whole(low: int, high: int | None = None) -> Form:
    return Form(f"a whole number from {low}" + (f" to {high}" if high else " up"), r"\d+", low, high)


def _one_of(words: str) -> Form:
    return Form(f"one of {', '.join(words.split())}", "|".join(map(re.escape, words.split())))


def _fields(free: str = "", switches: str = "", required: str = "", **forms: Form) -> Fields:
    named = {key.replace("_", "-"): form for key, form in forms.items()}
    return Fields({**named, **dict.fromkeys(free.split(), _TEXT), **dict.fromkeys(switches.split(), _SWITCH)}, required)


_TEXT = Form()
_SWITCH = Form("true or false", "(?i)[01]|on|off|yes|no|true|false")
_DECIMAL = r"\d+(\.\d+)?"
_PLUGGABLE = "(?i:network|disk|cpu|memory|usb|cloudinit)"
_SWITCHES = "acpi allow-ksm autostart ciupgrade freeze kvm localtime numa onboot protection reboot tablet tdf"

# Numbered options go by their family; `properties.SLOT_COUNTS` says how many there are.
_NUMBERED: dict[str, Form | Fields] = {
    **dict.fromkeys(("ide", "sata", "scsi", "virtio"), _TEXT),
    "hostpci": _fields(
        "host mapping mdev driver romfile vendor-id device-id sub-vendor-id sub-device-id",
        "pcie rombar x-vga legacy-igd",
    ),
    "ipconfig": _fields("ip gw ip6 gw6"),
    "numa": _fields("cpus hostnodes memory policy", required="cpus"),
    "serial": Form("socket, since only root@pam may pass a real port", "socket"),
    "usb": _fields("host mapping", "usb3"),
    "virtiofs": _fields("dirid cache", "direct-io expose-acl expose-xattr", required="dirid"),
}
_PLAIN: dict[str, Form | Fields] = {
    **dict.fromkeys(_SWITCHES.split(), _SWITCH),
    **dict.fromkeys(("cipassword", "ciuser", "nameserver", "searchdomain", "sshkeys", "vmstatestorage"), _TEXT),
    **dict.fromkeys(("cores", "smp", "sockets", "vcpus"), _whole(1)),
    **dict.fromkeys(("balloon", "migrate_speed"), _whole(0)),
    "agent": _fields(
        switches="fstrim_cloned_disks freeze-fs freeze-fs-on-backup guest-fsfreeze",
        required="enabled",
        enabled=_SWITCH,
        type=_one_of("virtio isa"),
    ),
    "audio0": _fields(required="device", device=_one_of("ich9-intel-hda intel-hda AC97"), driver=_one_of("spice none")),
    "bios": _one_of("seabios ovmf"),
    "boot": _fields("order", legacy=Form("up to four of a, c, d and n; or write order=scsi0;net0", "[acdn]{1,4}")),
    "bootdisk": Form("a disk's slot, such as scsi0", r"(ide|sata|scsi|virtio)\d+"),
    "cicustom": _fields("user meta network vendor"),
    "citype": _one_of("nocloud configdrive2 opennebula"),
    "cpu": _fields(
        "hv-vendor-id phys-bits guest-phys-bits reported-model level",
        "hidden",
        cputype=_TEXT,
        flags=Form("flags with their signs, such as +aes;-pcid", r"[+-][\w.-]+(;[+-][\w.-]+)*"),
    ),
    "cpulimit": Form("a number from 0 to 128", _DECIMAL, 0, 128),
    "cpuunits": _whole(1, 262144),
    "hotplug": Form(
        "0, 1, or a list of network, disk, cpu, memory, usb and cloudinit",
        rf"[01]|{_PLUGGABLE}([,;\s]+{_PLUGGABLE})*",
    ),
    "keyboard": Form("a layout, such as de or en-us", "[a-z]{2}(-[a-z]{2})?"),
    "machine": _fields(
        "aw-bits",
        "enable-s3 enable-s4",
        type=Form("q35, pc, or a version such as pc-q35-9.0", r"q35|(pc|virt)(-.+)?"),
        viommu=_one_of("intel virtio"),
    ),
    "memory": _fields(required="current", current=Form("a number of MiB, from 16 up", r"\d+", 16)),
    "migrate_downtime": Form("a number of seconds", _DECIMAL),
    "ostype": _one_of("l26 l24 other solaris win11 win10 win8 win7 wvista w2k8 w2k3 w2k wxp"),
    "rng0": _fields(required="source", source=_one_of("/dev/urandom /dev/random /dev/hwrng"), free="max_bytes period"),
    "scsihw": _one_of("virtio-scsi-pci virtio-scsi-single lsi lsi53c810 megasas pvscsi"),
    "shares": _whole(0, 50000),
    "smbios1": _fields("uuid manufacturer product version serial sku family", "base64"),
    "startdate": Form("now, or a date such as 2026-01-31T12:00:00", r"now|\d{4}(-\d\d?){2}(T\d\d?(:\d\d?){2})?"),
    "startup": _fields(order=_whole(0), up=_whole(0), down=_whole(0)),
    "vga": _fields(
        type=_one_of(
            "std virtio virtio-gl qxl qxl2 qxl3 qxl4 cirrus vmware none serial0 serial1 serial2 serial3",
        ),
        memory=_whole(4, 512),
        clipboard=_one_of("vnc"),
    ),
    "watchdog": _fields(model=_one_of("i6300esb ib700"), action=_one_of("reset shutdown poweroff pause debug none")),
}
_FOR_ROOT = "only the login root@pam may set it, and no token"
_NOT_PASSED_THROUGH = {
    r"args|hookscript|arch|affinity|(keep)?hugepages|lock|skiplock|amd-sev|intel-tdx|ivshmem|parallel\d+": _FOR_ROOT,
    r"spice_enhancements|vmgenid": _FOR_ROOT,
    r"(efidisk|tpmstate|unused|net)\d+": "it would be replaced on every run; describe disks and NICs as such",
    r"name|description|tags|pool|vmid|node": "it has a setting of its own",
    r"archive|cdrom|delete|digest|force|revert|start|storage|template": "it is an instruction, not a setting",
}


def check_options(options: Mapping[str, Any]) -> dict[str, str]:
    """Options to pass through, in the form that Proxmox reads back."""
    checked, faults = {}, []
    for key, value in options.items():
        text = _as_text(key, value)
        if fault := _ban(key) or (value is not None and text and _fault(key, text)):
            faults.append(f"the option {key} {fault}")
        elif value is not None:
            checked[key] = text
    if faults:
        raise KilnError(". And ".join(faults))
    return checked


def unknown_names(key: str, text: str) -> dict[str, list[str]]:
    """The option's name, or those of its keys, that no known Proxmox has. Each comes with the names that it has."""
    form = _form(key)
    if form is None:
        return {key: [*_PLAIN, *(f"{family}0" for family in _NUMBERED)]}
    if isinstance(form, Form):
        return {}
    return {name: list(form.forms) for name in _parse(text, form) if name not in form.forms}


def _form(key: str) -> Form | Fields | None:
    return _PLAIN.get(key) or (_NUMBERED.get(properties.family(key)) if key[-1:].isdigit() else None)


def _parse(text: str, form: Fields) -> dict[str, str]:
    return properties.parse(text, next(iter(form.forms)))


def _as_text(key: str, value: Any) -> str:
    if isinstance(value, Mapping):
        lists = {name: ";".join(map(str, items)) for name, items in value.items() if isinstance(items, list)}
        return properties.join(None, {**value, **lists})
    if isinstance(value, list):
        value = ("\n" if key == "sshkeys" else ",").join(map(str, value))
    text = properties.as_text(value)
    if _form(key) is _SWITCH and _SWITCH.fits(text):
        return properties.as_text(properties.is_on(text))  # Outside a property string, Proxmox takes only 1 and 0.
    return quote(text, safe="") if key == "sshkeys" and " " in text else text


def _ban(key: str) -> str:
    reasons = (reason for pattern, reason in _NOT_PASSED_THROUGH.items() if re.fullmatch(pattern, key))
    return next((f"cannot be passed through: {reason}" for reason in reasons), "")


def _fault(key: str, text: str) -> str:
    form, family = _form(key), properties.family(key)
    if form is None:
        return ""
    if key not in _PLAIN and int(key.removeprefix(family)) >= properties.SLOT_COUNTS[family]:
        return f"does not exist; use {family}0 to {family}{properties.SLOT_COUNTS[family] - 1}"
    if properties.DRIVE_KEY.fullmatch(key):
        return _drive_fault(properties.Drive.parse(text).volume)
    if isinstance(form, Form):
        return "" if form.fits(text) else f"cannot be {text}; give {form.advice}"
    given = _parse(text, form)
    for name, value in given.items():
        if not form.forms.get(name, _TEXT).fits(value):
            return f"cannot have the {name} {value}; give {form.forms[name].advice}"
    if form.required and form.required not in given and not unknown_names(key, text):
        return f"lacks its {form.required}; add {form.required}=VALUE"
    if family in ("hostpci", "usb") and given.get("host", "").lower() != "spice":
        if "host" in given or "mapping" not in given:
            return "needs a resource mapping, since only root@pam may name a device itself; write mapping=NAME"
        if "romfile" in given:
            return f"cannot have a romfile: {_FOR_ROOT}"
    return ""


def _drive_fault(volume: str) -> str:
    if re.fullmatch(r"[^/]+:([\d.]+|cloudinit)", volume):
        return "would allocate a new disk on every run; describe it as a disk"
    if volume.startswith("/"):
        return f"cannot name a path: {_FOR_ROOT}"
    return "" if ":" in volume or volume in ("none", "cdrom") else "names no volume; write it like local:iso/a.iso"

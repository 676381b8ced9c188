"""How an update takes effect: at once, by hot-plugging, or at the next start."""

import re

from . import cloudinit, drives, properties
from .access import CLOUDINIT_OPTIONS
from .errors import ApiError

AT_ONCE = re.compile(
    "description|hookscript|migrate_downtime|migrate_speed|name|onboot|protection|shares|startup|tags|vmstatestorage"
    f"|cpulimit|cpuunits|tablet|{CLOUDINIT_OPTIONS}"
)
COLD_DRIVE_OPTIONS = ("aio", "cache", "discard", "iothread", "product", "queues", "ro", "ssd", "vendor")


def apply(cluster, vm):
    """Move into the config whatever can take effect now. Returns the errors of what therefore stays pending."""
    errors = {}
    new_cloudinit = any(map(properties.is_cloudinit, drives.of(vm.pending).values()))
    for key in sorted(vm.pending_delete):
        if not vm.running or _is_hot(vm, key, None):
            try:
                _remove(cluster, vm, key)
            except ApiError as error:
                errors[key] = f"unable to apply pending change {key} : {error.message}"
    for key, value in list(vm.pending.items()):
        if not vm.running or value == vm.config.get(key) or _is_hot(vm, key, value):
            _commit(cluster, vm, key, value)
    if new_cloudinit:
        cloudinit.regenerate(vm)
    return errors


def _remove(cluster, vm, key):
    if key in vm.config and properties.DRIVE.fullmatch(key):
        if key in vm.forced:
            drives.delete(cluster, vm, properties.parse_drive(vm.config[key])["file"])
        drives.detach(cluster, vm, vm.config[key])
    vm.config.pop(key, None)
    vm.pending_delete.discard(key)
    vm.forced.discard(key)


def _commit(cluster, vm, key, value):
    if vm.running and re.fullmatch(r"net\d+", key):
        check_bridge(vm, properties.parse_net(value))
    if properties.DRIVE.fullmatch(key):
        volid = properties.parse_drive(value)["file"]
        if key in vm.config and properties.parse_drive(vm.config[key])["file"] != volid:
            drives.detach(cluster, vm, vm.config[key])
        for unused in [slot for slot, held in vm.config.items() if slot.startswith("unused") and held == volid]:
            del vm.config[unused]
    vm.config[key] = vm.pending.pop(key)


def check_bridge(vm, net):
    if "bridge" in net and vm.node.interfaces.get(net["bridge"], {}).get("type") != "bridge":
        raise ApiError(f"bridge '{net['bridge']}' does not exist")


def _is_hot(vm, key, value):
    hotplug = vm.config.get("hotplug", "1")
    features = properties.split_list("network,disk,usb" if hotplug == "1" else hotplug)
    kind = key.rstrip("0123456789")
    if key == "balloon":
        return (vm.config.get(key) == "0") == (value == "0")
    if kind == "net":
        old, new = (properties.parse_net(text or "") for text in (vm.config.get(key), value))
        replugged = any(old.get(part) != new.get(part) for part in ("model", "macaddr", "queues", "mtu"))
        return "network" in features or not replugged
    if properties.DRIVE.fullmatch(key):
        return _drive_is_hot(kind, vm.config.get(key), value, "disk" in features)
    return bool(AT_ONCE.fullmatch(key)) or (kind in ("usb", "memory") and kind in features)


def _drive_is_hot(bus, old_text, new_text, can_plug):
    if old_text and new_text:
        old, new = properties.parse_drive(old_text), properties.parse_drive(new_text)
        if properties.is_cdrom(old):
            return True
        if old["file"] == new["file"]:
            return all(old.get(option) == new.get(option) for option in COLD_DRIVE_OPTIONS)
    return can_plug and bus in ("scsi", "virtio")

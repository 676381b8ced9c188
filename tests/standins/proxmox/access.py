"""API tokens and their privileges."""

import re
from dataclasses import dataclass

from . import properties
from .errors import ApiError, denied

VM_CONFIG = [
    f"VM.Config.{part}" for part in ["CDROM", "Cloudinit", "CPU", "Disk", "HWType", "Memory", "Network", "Options"]
]
OPTION_PRIVILEGES = {
    "CPU": r"cores|cpu|cpulimit|cpuunits|numa\d*|smp|sockets|vcpus",
    "Memory": "memory|balloon|shares|allow-ksm",
    "HWType": r"acpi|hotplug|kvm|machine|scsihw|smbios1|tablet|vga|watchdog|audio0|rng0|(serial|usb|hostpci)\d+",
    "Options": "agent|autostart|bios|description|keyboard|localtime|migrate_downtime|migrate_speed|name|onboot|ostype"
    "|protection|reboot|startdate|startup|tdf|template",
    "Disk": r"boot|bootdisk|vmstatestorage|unused\d+",
    "Network": r"net\d+",
}
CLOUDINIT_OPTIONS = r"ci[a-z]+|nameserver|searchdomain|sshkeys|ipconfig\d+"


def agent_privilege(major):
    return "VM.Monitor" if major == 8 else "VM.GuestAgent.Audit"


def administrator(major):
    names = """VM.Allocate VM.Audit VM.Clone VM.Migrate VM.PowerMgmt Datastore.Allocate Datastore.AllocateSpace
        Datastore.AllocateTemplate Datastore.Audit Mapping.Use Pool.Allocate Pool.Audit SDN.Audit SDN.Use
        Sys.AccessNetwork Sys.Audit Sys.Console Sys.Modify"""
    return {*names.split(), *VM_CONFIG, agent_privilege(major)}


@dataclass
class Token:
    """A token with privilege separation: only its own ACL counts, even for root@pam's."""

    id: str
    secret: str
    acl: dict

    def __str__(self):
        return f"{self.id}={self.secret}"

    def privileges(self, path, pool=None):
        """The deepest entry on the path decides; a pool's entry adds to it for the pool's members."""
        above = [entry for entry in self.acl if f"{path}/".startswith(entry.rstrip("/") + "/")]
        own = self.acl[max(above, key=len)] if above else ()
        return {*own, *(self.privileges(f"/pool/{pool}") if pool else ())}

    def has(self, path, *any_of, pool=None):
        return not self.privileges(path, pool).isdisjoint(any_of)

    def need(self, path, *any_of, pool=None):
        if not self.has(path, *any_of, pool=pool):
            raise denied(path, any_of)

    def need_for_options(self, vmid, pool, options):
        """Check the right to set, or to delete, these VM options."""
        for key, value in options.items():
            if key != "tags":
                self.need(f"/vms/{vmid}", *_option_privileges(key, value), pool=pool)
            if key == "startup":
                self.need("/", "Sys.Modify")
            self.need_for_device(key, value)

    def need_for_device(self, key, value):
        kind = key.rstrip("0123456789")
        if kind == "net" and (bridge := properties.parse_net(value).get("bridge")):
            self.need(f"/sdn/zones/localnetwork/{bridge}", "SDN.Use")
        if kind == "serial" and value != "socket":
            raise ApiError(f"only root can set '{key}' config for real devices")
        if kind in ("hostpci", "usb"):
            mapping = properties.parse(value, "host").get("mapping")
            if mapping is None:
                raise ApiError(f"only root can set '{key}' config for non-mapped devices")
            self.need(f"/mapping/{kind.removeprefix('host')}/{mapping}", "Mapping.Use")


def _option_privileges(key, value):
    if properties.DRIVE.fullmatch(key):
        return ["VM.Config.CDROM" if properties.is_cdrom(properties.parse_drive(value)) else "VM.Config.Disk"]
    if re.fullmatch(CLOUDINIT_OPTIONS, key):
        return ["VM.Config.Cloudinit", "VM.Config.Network"]
    for part, pattern in OPTION_PRIVILEGES.items():
        if re.fullmatch(pattern, key):
            return [f"VM.Config.{part}"]
    raise ApiError(f"only root can set '{key}' config")

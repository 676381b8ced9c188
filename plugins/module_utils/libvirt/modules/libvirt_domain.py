"""The options and the logic of the module `libvirt_domain`."""

from __future__ import annotations

from ...frame import Call, Module, Options, Result
from ..connection import OWNER_OPTION, URI_OPTION, connect, libvirt_errors
from ..domains import Domains
from ..host import read_host

NAME: Options = {"name": {"type": "str", "required": True}}
DISK: Options = {
    **NAME,
    "path": {"type": "str", "required": True},
    "device": {"type": "str", "choices": ["disk", "cdrom"], "default": "disk"},
    "format": {"type": "str", "choices": ["qcow2", "raw"], "default": "qcow2"},
    "bus": {"type": "str", "choices": ["virtio", "scsi", "sata"]},
    "cache": {"type": "str", "choices": ["none", "writeback", "writethrough", "directsync", "unsafe"]},
    "discard": {"type": "bool", "default": True},
    "ssd": {"type": "bool", "default": False},
    "iothread": {"type": "bool"},
    "wwn": {"type": "str"},
}
NIC: Options = {
    **NAME,
    "network": {"type": "str"},
    "bridge": {"type": "str"},
    "mac": {"type": "str"},
    "model": {"type": "str", "default": "virtio"},
    "vlan": {"type": "int"},
    "mtu": {"type": "int"},
    "queues": {"type": "int"},
}
DEVICE: Options = {**NAME, "pci": {"type": "str"}, "usb": {"type": "str"}, "rombar": {"type": "bool"}}
ADOPT: Options = {"uuid": {"type": "str", "required": True}, "devices": {"type": "dict"}}
DOMAIN: Options = {
    "name": {"type": "str"},
    "state": {"type": "str", "choices": ["present", "running", "stopped", "absent", "released"], "default": "present"},
    "restart": {"type": "bool", "default": False},
    "reset": {"type": "bool", "default": False},
    "force": {"type": "bool", "default": False},
    "adopt": {"type": "dict", "options": ADOPT},
    "notes": {"type": "dict"},
    "description": {"type": "str"},
    "arch": {"type": "str", "choices": ["x86_64", "aarch64"]},
    "cpus": {"type": "int"},
    "cpu_sockets": {"type": "int"},
    "cpu_type": {"type": "str"},
    "memory": {"type": "str"},
    "firmware": {"type": "str", "choices": ["bios", "uefi"]},
    "secure_boot": {"type": "bool"},
    "enrolled_keys": {"type": "bool"},
    "tpm": {"type": "bool"},
    "display": {"type": "str", "choices": ["none", "vnc"]},
    "guest_agent": {"type": "bool"},
    "autostart": {"type": "bool"},
    "ignition": {"type": "str"},
    "disks": {"type": "list", "elements": "dict", "options": DISK},
    "nics": {"type": "list", "elements": "dict", "options": NIC},
    "devices": {"type": "list", "elements": "dict", "options": DEVICE},
}
SHARED: Options = {**URI_OPTION, **OWNER_OPTION, "shutdown_timeout": {"type": "int", "default": 120}}


def logic(call: Call) -> Result:
    uri, owner, timeout = (call.params[name] for name in ("uri", "owner", "shutdown_timeout"))
    connection = connect(uri)
    domains = Domains(connection, read_host(connection, uri), owner, timeout, call.warn)
    return call.converge(domains.plan, workers=16, errors=libvirt_errors())


MODULE = Module(logic, SHARED, DOMAIN, "domains")

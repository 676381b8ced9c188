"""What the hypervisor itself offers."""

from __future__ import annotations

import ipaddress
import os
import platform
import re
import shutil
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible.module_utils import distro

from ..sizes import MIB
from .connection import is_remote
from .xml import parse


@dataclass(frozen=True)
class Host:
    arch: str
    kvm: bool
    guests: list[str]  # The architectures that QEMU is installed for.
    version: int  # libvirt's, as 9000000 for 9.0.0.
    memory: int | None = None  # In bytes.
    qemu: int = 0  # Its version, like libvirt's; 0 if there is none.
    system: str = ""  # Unknown through a remote URI.
    cpus: int | None = None
    cpu_model: str = ""  # With a digest of its features.
    machines: Sequence[str] = ()  # QEMU's machine types.

    @property
    def software(self) -> str:
        libvirt, qemu = (f"{n // 10**6}.{n // 1000 % 1000}.{n % 1000}" for n in (self.version, self.qemu))
        return f"libvirt {libvirt}, QEMU {qemu} {'with' if self.kvm else 'without'} KVM, {self.system or 'unknown OS'}"

    def accelerates(self, arch: str) -> bool:
        return self.kvm and arch == self.arch


def read_host(connection: Any, uri: str) -> Host:
    capabilities = parse(connection.getCapabilities())
    arch = capabilities.findtext("host/cpu/arch", "x86_64")
    # libvirt offers KVM only if QEMU's user could open it. Some nested hosts have the device but not the CPU for it.
    offered = capabilities.find(f"guest/arch[@name='{arch}']/domain[@type='kvm']") is not None
    capable = arch != "x86_64" or is_remote(uri) or bool(re.search(r"\b(vmx|svm)\b", _proc("cpuinfo")))
    guests = sorted({element.get("name", "") for element in capabilities.iterfind("guest/arch")})
    mebibytes, cpus = connection.getInfo()[1:3]
    qemu = connection.getVersion() if arch in guests else 0
    system = "" if is_remote(uri) else f"{distro.name(pretty=True)}, Linux {platform.release()}"
    features = " ".join(sorted(feature.get("name", "") for feature in capabilities.iterfind("host/cpu/feature")))
    model = f"{capabilities.findtext('host/cpu/model', '')}-{zlib.crc32(features.encode()):08x}"
    machines = sorted({machine.text or "" for machine in capabilities.iterfind("guest/arch/machine")})
    version = connection.getLibVersion()
    return Host(arch, offered and capable, guests, version, mebibytes * MIB, qemu, system, cpus, model, machines)


def read_routes(uri: str) -> dict[str, str]:
    """The interface of each route but the default ones. libvirt's API has no routes, so a remote URI gives none."""
    routes: list[tuple[Any, str]] = [] if is_remote(uri) else [*_ipv4_routes(), *_ipv6_routes()]
    # VPNs split the default route into halves; a NAT network wins over those as it does over the default.
    return {str(network): name for network, name in routes if network.prefixlen >= 8 and not network.is_link_local}


def read_neighbours(uri: str) -> dict[str, str]:
    """The host's ARP table, by MAC. An older libvirt cannot read the table of a newer kernel."""
    rows = () if is_remote(uri) else map(str.split, _proc("net/arp").splitlines()[1:])
    return {mac: address for address, _, flags, mac, *_ in rows if int(flags, 16)}


def available_memory(connection: Any) -> int:
    """In bytes, counting the page cache as free."""
    kib = connection.getMemoryStats(-1)
    return int(kib["free"] + kib.get("buffers", 0) + kib.get("cached", 0)) * 1024


def room_for(folder: str) -> list[int]:
    """The size of the file system on which a folder is or would be made, and what is free of it."""
    usage = shutil.disk_usage(next(path for path in (Path(folder), *Path(folder).parents) if os.path.exists(path)))
    return [usage.total, usage.free]


def _ipv4_routes() -> Iterator[tuple[ipaddress.IPv4Network, str]]:
    for fields in map(str.split, _proc("net/route").splitlines()[1:]):
        address, mask = (ipaddress.IPv4Address(int(fields[index], 16).to_bytes(4, sys.byteorder)) for index in (1, 7))
        yield ipaddress.IPv4Network(f"{address}/{mask}", strict=False), fields[0]


def _ipv6_routes() -> Iterator[tuple[ipaddress.IPv6Network, str]]:
    for fields in map(str.split, _proc("net/ipv6_route").splitlines()):
        yield ipaddress.IPv6Network((int(fields[0], 16), int(fields[1], 16)), strict=False), fields[-1]


def _proc(name: str) -> str:
    file = Path("/proc", name)
    return file.read_text() if file.exists() else ""

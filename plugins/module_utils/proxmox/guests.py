"""The addresses that guests report through the QEMU guest agent."""

from __future__ import annotations

import ipaddress
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .api import Api, ProxmoxError
from .directory import Directory, in_parallel
from .vm import Vm

_PAUSE_SECONDS = 1


def wait_for_addresses(
    directory: Directory, owner: str, macs: Mapping[str, str | None], seconds: int
) -> dict[str, Any]:
    """Ask the owner's VMs of these names until each has an address, on the given MAC if any, or the time is up."""
    silent = _find(directory, owner, macs)
    deadline = time.monotonic() + seconds
    guests: dict[str, Any] = {}
    while True:
        guests.update(in_parallel(lambda vm: (vm.name, ask_agent(directory.api, vm)), silent))
        silent = [vm for vm in silent if vm.running and not _has_address(guests[vm.name]["addresses"], macs[vm.name])]
        if not silent or time.monotonic() >= deadline:
            return guests
        time.sleep(_PAUSE_SECONDS)


def _find(directory: Directory, owner: str, macs: Mapping[str, str | None]) -> list[Vm]:
    named = directory.read_surviving(
        vm for vm in directory.vms.values() if vm.name in macs and vm.node in directory.online
    )
    found = sorted(
        (vm for vm in named if vm.is_owned_by(owner)), key=lambda vm: vm.running
    )  # The last of a name counts.
    missing = {(macs[name] or "").lower(): name for name in macs.keys() - {vm.name for vm in found}}
    # An adopted VM may have to keep its old name until it is rebuilt.
    rest = (vm for vm in directory.vms.values() if missing and vm.name not in macs and vm.node in directory.online)
    ours = [vm for vm in directory.read_surviving(rest) if vm.is_owned_by(owner)]
    return [*found, *(replace(vm, name=missing[mac]) for vm in ours for mac in vm.macs if mac in missing)]


def _has_address(addresses: Mapping[str, object], mac: str | None) -> bool:
    return mac.lower() in addresses if mac else bool(addresses)


def ask_agent(api: Api, vm: Vm) -> dict[str, Any]:
    console = f"Proxmox keeps no console log; watch it with `qm terminal {vm.vmid}` on {vm.node}."
    try:
        interfaces = api.get(f"{vm.path}/agent/network-get-interfaces")["result"]
        if not isinstance(interfaces, list):
            raise ProxmoxError(f"the guest agent answered {interfaces}")
    except ProxmoxError as error:
        return {"vmid": vm.vmid, "addresses": {}, "console": f"{error}\n{console}"}
    addresses = {
        interface.get("hardware-address", "").lower(): [
            entry["ip-address"] for entry in interface.get("ip-addresses", ()) if _is_reachable(entry["ip-address"])
        ]
        for interface in interfaces
    }
    return {"vmid": vm.vmid, "addresses": {mac: ips for mac, ips in addresses.items() if ips}, "console": console}


def _is_reachable(text: str) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    return not (address.is_loopback or address.is_link_local)

"""Brings DNS, routes, MTUs and new NICs' addresses to running guests. A guest takes back what cuts Kiln off."""

from __future__ import annotations

import json
import shlex
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

import yaml

from ...module_utils.changes import Change, Kind
from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ..firstboot.ignition import has_network_files, read_config
from ..firstboot.network_config import network_config
from ..firstboot.network_files import network_files
from ..inventory.specs import NicSpec, NodeSpec, Role, nic_variable
from ..model.machine import Machine
from ..model.provenance import read_nic
from ..model.run import Run
from .scripts import assignments, read_script
from .ssh import Ssh, Unreachable
from .waiting import GaveUp, NotYet, for_each, wait_for

STAMP = "/var/lib/kiln/network.json"  # The NICs as last applied. Without it, they are as the seed has them.

_OPTIONS = ("ip", "ip6", "extra_ips", "guest_vlan", "gateway", "gateway6", "routes", "dns", "dns_search", "mtu")
_HELPER = "/var/lib/kiln/network.sh"
_PATIENCE, _TRIAL, _SETTLING = 25, 40, 2
_NOT_YET = 75


def network_changes(machine: Machine, stamp: str) -> list[Change]:
    """None while a NIC waits for a rebuild, as its other settings then belong to the address that it has not got."""
    spec, built = machine.spec, machine.built
    if spec is None or built is None or built.adopted or any(map(_is_of_a_nic, machine.pending(Kind.REBUILD))):
        return []
    applied = {nic.name: nic for nic in (map(read_nic, json.loads(stamp)) if stamp else built.nics)}
    changes = [
        Change(f"vm_nics.{name}", "configured", "absent") for name in applied.keys() - {n.name for n in spec.nics}
    ]
    for nic in spec.nics:
        old = applied.get(nic.name, NicSpec(nic.name, ip="none"))
        shown = ((option, old.show(option), nic.show(option)) for option in _OPTIONS)
        changes += [Change(nic_variable(spec, nic, option), was, now) for option, was, now in shown if was != now]
    return changes


def _is_of_a_nic(change: Change) -> bool:
    return change.field.startswith(("vm_nics.", "vm_ip", "vm_mac", "vm_vlan", "vm_extra_ips"))


def reconfigure(run: Run, machines: Sequence[Machine]) -> set[str]:
    """Each server alone, then one of the others, then the rest. Gives those that kept their old settings."""
    servers = [machine for machine in machines if machine.role is Role.CONTROL_PLANE]
    others = [machine for machine in machines if machine.role is not Role.CONTROL_PLANE]
    left = {machine.name for machine in machines}
    for batch in (*([server] for server in servers), others[:1], others[1:]):
        done, errors = for_each("the new network settings", batch, lambda machine: _try(Ssh(run), machine))
        left -= done.keys()
        if errors:
            run.failures += [f"{name}: {why}" for name, why in errors.items()]
            run.failures += [f"{name}: its network was left alone after that" for name in sorted(left - errors.keys())]
            break
    return left


def _try(ssh: Ssh, machine: Machine) -> None:
    if machine.spec is None:
        return
    helper = read_script("network.sh")
    script = _put(_HELPER, 0o600, assignments(trial=str(_TRIAL)) + helper) + f"manager=$(sh {_HELPER} begin)\n"
    cases = "".join(f"{manager})\n{''.join(puts)};;\n" for manager, puts in _files(machine, machine.spec).items())
    stamp = json.dumps([asdict(nic) for nic in machine.spec.nics])
    script += f"case $manager in\n{cases}esac\n" + _put(f"{STAMP}.new", 0o600, stamp)

    def confirm() -> int:
        ssh.disconnect(machine)
        reply = ssh.run(machine, f"sh {_HELPER} keep", timeout=10, check=False)
        if reply.status == _NOT_YET:
            raise NotYet("the settings are still being applied")
        return reply.status

    def is_undone() -> None:
        ssh.disconnect(machine)
        if ssh.run(machine, f"sh {_HELPER} is_over", timeout=10, check=False).status:
            raise NotYet("the old settings are not back yet")

    try:
        with suppress(Unreachable):
            ssh.run(machine, f"{script}sh {_HELPER} start")
        time.sleep(_SETTLING)
        if wait_for("SSH", confirm, timeout=_PATIENCE) == 0:
            return
        why = "could not be applied (see journalctl -u kiln-network)"
    except GaveUp:
        wait_for("the old network settings", is_undone, timeout=2 * _TRIAL)
        why = "cut Kiln off"
    # A slow guest may have kept them, and answered too late.
    if ssh.run(machine, f"cat {STAMP}", check=False).stdout.endswith(stamp):
        return
    raise KilnError(f"its new network settings {why}, so it took them back; correct vm_gateway, vm_routes or vm_nics")


def _files(machine: Machine, spec: NodeSpec) -> Mapping[str, Iterable[str]]:
    """The commands that write the settings, for each program that may manage the guest's network."""
    seeded = {nic.name: nic.mtu for nic in machine.built.nics} if machine.built else {}
    # A virtio NIC learns its MTU from the hypervisor only at a start, so a changed one is written as for any other.
    nics = tuple(nic if seeded.get(nic.name) == nic.mtu else replace(nic, model="other") for nic in spec.nics)
    leave_dhcp = spec.first_boot == "ignition" and has_network_files(read_config(spec.ignition))
    files = list(network_files(nics, leave_dhcp=leave_dhcp, complete=spec.first_boot != "ignition"))
    netplan = dump_yaml({"network": yaml.safe_load(network_config(replace(spec, nics=nics)))})
    return {
        "netplan": [_put("/etc/netplan/50-cloud-init.yaml", 0o600, netplan)],
        "networkd": [_put(*file) for file in files if file[0].startswith("/etc/systemd/network/")],
        "NetworkManager": [_put(*file) for file in files if file[0].endswith(".nmconnection")],
    }


def _put(path: str, mode: int, text: str) -> str:
    return f"printf %s {shlex.quote(text)} | install -D -m {mode:o} /dev/stdin {shlex.quote(path)}\n"

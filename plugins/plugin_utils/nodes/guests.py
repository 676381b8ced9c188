"""Asks the hypervisors about guests: which addresses they were given, and what their consoles show."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from ipaddress import ip_address

from ..inventory.specs import NicSpec, NodeSpec
from ..model.machine import Machine
from ..model.run import Run
from ..providers.backend import Arguments, Batches
from ..providers.registry import backends
from .doubts import doubts_of


def address_batches(run: Run, *, wait: bool) -> dict[str, Batches]:
    doubted = [run.machines[name] for name in sorted(doubts_of(run).names)]
    if doubted:
        return {name: _batch(run, name, ms, wait=0, console=False) for name, ms in _by_hypervisor(doubted).items()}
    unknown = [machine for machine in run.machines.values() if machine.running and machine.address is None]
    batches = {}
    for name, machines in _by_hypervisor(unknown).items():
        timeout = max((m.spec.boot_timeout for m in machines if m.spec and m.awaited and wait), default=0)
        expected = [machine for machine in machines if not timeout or (machine.spec and machine.spec.boot_timeout)]
        batches[name] = _batch(run, name, expected, wait=timeout, console=False)
    return batches


def console_batches(run: Run) -> dict[str, Batches]:
    silent = [machine for machine in run.machines.values() if machine.error and machine.console is None]
    for machine in silent:
        machine.console = ""
    return {
        name: _batch(run, name, machines, wait=0, console=True) for name, machines in _by_hypervisor(silent).items()
    }


def learn(run: Run, guests: Mapping[str, Arguments]) -> None:
    """Take in the result of a `guests` batch."""
    for machine in run.machines.values():
        if (guest := guests.get(machine.vm_name)) and machine.built:
            usable = usable_address(machine.built.lifeline, guest.get("addresses", {}))
            if usable and (machine.address is None or machine.name in doubts_of(run).names):
                machine.address = usable
            machine.console = guest.get("console") or machine.console


def usable_address(nic: NicSpec, by_mac: Mapping[str, Sequence[str]]) -> str | None:
    seen = (ip for ip in map(ip_address, by_mac.get(nic.mac or "", ())) if not ip.is_link_local)
    best = min(seen, key=lambda ip: (str(ip) in nic.extra_addresses, ip.version), default=None)
    return str(best) if best else None


def _by_hypervisor(machines: Sequence[Machine]) -> dict[str, list[Machine]]:
    grouped: dict[str, list[Machine]] = {}
    for machine in machines:
        if machine.hypervisor and machine.exists and not machine.bare:
            grouped.setdefault(machine.hypervisor, []).append(machine)
    return grouped


def _batch(run: Run, name: str, machines: Sequence[Machine], *, wait: int, console: bool) -> Batches:
    hypervisor = run.inventory.hypervisors[name]
    nodes = [spec for machine in machines if (spec := _as_reached(run, machine))]
    return backends()[hypervisor.kind].guests_batch(run.secrets.id, hypervisor, nodes, wait=wait, console=console)


def _as_reached(run: Run, machine: Machine) -> NodeSpec | None:
    """A spec with the machine's VM name and the NIC that it is reached by. A VM that left the inventory borrows one."""
    spec = machine.spec or next(iter(run.inventory.nodes.values()), None)
    if spec is None or machine.built is None:
        return None
    return replace(spec, name=machine.name, vm_name=machine.vm_name, nics=(machine.built.lifeline,))

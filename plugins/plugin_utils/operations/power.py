"""The turns of `stop` and `start`, and the guard for servers that the inventory stops."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..inventory.specs import Role
from ..model.machine import Machine
from ..model.run import Run
from ..providers.backend import Intent, Order
from .quorum import Quorum
from .schedule import Turn, Verb
from .steps import early_steps

# The machines outside the cluster may hold its datastore or its storage, so they outlast it.
_STOPPING_ORDER = (Role.WORKER, Role.CONTROL_PLANE, Role.VM)


def stop_turns(run: Run) -> list[Turn]:
    if run.unobserved.keys() & run.inventory.hypervisors.keys():
        run.notes.append("The VMs of a hypervisor that did not answer may still run.")
    if bare := [machine.name for machine in run.machines.values() if machine.bare and machine.running]:
        run.notes.append(f"{name_some(bare)}: Kiln could not switch them on again, so shut them down yourself.")
    due = [m for m in _vms(run) if m.running or (m.spec and m.spec.state == "running")]
    return [Turn(Verb.STOP, names, Intent.STOP, down=True) for names in _by_role(due, _STOPPING_ORDER)]


def start_turns(run: Run) -> list[Turn]:
    wanted = [m for m in _vms(run) if (m.spec.state == "running" if m.spec else _is_halted(m))]
    if all(machine.running and not _is_halted(machine) for machine in wanted):
        return []
    return [Turn(Verb.START, names, Intent.START) for names in _by_role(wanted, _STOPPING_ORDER[::-1])]


def guard_stops(run: Run, orders: Sequence[Order]) -> None:
    """Refuse to stop servers unless those that stay are a healthy quorum. Stopping all of them is a shutdown."""
    stopping = _stopping(run, orders)
    if not (run.record.founded and stopping) or stops_every_server(run, orders):
        return
    quorum = _quorum_if_known(run)
    for server in stopping if quorum else ():
        if quorum and server.hostname in quorum.healthy and quorum.stops_without(server.hostname):
            why = quorum.describe_down(server.hostname)
            raise KilnError(f"{server.name}: vm_state: stopping it would lose etcd's quorum: {why}")
        quorum = quorum and quorum.with_down(server.hostname)


def stops_every_server(run: Run, orders: Sequence[Order]) -> bool:
    return 0 < len(_stopping(run, orders)) == sum(server.running for server in run.control_plane)


def _stopping(run: Run, orders: Sequence[Order]) -> list[Machine]:
    states = {order.name: order.spec.state for order in orders if order.spec and order.intent is Intent.CONVERGE}
    return [server for server in run.control_plane if server.running and states.get(server.name) == "stopped"]


def _quorum_if_known(run: Run) -> Quorum | None:
    """Without an API server, stopping and starting a VM may be the only cure."""
    with suppress(KilnError), (steps := early_steps(run)).connect() as api:
        return Quorum.observe(run, steps, api)
    return None


def _vms(run: Run) -> list[Machine]:
    return [machine for machine in run.machines.values() if machine.found and not (machine.bare or machine.ghost)]


def _is_halted(machine: Machine) -> bool:
    return bool(machine.found and machine.found.provenance.halted)


def _by_role(machines: Sequence[Machine], roles: Sequence[Role]) -> list[tuple[str, ...]]:
    return [names for role in roles if (names := tuple(machine.name for machine in machines if machine.role is role))]

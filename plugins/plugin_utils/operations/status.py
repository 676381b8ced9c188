"""How the cluster stands, from whichever of its parts answer. Changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from ...module_utils.changes import Kind
from ...module_utils.errors import KilnError
from ..addons.standing import Row as AddonRow
from ..addons.standing import State
from ..inventory.specs import Role
from ..kubernetes.api import describe_errors
from ..kubernetes.credentials import expiry
from ..kubernetes.kubeconfig import Kubeconfig
from ..kubernetes.nodes import Node, list_nodes
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.access import has_ssh
from ..nodes.system import System, ask_systems
from ..output import table
from ..planning.copies import describe_ghost
from ..state.folder import KUBECONFIG
from .addons import addon_rows
from .shelf import shelved
from .steps import NodeState, member_steps

STATUS_FORMAT = 1
_SOON = timedelta(days=30)
_STRAY = "not in the inventory"


@dataclass
class Row:
    """None is what does not apply, or cannot be told now."""

    node: str
    hypervisor: str | None = None
    power: str | None = None  # running, stopped or absent.
    address: str | None = None
    role: str | None = None
    version: str | None = None
    ready: bool | None = None
    credentials_expire: str | None = None
    pending: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NewestBackup:
    file: str
    created: str
    age_seconds: int

    def __str__(self) -> str:
        days, hours = divmod(self.age_seconds // 3600, 24)
        age = f"{days} d {hours} h" if days else f"{hours} h {self.age_seconds // 60 % 60} min"
        return f"{age} old, {self.file}"


@dataclass
class Status:
    cluster: str
    distribution: str
    founded: bool
    kubeconfig_expires: str | None = None
    nodes: list[Row] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    addons: list[AddonRow] = field(default_factory=list)
    backup: NewestBackup | None = None
    drift: list[str] = field(default_factory=list)  # All that is not as it should be, the problems included.

    def as_data(self) -> dict[str, Any]:
        return {"format": STATUS_FORMAT, **asdict(self)}

    def __str__(self) -> str:
        header = ("NODE", "HYPERVISOR", "POWER", "ADDRESS", "ROLE", "VERSION", "READY", "EXPIRES", "PENDING")
        rows = [[_cell(value) for value in asdict(row).values()] for row in self.nodes]
        expires = f", kubeconfig valid until {self.kubeconfig_expires}" if self.kubeconfig_expires else ""
        heading = f"Cluster {self.cluster} ({self.distribution if self.founded else 'no Kubernetes'}{expires})"
        addons = [[_cell(value) for value in asdict(row).values()] for row in self.addons]
        listed = table([("NAME", "TYPE", "NAMESPACE", "VERSION", "STATE", "READY"), *addons]) if addons else ""
        backup = f"Newest backup: {self.backup or 'none'}" if self.founded else ""
        return "\n\n".join(filter(None, [heading, table([header, *rows]), listed, backup, "\n".join(self.problems)]))


def gather(run: Run) -> Status:
    status = Status(run.cluster.name, run.cluster.distribution, run.record.founded)
    status.problems += [f"{name} did not answer: {why}" for name, why in run.unobserved.items()]
    if kubeconfig := Kubeconfig.parse(run.state.read(KUBECONFIG)):
        status.kubeconfig_expires = _day(expiry(kubeconfig.credentials.cert))
    states, nodes, unready = _ask_cluster(run, status)
    status.problems += [describe_ghost(machine) for machine in run.machines.values() if machine.ghost]
    if rotating := run.record.rotating:
        status.problems.append(f"the rotation of {', '.join(rotating.subjects)} is unfinished; run rotate again")
    systems = ask_systems(run, [machine for machine in run.machines.values() if machine.reached], "look")[0]
    for machine in run.machines.values():
        if machine.selected and (machine.exists or not machine.leaving):
            row = _row(machine, states.get(machine.name, NodeState()), systems.get(machine.name, System()))
            if nodes is not None and machine.role is not Role.VM:
                _add_node(row, nodes.get(machine.hostname), trusted=machine.name not in unready)
            status.nodes.append(row)
    # Without secrets there is no roster.
    for spec in () if run.machines else run.inventory.nodes.values():
        power = None if run.unobserved else "absent"
        status.nodes.append(Row(spec.name, power=power, address=spec.address, role=spec.role.value))
    known = {machine.hostname for machine in run.machines.values() if machine.exists or not machine.leaving}
    for name, node in (nodes or {}).items():
        if name not in known and not run.limited:
            status.nodes.append(Row(name, version=node.version, ready=node.ready, pending=[_STRAY]))
    if found := next((each for each in shelved(run) if run.known_secrets and each.owner() == run.secrets.id), None):
        age = max(datetime.now(UTC) - found.created, timedelta())
        status.backup = NewestBackup(str(found.file), found.created.isoformat(), int(age.total_seconds()))
    status.drift = list(_drift(run, status))
    return status


def _drift(run: Run, status: Status) -> Iterator[str]:
    yield from status.problems
    if status.distribution != "none" and not status.founded:
        yield "the cluster has no Kubernetes yet"
    if _ends_soon(status.kubeconfig_expires):
        yield f"the kubeconfig expires on {status.kubeconfig_expires}"
    for row in status.nodes:
        spec, machine = run.inventory.nodes.get(row.node), run.machines.get(row.node)
        reasons = [f"pending: {', '.join(row.pending)}"] if row.pending else []
        if spec and row.power and row.power != spec.state:
            reasons.append(f"is {row.power}, not {spec.state}")
        elif machine and machine.awaited and has_ssh(machine) and not machine.reached:
            reasons.append("does not answer over SSH")
        if spec and spec.state == "running" and row.ready is False:
            reasons.append("is not Ready")
        if _ends_soon(row.credentials_expire):
            reasons.append(f"its certificates expire on {row.credentials_expire}")
        yield from (f"{row.node}: {reason}" for reason in reasons)
    for addon in status.addons:
        if addon.state not in (State.CURRENT, State.GONE, State.HANDED_OVER, State.UNLISTED):
            yield f"{addon.type} {addon.name}: {addon.state}"
        elif addon.state == State.CURRENT and not addon.ready:
            yield f"{addon.type} {addon.name}: is not ready"


def _ends_soon(day: str | None) -> bool:
    return day is not None and day < (datetime.now(UTC) + _SOON).date().isoformat()


def _ask_cluster(run: Run, status: Status) -> tuple[dict[str, NodeState], dict[str, Node] | None, set[str]]:
    """What the nodes say, what the API says if it answers, and the machines whose Ready is not to be believed."""
    steps, states, problems = member_steps(run), {}, status.problems
    if steps is None:
        return {}, None, set()
    try:
        states = steps.observe([m for m in run.members if m.running and (m.selected or m.role is Role.CONTROL_PLANE)])
        problems += [f"{name} did not answer: {state.error}" for name, state in states.items() if state.error]
        with steps.connect() as api:
            ready, errors = api.health()
            if not ready:
                raise KilnError(describe_errors(errors) or "no control-plane node is running")
            problems += [f"the API server of {name} is not ready: {why}" for name, why in errors.items()]
            status.addons = addon_rows(steps, api)
            return states, list_nodes(api), set(errors)
    except KilnError as error:
        problems.append(f"the Kubernetes API cannot be asked: {error}")
        return states, None, set()


def _row(machine: Machine, state: NodeState, system: System) -> Row:
    power = "running" if machine.running else "stopped" if machine.exists else "absent"
    pending = {
        "changes": machine.pending(Kind.LIVE),
        "restart": machine.pending(Kind.RESTART) or state.restart,
        "rebuild": machine.pending(Kind.REBUILD) or state.rebuild,
        "move": machine.pending(Kind.MOVE),
        "reboot": system.reboot,
        "start": machine.halted,
        "upgrade": state.upgrades,
        "refused change": machine.pending(Kind.REFUSED),
        "removal": machine.leaving,
        _STRAY: machine.spec is None,
    }
    return Row(
        machine.name,
        machine.hypervisor,
        power if machine.hypervisor else None,
        machine.address,
        machine.role.value,
        "/".join(state.versions.values()) or None,
        credentials_expire=_day(state.expires),
        pending=[word for word, applies in pending.items() if applies],
    )


def _add_node(row: Row, node: Node | None, *, trusted: bool) -> None:
    row.ready = node is not None and node.ready and trusted and row.power not in ("stopped", "absent")
    if node:
        row.version = row.version or node.version or None
        if node.unfinished:
            row.pending.append(f"unfinished {node.unfinished}")


def _day(moment: datetime | None) -> str | None:
    return moment.date().isoformat() if moment else None


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return (", ".join(value) if isinstance(value, list) else str(value or "")) or "-"

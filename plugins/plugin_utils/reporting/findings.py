"""What the cluster says of itself now, from whichever of its parts answer. Changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..inventory.problems import name_some
from ..inventory.specs import Role
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.access import has_ssh
from ..nodes.ssh import Ssh
from ..nodes.waiting import for_each
from ..operations.status import Status, gather
from ..operations.steps import steps_for

_NODES_ASKED = 6
_SYSTEM = '. /etc/os-release; echo "$PRETTY_NAME, $(uname -srm)"'


@dataclass
class Findings:
    status: Status | None = None
    systems: dict[str, str] = field(default_factory=dict)  # By node.
    logs: dict[str, str] = field(default_factory=dict)
    left_out: str = ""


def look(run: Run) -> None:
    """Fill in the findings, and give the unwell nodes an error, so that their consoles are fetched."""
    findings = run.part(Findings)
    findings.status = gather(run)
    ready = {row.node for row in findings.status.nodes if row.ready}
    running = [machine for machine in run.machines.values() if machine.selected and machine.running]
    troubles = {machine.name: _trouble(machine, ready) for machine in running}
    running.sort(key=lambda machine: not troubles[machine.name])
    asked = running[:_NODES_ASKED]
    findings.left_out = name_some(machine.name for machine in running[_NODES_ASKED:])
    for machine in asked:
        machine.error = troubles[machine.name]
    reached = [machine for machine in asked if machine.reached]
    findings.systems = for_each("the system", reached, lambda m: Ssh(run).run(m, _SYSTEM).stdout.strip())[0]
    members = [
        machine for machine in asked if machine.role is not Role.VM and (machine.reached or not has_ssh(machine))
    ]
    if members and (steps := steps_for(run)):
        logs, errors = for_each("the logs", members, steps.diagnose)
        findings.logs = logs | errors


def _trouble(machine: Machine, ready: set[str]) -> str:
    if has_ssh(machine) and not machine.reached:
        return "it does not answer over SSH"
    return "" if machine.role is Role.VM or machine.name in ready else "it is not Ready"

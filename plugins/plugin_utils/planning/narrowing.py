"""Leaves out of a plan what the tags leave out, unless a selected stage builds on it."""

from __future__ import annotations

from ...module_utils.changes import Kind
from ..inventory.problems import Problems
from ..model.run import Run
from ..model.stages import Stage
from ..providers.backend import Plan
from ..providers.table import Phase


def narrow(run: Run, hypervisor: str, plan: Plan, problems: Problems) -> Plan:
    batches = {step: batch for step, batch in plan.batches.items() if step.phase.is_in(run.stages)}
    left_out = [step for step in plan.batches if step not in batches]
    if left_out and any(step.phase is Phase.VMS for step in batches):
        advice = "its VMs build on it, so select the stages hosts and images too"
        problems.add(hypervisor, "tags", f"the step '{left_out[0]}' is due, and was skipped by a tag; {advice}")
    notes = [f"{hypervisor}: left for a run without tags: {', '.join(left_out)}"] if left_out else []
    changes = {
        name: [change for change in listed if Stage.VMS in run.stages or change.kind is not Kind.LIVE]
        for name, listed in plan.changes.items()
    }
    shared = {phase: listed for phase, listed in plan.shared.items() if phase.is_in(run.stages)}
    return Plan(changes, shared, batches, [*plan.notes, *notes])


def check_members_exist(run: Run, problems: Problems) -> None:
    if Stage.KUBERNETES in run.stages and Stage.VMS not in run.stages and run.cluster.distribution != "none":
        for machine in run.members:
            if machine.selected and machine.spec and machine.spec.state == "running" and not machine.running:
                problems.add(machine.name, "tags", "its VM does not run yet; select the stage vms too")

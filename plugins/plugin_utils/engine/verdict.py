"""Success is observed: a role has done its job only if each of its steps has a result, and nothing went wrong."""

from __future__ import annotations

from collections.abc import Sequence

from ...module_utils.errors import KilnError
from ..model.run import Run
from ..model.stages import Stage
from ..nodes.access import has_ssh
from ..operations.addons import addons_are_due
from ..operations.schedule import Schedule
from ..providers.registry import distributions

# A step is named by its action, and by the option that says which part of it runs.
_STEPS = {
    "machines": ("plan",),
    "reach": ("reach",),
    "rolling": ("rolling plan",),
    "addons": ("addons",),
    "backup": ("backup",),
    "adopt": ("adopt",),
    "release": ("release",),
    "rotate": ("rotate begin", "rotate end"),
    "restore": ("restore open", "restore apply"),
}


def kubernetes_roles(run: Run) -> list[str]:
    """Those that the role `kubernetes` runs before the turns."""
    roles = [run.cluster.distribution, *(["addons"] if addons_are_due(run) else [])]
    return [role for role in roles if role != "none"]


def steps_of(run: Run, role: str) -> tuple[str, ...]:
    if role == "kubernetes":
        return tuple(step for each in (*kubernetes_roles(run), "rolling") for step in steps_of(run, each))
    return distributions()[role].role_steps if role in distributions() else _STEPS[role]


def require(run: Run, action: str, roles: Sequence[str]) -> None:
    """Refuse an action that would find nothing to work on, and so pass in silence."""
    for name, distribution in distributions().items():
        if action.partition("_")[0] == name != run.cluster.distribution and distribution.role_steps:
            raise KilnError(
                f"cluster_distribution: is {run.cluster.distribution}, so the role {name} has nothing to do; "
                "use the role kiln.cluster.kubernetes, which picks the right one"
            )
    has_logins = any(has_ssh(machine) and machine.running for machine in run.machines.values())
    needed = [role for role in roles if role != "reach" or has_logins]
    if lacking := [f"kiln.cluster.{role}" for role in needed if _STEPS[role][0] not in run.results]:
        raise KilnError(f"Kiln has not looked at the nodes yet; run the role {lacking[0]} before this one")


def skipped(run: Run, role: str, *, ever: bool = False) -> list[str]:
    """What was due in the role and has no result: since its last verdict, or `ever`."""
    is_due = {"reach": bool(run.stages & {Stage.VMS, Stage.KUBERNETES}), "machines": True}
    if not is_due.get(role, Stage.KUBERNETES in run.stages):
        return []
    mark = f"verdict {role}"
    since = len(run.results) - run.results[::-1].index(mark) if mark in run.results and not ever else 0
    steps = [step for step in steps_of(run, role) if step not in run.results[since:]]
    if "rolling plan" in steps_of(run, role) and run.may_change and not run.failures:
        steps += ["rolling plan"] if run.part(Schedule).sequel else []
        steps += [*run.part(Schedule).ahead[:1], *(["record"] if run.records.stale else [])]
    elif role == "rotate" and run.may_change and run.records.stale and not run.failures:
        steps.append("record")
    run.results.append(mark)
    return [f"the step '{step}' of the role {role} was skipped" for step in steps]

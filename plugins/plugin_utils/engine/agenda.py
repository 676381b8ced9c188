"""The few plain facts by which playbooks choose their next step."""

from __future__ import annotations

from typing import Any

from ..model.run import Run
from ..nodes.doubts import Doubts
from ..operations.schedule import Schedule, rebuilt_in


def agenda_of(run: Run) -> dict[str, Any]:
    machines = run.machines.values()
    turns = [] if run.check_mode else run.part(Schedule).turns
    return {
        "leads": _leads(run),
        "distribution": run.cluster.distribution,
        "busy": {name: run.inventory.hypervisors[name].kind for name in run.busy},
        "busy_kinds": sorted({run.inventory.hypervisors[name].kind for name in run.busy}),
        "destroy_is_unproven": run.may_change and not (run.gone or run.failures or run.unobserved),
        "record_is_stale": run.record_is_stale,
        "nodes_are_up": any(machine.running or (machine.leaving and machine.exists) for machine in machines),
        "addresses_wanted": any(machine.running and machine.address is None for machine in machines),
        "consoles_wanted": any(machine.error and machine.console is None for machine in machines),
        "addresses_doubted": bool(run.part(Doubts).names),
        "rolls": bool(run.part(Schedule)) and not run.check_mode,
        "to_stage": rebuilt_in(turns),
        "turns": [
            {"title": str(t), "names": list(t.names), "intent": str(t.intent or ""), "boots": t.awaits_boot(run)}
            for t in turns
        ],
    }


def _leads(run: Run) -> list[str]:
    """One selected host per hypervisor, as far as --limit leaves that many."""
    hypervisors = run.inventory.hypervisors
    selected = [name for name in (*hypervisors, *run.inventory.nodes) if name in run.selection]
    return selected[: len(hypervisors)]

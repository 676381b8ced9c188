"""The few plain facts by which playbooks choose their next step."""

from __future__ import annotations

from typing import Any

from .run import Run


def agenda_of(run: Run) -> dict[str, Any]:
    machines = run.machines.values()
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
        **run.memo.get("agenda", {}),
    }


def _leads(run: Run) -> list[str]:
    """One selected host per hypervisor, as far as --limit leaves that many."""
    hypervisors = run.inventory.hypervisors
    selected = [name for name in (*hypervisors, *run.inventory.nodes) if name in run.selection]
    return selected[: len(hypervisors)]

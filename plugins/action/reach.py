"""Writes the SSH files, and logs in to the nodes."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.agenda import Arrivals
from ..plugin_utils.model.run import Run
from ..plugin_utils.nodes.access import hand_over, has_ssh, write_access_files
from ..plugin_utils.nodes.hooks import can_run_hooks, files_for, refuse_hooks_outside
from ..plugin_utils.nodes.reach import reach
from ..plugin_utils.operations.claims import claim


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "names": {"type": "list", "elements": "str", "default": []},
        "wait": {"type": "bool", "default": True},
    }
    NEEDS = ("machines",)

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        if run.known_secrets is None:
            return Outcome()
        names, wait = options["names"], options["wait"]
        scope = [machine for machine in run.machines.values() if machine.name in names or not names]
        awaited = [machine for machine in scope if (machine.answers if names else machine.awaited)]
        refuse_hooks_outside(
            run, files_for("before_kubernetes", awaited if wait else ()), self.place.value("ansible_play_hosts_all")
        )
        # A port is known only after a login. Where a node boots, its user may want to log in while Kiln waits.
        has_ports = any(machine.connection.port for machine in scope)
        is_early = not has_ports or any(machine.fresh for machine in scope)
        changed = write_access_files(run, for_user=is_early and not run.only_looks)
        logins = list(filter(has_ssh, awaited))
        waits, applies = wait and not run.check_mode, wait and run.may_change
        changes = reach(run, logins, wait=waits, apply=applies, before_change=lambda: claim(run))
        changed |= has_ports and write_access_files(run, for_user=not run.only_looks)
        hooks = files_for("before_kubernetes", filter(can_run_hooks, awaited if wait else ()))
        run.keep(Arrivals(hand_over(run, scope), hooks))
        return Outcome(changed or (wait and bool(changes)), changes if wait else {})

"""One phase of a rolling operation."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run
from ..plugin_utils.nodes.access import write_access_files
from ..plugin_utils.nodes.hooks import refuse_hooks_outside
from ..plugin_utils.operations import replacement
from ..plugin_utils.operations.planning import plan, report_restarts
from ..plugin_utils.operations.rolling import await_cluster, close_turn, open_turn
from ..plugin_utils.operations.schedule import Schedule
from ..plugin_utils.operations.steps import member_steps
from ..plugin_utils.reporting.summary import failures


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "phase": {"type": "str", "required": True, "choices": ["plan", "open", "close", "finish"]},
        "turn": {"type": "int", "default": 0},
    }

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        if options["phase"] == "plan":
            return self._plan(run)
        schedule = run.part(Schedule)
        if options["phase"] == "finish":
            schedule.advance("finish")
            if schedule.concludes and (run.operation != "upgrade" or not run.limited) and (steps := member_steps(run)):
                steps.conclude(run.operation)
            if run.operation == "replace" and not schedule.sequel:
                replacement.end(run)
            elif run.operation == "start":
                await_cluster(run)
            elif run.operation == "move":
                write_access_files(run, for_user=True)
            return Outcome(changed=bool(schedule.finale))
        turn = schedule.turns[options["turn"]]
        schedule.advance(f"{options['phase']}: {turn}")
        refuse_hooks_outside(run, turn.names, self.place.value("ansible_play_hosts_all"))
        try:
            (open_turn if options["phase"] == "open" else close_turn)(run, turn)
        except KilnError as error:
            # The play ends here, so the summary cannot tell what else went wrong.
            raise KilnError("\n".join([str(error), *failures(run)])) from None
        return Outcome(changed=True)

    def _plan(self, run: Run) -> Outcome:
        try:
            schedule = plan(run)
        except KilnError as error:
            if run.operation not in ("site", "restore"):
                raise
            # The rest of site.yml has been done, and its summary is still worth having.
            run.failures.append(str(error))
            schedule = Schedule()
        report_restarts(run, schedule)
        if not run.check_mode:
            schedule.start()
        run.keep(schedule)
        return Outcome(changed=bool(schedule), values={"steps": [*map(str, schedule.turns), *schedule.finale]})

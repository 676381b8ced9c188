"""One phase of a rolling operation."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.errors import KilnError
from ..plugin_utils.action import Outcome, RunAction
from ..plugin_utils.operations import replacement
from ..plugin_utils.operations.planning import Schedule, plan, report_restarts
from ..plugin_utils.operations.rolling import close_turn, finish, open_turn
from ..plugin_utils.operations.schedule import rebuilt_in
from ..plugin_utils.run import Run
from ..plugin_utils.summary import failures


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "phase": {"type": "str", "required": True, "choices": ["plan", "open", "close", "finish"]},
        "turn": {"type": "int", "default": 0},
    }

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        if options["phase"] == "plan":
            return self._plan(run)
        schedule: Schedule = run.memo["schedule"]
        if options["phase"] == "finish":
            if schedule.holds_lease:
                finish(run, conclude=run.operation != "upgrade" or not run.limited)
            if run.operation == "replace":
                replacement.end(run)
            return Outcome(changed=bool(schedule.finale))
        try:
            (open_turn if options["phase"] == "open" else close_turn)(run, schedule.turns[options["turn"]])
        except KilnError as error:
            # The play ends here, so the summary cannot tell what else went wrong.
            raise KilnError("\n".join([str(error), *failures(run)])) from None
        return Outcome(changed=True)

    def _plan(self, run: Run) -> Outcome:
        try:
            schedule = plan(run)
        except KilnError as error:
            if run.operation in ("upgrade", "replace"):
                raise
            # The rest of site.yml has been done, and its summary is still worth having.
            run.failures.append(str(error))
            schedule = Schedule()
        report_restarts(run, schedule)
        run.memo["schedule"] = schedule
        turns = [] if run.check_mode else schedule.turns
        run.memo.setdefault("agenda", {}).update(
            rolls=bool(schedule) and not run.check_mode,
            to_stage=rebuilt_in(turns),
            turns=[
                {
                    "title": str(turn),
                    "names": list(turn.names),
                    "intent": str(turn.intent or ""),
                    "boots": turn.awaits_boot(run),
                }
                for turn in turns
            ],
        )
        return Outcome(changed=bool(schedule), values={"steps": [*map(str, schedule.turns), *schedule.finale]})

"""One phase of a rotation."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.opening import require_operation
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations import rotation

_PHASES = {"enter": rotation.enter, "act": rotation.act, "end": rotation.end}


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"phase": {"type": "str", "required": True, "choices": ["begin", *_PHASES]}}

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        require_operation(run, "rotate")
        if options["phase"] == "begin":
            return Outcome(changed=True, values={"steps": rotation.begin(run)})
        if not run.check_mode:
            _PHASES[options["phase"]](run)
        return Outcome(changed=not run.check_mode and options["phase"] == "act")

"""Prints how the cluster stands."""

from __future__ import annotations

import json
from typing import Any

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations.status import gather
from ..plugin_utils.output import say


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        status = gather(run)
        say(f"\n{status}\n")
        if file := run.cluster.settings["cluster_status_file"]:
            try:
                file.write_text(json.dumps(status.as_data(), indent=2) + "\n")
            except OSError as error:
                raise KilnError(
                    f"cluster_status_file: cannot write {file} ({error.strerror}); choose another"
                ) from None
        if status.drift and run.cluster.settings["cluster_fail_on_drift"]:
            raise KilnError(
                "\n- ".join([f"cluster_fail_on_drift: cluster {status.cluster} has drifted:", *status.drift])
            )
        return Outcome(values={"status": status.as_data()})

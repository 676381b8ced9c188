"""Applies the cluster's manifests and charts."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run
from ..plugin_utils.operations.addons import converge_addons
from ..plugin_utils.planning.preview import Preview
from ..plugin_utils.reporting.sensitive import masker_for


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        def mask(text: str) -> str:
            return masker_for(self.place.variables["hostvars"], run.inventory, run.known_secrets)(text)

        changes = converge_addons(run, mask)
        run.part(Preview).addons |= {title for title, listed in changes.items() if listed}
        return Outcome.of(changes)

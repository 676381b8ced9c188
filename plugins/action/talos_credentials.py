"""Writes a Talos cluster's kubeconfig and talosconfig."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.distributions.talos.cluster import work_on
from ..plugin_utils.distributions.talos.readiness import write_credentials
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        return Outcome.of(work_on(run, write_credentials))

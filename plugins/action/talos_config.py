"""Waits for the Talos API of one role's nodes, and brings them to their machine configs."""

from __future__ import annotations

from typing import Any, ClassVar

from ..module_utils.changes import Change
from ..plugin_utils.distributions.talos.cluster import Cluster, work_on
from ..plugin_utils.distributions.talos.configure import configure
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"role": {"type": "str", "required": True, "choices": ["control_plane", "worker"]}}

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        def work(cluster: Cluster) -> dict[str, list[Change]]:
            return configure(cluster, [machine for machine in cluster.awaited if machine.role == options["role"]])

        return Outcome.of(work_on(run, work))

"""Waits until a Talos cluster is ready, and converges its labels and taints."""

from __future__ import annotations

from typing import Any

from ..module_utils.changes import Change
from ..plugin_utils.distributions.talos.cluster import Cluster, work_on
from ..plugin_utils.distributions.talos.readiness import await_cluster, note_secure_boot, note_versions
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        def work(cluster: Cluster) -> dict[str, list[Change]]:
            note_versions(cluster)
            note_secure_boot(cluster)
            return await_cluster(cluster)

        return Outcome.of(work_on(run, work))

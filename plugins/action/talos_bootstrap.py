"""Founds a Talos cluster, unless there is or may be one."""

from __future__ import annotations

from typing import Any

from ..module_utils.changes import Change, creation
from ..plugin_utils.distributions.talos.cluster import Cluster, work_on
from ..plugin_utils.distributions.talos.founding import found_once
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.model.run import Run


class ActionModule(RunAction):
    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        def work(cluster: Cluster) -> dict[str, list[Change]]:
            founder = found_once(cluster)
            return {founder.name: [creation("etcd", "bootstrapped")]} if founder else {}

        return Outcome.of(work_on(run, work))

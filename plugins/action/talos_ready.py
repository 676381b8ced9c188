"""Waits until a Talos cluster is ready, and converges its labels and taints."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.action import Outcome
from ..plugin_utils.distributions.talos.cluster import Cluster, TalosAction, report
from ..plugin_utils.distributions.talos.readiness import await_cluster, note_secure_boot, note_versions


class ActionModule(TalosAction):
    def work(self, cluster: Cluster, options: dict[str, Any]) -> Outcome:
        note_versions(cluster)
        note_secure_boot(cluster)
        return report(await_cluster(cluster))

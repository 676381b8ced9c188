"""Writes a Talos cluster's kubeconfig and talosconfig."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.action import Outcome
from ..plugin_utils.distributions.talos.cluster import Cluster, TalosAction, report
from ..plugin_utils.distributions.talos.readiness import write_credentials


class ActionModule(TalosAction):
    def work(self, cluster: Cluster, options: dict[str, Any]) -> Outcome:
        return report(write_credentials(cluster))

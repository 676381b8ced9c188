"""Waits for the Talos API of one role's nodes, and brings them to their machine configs."""

from __future__ import annotations

from typing import Any, ClassVar

from ..plugin_utils.action import Outcome
from ..plugin_utils.distributions.talos.cluster import Cluster, TalosAction, report
from ..plugin_utils.distributions.talos.configure import configure


class ActionModule(TalosAction):
    OPTIONS: ClassVar = {"role": {"type": "str", "required": True, "choices": ["control_plane", "worker"]}}

    def work(self, cluster: Cluster, options: dict[str, Any]) -> Outcome:
        return report(configure(cluster, [machine for machine in cluster.awaited if machine.role == options["role"]]))

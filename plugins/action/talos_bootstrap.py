"""Founds a Talos cluster, unless there is or may be one."""

from __future__ import annotations

from typing import Any

from ..module_utils.changes import creation
from ..plugin_utils.action import Outcome
from ..plugin_utils.distributions.talos.cluster import Cluster, TalosAction, report
from ..plugin_utils.distributions.talos.founding import found_once


class ActionModule(TalosAction):
    def work(self, cluster: Cluster, options: dict[str, Any]) -> Outcome:
        founder = found_once(cluster)
        return report({founder.name: [creation("etcd", "bootstrapped")]} if founder else {})

# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
name: work
short_description: List the hypervisors that have a step due
description:
  - Gives one item for each hypervisor that the current host leads, and for which the plan has a batch for the step.
  - A task loops over the items and passes each to M(kiln.cluster.batch).
author: The Kiln maintainers (!UNKNOWN)
options:
  _terms:
    description: The kind of hypervisor, then the step.
    required: true
"""

EXAMPLES = """
- name: Create and grow disks
  kiln.cluster.batch:
    module: kiln.cluster.libvirt_overlay_volume
  loop: "{{ query('kiln.cluster.work', 'libvirt', 'disks') }}"
  delegate_to: "{{ item.target }}"
"""

RETURN = """
_raw:
  description: Items with the C(hypervisor) and the C(step), and the C(target) and C(become) to run it with.
  type: list
  elements: dict
"""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils.engine.store import RunStore
from ..plugin_utils.providers.registry import backends


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any], **kwargs: Any) -> list[dict[str, Any]]:
        kind, step = terms
        store = RunStore()
        busy = store.agenda().get("busy", {})
        items = []
        for name, lead in _leads(busy, list(variables["ansible_play_batch"])).items():
            if lead != variables["inventory_hostname"] or busy[name] != kind:
                continue
            work = store.work(name)
            if step in work.routes and not work.error and backends()[kind].is_due(step, work.results):
                route = work.routes[step]
                target = "localhost" if route.on_controller else name
                items.append({"hypervisor": name, "step": step, "target": target, "become": route.become})
        return items


def _leads(hypervisors: Iterable[str], hosts: Sequence[str]) -> dict[str, str]:
    """A hypervisor leads itself. Where --limit leaves it out, the play's other hosts take turns."""
    stand_ins = cycle(reversed(hosts))
    return {name: name if name in hosts else next(stand_ins) for name in hypervisors}

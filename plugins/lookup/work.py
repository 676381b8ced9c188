# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
name: work
short_description: Internal. List the steps that are due on hypervisors
description:
  - Gives one item for each planned step of the phases, on each hypervisor that the current host leads.
  - Kiln's own roles loop over the items and pass each to M(kiln.cluster.batch).
author: The Kiln maintainers (!UNKNOWN)
options:
  _terms:
    description: The kind of hypervisor, then phases or single steps.
    required: true
"""

EXAMPLES = """
- name: Stage base images
  kiln.cluster.batch:
  loop: "{{ query('kiln.cluster.work', 'libvirt', 'images') }}"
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

from ansible.errors import AnsibleError
from ansible.plugins.lookup import LookupBase

from ..plugin_utils.engine.agenda import Agenda
from ..plugin_utils.engine.queue import Work
from ..plugin_utils.engine.store import RunStore
from ..plugin_utils.providers.registry import backends
from ..plugin_utils.providers.table import Step


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any], **kwargs: Any) -> list[dict[str, Any]]:
        kind, *parts = terms
        store = RunStore()
        busy = Agenda.load(store).busy
        if not busy:
            raise AnsibleError(f"Kiln has planned nothing for {kind}; use the role kiln.cluster.machines, which does")
        steps = [step for step in backends()[kind].steps if step.phase in parts or step in parts]
        if not steps:
            raise AnsibleError(f"{kind} has no phase or step named {parts}")
        items = []
        for name, lead in _leads(busy, list(variables["ansible_play_batch"])).items():
            work = Work.load(store, name) if (lead, busy[name]) == (variables["inventory_hostname"], kind) else None
            # No step runs before the earlier ones have results. Whether the later ones are due shows only then.
            if work and work.next_step in steps:
                planned = [step for step in steps[steps.index(work.next_step) :] if step in work.routes]
                items += [_item(work, step, planned[index + 1 :]) for index, step in enumerate(planned)]
        return items


def _item(work: Work, step: Step, following: Sequence[Step]) -> dict[str, Any]:
    route = work.routes[step]
    target = "localhost" if route.on_controller else work.hypervisor
    names = {"hypervisor": work.hypervisor, "step": str(step), "following": list(map(str, following))}
    return {**names, "target": target, "become": route.become}


def _leads(hypervisors: Iterable[str], hosts: Sequence[str]) -> dict[str, str]:
    """A hypervisor leads itself. Where --limit leaves it out, the play's other hosts take turns."""
    stand_ins = cycle(reversed(hosts))
    return {name: name if name in hosts else next(stand_ins) for name in hypervisors}

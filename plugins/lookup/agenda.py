# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
name: agenda
short_description: Internal. Tell Kiln's playbooks what the run needs next
description:
  - Gives one plain fact about the current run, such as V(leads), V(distribution) or V(record_is_stale).
  - Kiln's playbooks and roles use it to choose their next step.
author: The Kiln maintainers (!UNKNOWN)
options:
  _terms:
    description: The fact's name.
    required: true
"""

EXAMPLES = """
- name: Work on the hypervisors
  hosts: "{{ query('kiln.cluster.agenda', 'leads') }}"
  roles: [kiln.cluster.machines]
"""

RETURN = """
_raw:
  description: The fact's items if it is a list, else the fact. Empty before M(kiln.cluster.preflight) has run.
  type: list
"""

from typing import Any

from ansible.plugins.lookup import LookupBase

from ..plugin_utils.engine.agenda import Agenda
from ..plugin_utils.engine.store import RunStore


class LookupModule(LookupBase):
    def run(self, terms: list[str], variables: dict[str, Any] | None = None, **kwargs: Any) -> list[Any]:
        fact = getattr(Agenda.load(RunStore()), terms[0], None)
        return fact if isinstance(fact, list) else [] if fact is None else [fact]

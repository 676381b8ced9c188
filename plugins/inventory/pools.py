# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
name: pools
short_description: Expand counts of nodes into hosts
version_added: 0.1.0
author: The Kiln maintainers (!UNKNOWN)
description:
  - Turns each pool into a group of numbered hosts, whose names, addresses and VMIDs follow from their number.
    Raising a count adds hosts and renumbers none.
  - Reads any YAML file in the inventory whose C(plugin) is C(kiln.cluster.pools).
options:
  plugin:
    description: Marks the file as this plugin's.
    type: str
    required: true
    choices: [kiln.cluster.pools]
  pools:
    description:
      - The pools, by name. Each becomes a group of that name.
      - A pool has a C(count), and may have C(groups) to join, a C(name) pattern, a C(first_number) other than 1,
        a C(first_ip), a C(first_id), C(vars), and an C(ip_variable) to take the address in place of C(vm_ip).
      - Its C(hypervisors) is a host, group or list to spread over. As a map by hypervisor, it gives each its own
        C(count), C(name), C(first_number), C(first_ip), C(first_id) and C(vars).
    type: dict
    required: true
"""

EXAMPLES = r"""
plugin: kiln.cluster.pools
pools:
  servers:
    groups: control_plane
    count: 3
    name: server-{n}
    first_ip: 10.0.0.11/24
  web:
    groups: workers
    hypervisors:
      pve-1: {count: 2, first_ip: 10.0.0.110/24, first_id: 1100, vars: {vm_cpus: 4, vm_memory: 8G}}
      pve-2: {count: 1, first_ip: 10.0.0.120/24, first_id: 1200}
"""

from typing import Any

from ansible.errors import AnsibleError, AnsibleParserError
from ansible.plugins.inventory import BaseInventoryPlugin

from ..module_utils.errors import KilnError
from ..plugin_utils.inventory.pools import NodePool, expand_pools


class InventoryModule(BaseInventoryPlugin):
    NAME = "kiln.cluster.pools"

    def verify_file(self, path: str) -> bool:
        return bool(super().verify_file(path)) and path.endswith((".yml", ".yaml"))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        try:
            self._read_config_data(path)
            for pool in expand_pools(self.get_option("pools")):
                self._add(pool)
        except (KilnError, AnsibleError) as error:
            # Ansible only warns of a source that it cannot parse. Preflight reads this, and stops the run.
            inventory.set_variable("all", "kiln_inventory_error", f"{path}: {error}")
            raise AnsibleParserError(str(error)) from None

    def _add(self, pool: NodePool) -> None:
        self.inventory.add_group(pool.group)
        for parent in pool.parents:
            self.inventory.add_child(self.inventory.add_group(parent), pool.group)
        for name, value in pool.variables.items():
            self.inventory.groups[pool.group].set_variable(name, value)
        for member in pool.members:
            self.inventory.add_host(member.name, group=pool.group)
            for name, value in member.variables.items():
                self.inventory.hosts[member.name].set_variable(name, value)

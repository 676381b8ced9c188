"""A run of a k3s inventory whose VMs all exist and run, with no hypervisor and no node behind it."""

from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.machine import Machine
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.resolving.resolve import Source, resolve
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Secrets

SECRETS = Secrets("lab", "0" * 12, "0" * 64)


def inventory_of(folder, problems, *, servers=1, agents=1, hosts=None, **variables):
    """Nodes are server-N and agent-N. `hosts` has host variables by name."""
    groups = {
        "libvirt_hosts": ["local"],
        "control_plane": [f"server-{number}" for number in range(1, servers + 1)],
        "workers": [f"agent-{number}" for number in range(1, agents + 1)],
    }
    names = [name for group in groups.values() for name in group]

    def variables_of(name):
        common = {"cluster_name": "lab", "vm_image": "debian-13", "vm_bridge": "br0", **variables}
        return {"vm_ip": f"10.0.0.{10 + names.index(name)}/24", **common, **(hosts or {}).get(name, {})}

    return resolve(Source({"all": names, **groups}, variables_of, folder, lambda text, _: text), problems)


def run_of(folder, **inventory):
    problems = Problems()
    resolved = inventory_of(folder, problems, **inventory)
    problems.raise_any()
    run = Run(resolved, "site", frozenset(resolved.nodes), False, False, folder, known_secrets=SECRETS)
    run.records.current = Record(1, founded=True)
    for name, spec in resolved.nodes.items():
        state = {"running": spec.state != "stopped", "leaving": spec.state == "absent", "exists": True}
        run.machines[name] = Machine(name, spec.role, "local", spec, None, address=spec.address, **state)
    return run

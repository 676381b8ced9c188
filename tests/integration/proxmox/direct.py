"""Kiln's planner and the modules' logic against the simulator, without the cost of Ansible in between."""

from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.api import Api
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.directory import Directory
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.survey import survey
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.proxmox.backend import BACKEND
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.identity import load_secrets, owner_of
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.planner import plan_machines
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent

from tests.integration.libvirt.direct import Planned
from tests.integration.proxmox_modules.conftest import IMAGE, Runner
from tests.unit.core.support import resolved


class Cluster:
    """VMs on pve1, from an image that is already there. Change `nodes` or `vars`, and converge again."""

    def __init__(self, folder, pve, nodes, **variables):
        self.folder, self.pve, self.nodes = folder, pve, nodes
        self.vars = {"vm_network": None, "libvirt_networks": None, "vm_boot_timeout": 0, **variables}
        self.vars.setdefault("vm_image", {"volume": IMAGE})

    def plan(self, *, check=False, **extra):
        groups = {"libvirt_hosts": {}, "proxmox_hosts": {"pve1": self.pve.host_vars()}, "vms": self.nodes}
        inventory, problems = resolved(groups, self.vars | extra, self.folder)
        problems.raise_any()
        run = Run(
            inventory, "site", frozenset(self.nodes), False, check, self.folder, "", load_secrets(inventory.cluster)
        )
        pve1, owner = inventory.hypervisors["pve1"], owner_of(run)
        options = BACKEND.survey_batches(inventory, owner, pve1)["survey"]
        results = {"survey": survey(Directory(Api(options)), options)}
        run.surveys["pve1"] = BACKEND.read_survey(inventory, owner, pve1, results)
        plan = plan_machines(run, Intent.CONVERGE, (), problems)
        return Planned(run, plan.batches.get("pve1", {}), plan.changes, "\n".join(problems.warnings))

    def apply(self, **extra):
        planned = self.plan(**extra)
        planned.run.state.create()
        planned.run.state.write("secrets.yml", planned.run.secrets.dumps())
        for batch in planned.batches.values():
            shared = {key: value for key, value in batch.items() if key != "vms" and value is not None}
            assert [job.error for job in Runner(self.pve).jobs(*batch["vms"], **shared) if job.error] == []
        return planned

    def converge(self, **extra):
        """Apply, and check that nothing is left to do."""
        planned = self.apply(**extra)
        assert self.plan(**extra).batches == {}
        return planned

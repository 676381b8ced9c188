"""Kiln's planner and the modules' logic against the simulator, without the cost of Ansible in between."""

from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.api import Api
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.directory import Directory
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.survey import survey
from ansible_collections.kiln.cluster.plugins.plugin_utils.engine.call import find_module
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.proxmox.backend import BACKEND
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.identity import load_secrets, mint_secrets, owner_of
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.planner import (
    plan_destroy,
    plan_machines,
    plan_release,
)
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent

from tests.integration.libvirt.direct import Planned
from tests.integration.proxmox_modules.conftest import IMAGE, Runner
from tests.unit.core.support import resolved

_WHOLE = {"destroy": plan_destroy, "release": plan_release}


class Cluster:
    """VMs on pve1, from an image that is already there. Change `nodes` or `vars`, and converge again."""

    def __init__(self, folder, pve, nodes, **variables):
        self.folder, self.pve, self.nodes = folder, pve, nodes
        self.vars = {"vm_network": None, "libvirt_networks": None, "vm_boot_timeout": 0, **variables}
        self.vars.setdefault("vm_image", {"volume": IMAGE})
        self.token = pve.token

    def survey(self, others=(), *, operation="site", check=False, **extra):
        hosts = {"pve1": self.pve.host_vars(token=self.token)}
        groups = {"libvirt_hosts": {}, "proxmox_hosts": hosts, "vms": self.nodes}
        inventory, problems = resolved(groups, self.vars | extra, self.folder)
        problems.raise_any()
        secrets = load_secrets(inventory.cluster)
        run = Run(inventory, operation, frozenset(self.nodes), False, check, self.folder, "", secrets)
        pve1, owner = inventory.hypervisors["pve1"], owner_of(run)
        options = BACKEND.survey_batches(inventory, owner, pve1, others)["survey"]
        results = {"survey": survey(Directory(Api(options)), options)}
        run.surveys["pve1"] = BACKEND.read_survey(inventory, owner, pve1, results)
        return run, problems

    def plan(self, what=Intent.CONVERGE, *names, **extra):
        """`what` is an intent, `destroy` or `release`."""
        if what is Intent.ADOPT:
            run, problems = self.survey(list(self.nodes), operation="adopt", **extra)
            run.known_secrets = run.known_secrets or mint_secrets(run)
        else:
            run, problems = self.survey(**extra)
        plan = _WHOLE[what](run, problems) if what in _WHOLE else plan_machines(run, what, names, problems)
        return Planned(run, plan.batches.get("pve1", {}), plan.changes, "\n".join(problems.warnings), plan.differences)

    def send(self, planned):
        planned.run.state.create()
        planned.run.state.write("secrets.yml", planned.run.secrets.dumps())
        for step in sorted(planned.batches, key=list(BACKEND.steps).index):
            batch = {key: value for key, value in planned.batches[step].items() if value is not None}
            if "vms" in batch:
                error = "\n".join(job.error for job in Runner(self.pve).jobs(*batch.pop("vms"), **batch) if job.error)
            else:
                result = find_module(step.module).call(batch, check_mode=False, diff=False)
                error = result.get("failed") and result["msg"]
            if error:
                raise KilnError(error)
        return planned

    def apply(self, *what, **extra):
        return self.send(self.plan(*what, **extra))

    def converge(self, **extra):
        """Apply, and check that nothing is left to do."""
        planned = self.apply(**extra)
        assert self.plan(**extra).batches == {}
        return planned

    def others(self, *patterns):
        run, _ = self.survey(patterns, operation="discover")
        return run.surveys["pve1"].others

    def discover(self, *patterns):
        """Make the VMs that can be adopted the inventory's nodes."""
        others = {vm.name: vm for vm in self.others(*patterns) if not vm.refusal}
        self.nodes = {
            name: {
                **vm.variables,
                "vm_state": "running" if vm.running else "stopped",
                "vm_nics": {f"nic{index}": dict(nic) for index, nic in enumerate(vm.nics)},
            }
            for name, vm in others.items()
        }
        return others

    def adopt(self, *patterns):
        self.discover(*patterns)
        return self.apply(Intent.ADOPT)

    def replace(self, name, **extra):
        self.apply(Intent.STAGE, name, **extra)
        self.apply(Intent.REBUILD, name, **extra)
        assert self.plan(**extra).batches == {}

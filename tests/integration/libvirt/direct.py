"""Kiln's planner and modules against a real libvirtd, without the cost of Ansible in between."""

from dataclasses import dataclass
from xml.etree import ElementTree

from ansible_collections.kiln.cluster.plugins.module_utils.changes import as_diff
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.engine.call import find_module
from ansible_collections.kiln.cluster.plugins.plugin_utils.hypervisors.libvirt.backend import BACKEND
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.identity import load_secrets, mint_secrets, owner_of
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.planner import (
    plan_destroy,
    plan_machines,
    plan_release,
)
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent
from ansible_collections.kiln.cluster.plugins.plugin_utils.reporting.summary import summarise

from tests.unit.core.support import resolved

STEPS = {step: step.module for step in BACKEND.steps}


def call(hypervisor, module, *, check=False, **arguments):
    """Run a module's logic here, and return its result."""
    with hypervisor.entered():
        return find_module(module).call({"uri": hypervisor.uri, **arguments}, check_mode=check, diff=True)


def contents(hypervisor):
    """All that the hypervisor holds, for comparing before and after."""
    listings = [hypervisor.virsh(command, "--all", "--name").split() for command in ("list", "net-list", "pool-list")]
    files = hypervisor.run("find", "/var/lib/libvirt/images", "/var/lib/libvirt/qemu/nvram", "-mindepth", "1").split()
    return [
        *map(sorted, listings),
        sorted(files),
        sorted(hypervisor.run("find", "/var/log/libvirt", "-name", "*.console").split()),
    ]


@dataclass
class Planned:
    run: Run
    batches: dict
    changes: dict
    warnings: str
    differences: dict  # From the inventory, of the VMs that are adopted.

    def of(self, name):
        """The kind of each change, by field."""
        return {change.field: change.kind.value for change in self.changes.get(name, ())}

    def diff(self, name, side):
        return as_diff(name, self.changes[name])[side].splitlines()

    @property
    def ending(self):
        """The summary from its counts on, with single spaces."""
        return [" ".join(line.split()) for line in summarise(self.run).partition("Plan: ")[2].splitlines() if line]

    @property
    def notes(self):
        return "\n".join(self.run.notes)


class Cluster:
    """Change `nodes` or `vars`, and converge again."""

    def __init__(self, folder, hypervisor, image, nodes, **variables):
        self.folder = folder
        self.hypervisor = hypervisor
        self.nodes = nodes
        self.group = "vms"
        self.record = Record()
        small = {"vm_memory": "128M", "vm_cpus": 1, "vm_disk": "1G", "libvirt_shutdown_timeout": 5}
        self.vars = {"libvirt_uri": hypervisor.uri, "vm_image": str(image), "vm_state": "stopped", **small, **variables}

    def survey(self, operation, others=(), confirm="", check=False, **extra):
        inventory, problems = resolved({self.group: self.nodes}, self.vars | extra, self.folder)
        problems.raise_any()
        secrets = load_secrets(inventory.cluster)
        run = Run(inventory, operation, frozenset(self.nodes), False, check, self.folder, confirm, secrets)
        run.records.current = self.record
        asked = inventory, owner_of(run), inventory.hypervisors["local"]
        survey = call(self.hypervisor, "libvirt_info", **BACKEND.survey_batches(*asked, others)["survey"])
        run.surveys["local"] = BACKEND.read_survey(*asked, {"survey": survey})
        return run, problems

    def others(self, *patterns):
        """The VMs that match and are not the cluster's, by name."""
        return {vm.name: vm for vm in self.survey("discover", patterns)[0].surveys["local"].others}

    def plan(self, intent="converge", *names, **extra):
        whole = {"destroy": plan_destroy, "release": plan_release}
        operation = intent if intent in (*whole, "adopt") else "site"
        run, problems = self.survey(operation, list(self.nodes) if intent == "adopt" else (), **extra)
        if intent == "adopt":
            run.known_secrets = mint_secrets(run)
        plan = whole[intent](run, problems) if intent in whole else plan_machines(run, Intent(intent), names, problems)
        return Planned(run, plan.batches.get("local", {}), plan.changes, "\n".join(problems.warnings), plan.differences)

    def apply(self, *arguments, until=None, **extra):
        """Plan and apply; with `until`, stop before that step as if killed."""
        planned = self.plan(*arguments, **extra)
        if planned.run.known_secrets:
            planned.run.state.create()
            planned.run.state.write("secrets.yml", planned.run.secrets.dumps())
        assert planned.batches.keys() <= STEPS.keys()
        results = {}
        for step, module in STEPS.items():
            if step == until:
                break
            if step in planned.batches:
                results[step] = call(self.hypervisor, module, **BACKEND.finalise(step, planned.batches[step], results))
                if results[step].get("failed"):
                    raise KilnError(results[step]["msg"])
        return planned

    def converge(self, **extra):
        """Apply, and check that nothing is left to do."""
        planned = self.apply(**extra)
        assert self.plan(**extra).batches == {}
        return planned

    def xml(self, name, *flags):
        return ElementTree.fromstring(self.hypervisor.virsh("dumpxml", name, *flags))

    def volumes(self, pattern="*"):
        return sorted(self.hypervisor.path("/var/lib/libvirt/images/lab").glob(pattern))

    def inside(self, volume):
        """A volume's path as the hypervisor sees it."""
        return f"/var/lib/libvirt/images/lab/{volume.name}"

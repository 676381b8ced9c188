"""Kiln's planner and modules against several hypervisors of one kind, without the cost of Ansible in between."""

from ansible_collections.kiln.cluster.plugins.module_utils.changes import Kind
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.run import Run
from ansible_collections.kiln.cluster.plugins.plugin_utils.nodes.access import write_access_files
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations import claims, rotation
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.planning import plan as plan_turns
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.identity import load_secrets, owner_of
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.orders import Moves
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.planner import (
    inspect_machines,
    plan_destroy,
    plan_machines,
    take_effect,
)
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent

from tests.unit.core.support import resolved


class Estate:
    """A subclass has `kind`, `backend` and `call(hypervisor, step, arguments)`, which raises KilnError on failure."""

    def __init__(self, folder, hosts, nodes, **variables):
        self.folder, self.hosts, self.nodes, self.vars = folder, hosts, nodes, variables
        self.group = "vms"

    def survey(self, operation="site", run=None, **extra):
        if run is None:
            groups = {"libvirt_hosts": {}, f"{self.kind}_hosts": self.hosts, self.group: self.nodes}
            inventory, problems = resolved(groups, self.vars | extra, self.folder)
            problems.raise_any()
            run = Run(
                inventory,
                operation,
                frozenset(self.nodes),
                False,
                False,
                self.folder,
                "",
                load_secrets(inventory.cluster),
            )
        run.surveys, run.unobserved = {}, {}
        for name, hypervisor in run.inventory.hypervisors.items():
            asked = run.inventory, owner_of(run), hypervisor
            step, arguments = next(iter(self.backend.survey_batches(*asked).items()))
            try:
                run.surveys[name] = self.backend.read_survey(*asked, {step: self.call(name, step, arguments)})
            except KilnError as error:
                run.unobserved[name] = str(error)
        for survey in run.surveys.values():
            run.unobserved |= {place: "offline" for place, ids in survey.hidden.items() if ids}
        return run

    def apply(self, run, intent, *names):
        plan = plan_destroy(run, Problems()) if intent == "destroy" else plan_machines(run, intent, names, Problems())
        run.state.create()
        run.state.write("secrets.yml", run.secrets.dumps())
        for name, batches in plan.batches.items():
            results = {}
            for step in (step for step in self.backend.steps if step in batches):
                results[step] = self.call(name, step, self.backend.finalise(step, batches[step], results))
        take_effect(run, plan.effects, ())
        write_access_files(run, for_user=True)
        return plan

    def site(self, **extra):
        """Gives the run."""
        self.apply(run := self.survey(**extra), Intent.CONVERGE)
        return run

    def destroy(self, **extra):
        claims.refuse_if_claimed(run := self.survey("destroy", **extra))
        self.apply(run, "destroy")
        claims.withdraw(run)

    def has_work(self):
        return plan_machines(self.survey(), Intent.CONVERGE, (), Problems()).has_work

    def is_settled(self):
        return not self.has_work() and not self.pending()

    def pending(self, kind=Kind.MOVE, **extra):
        """The fields that need that kind of change, by node."""
        inspect_machines(run := self.survey("status", **extra))
        fields = {name: [change.field for change in m.pending(kind)] for name, m in run.machines.items()}
        return {name: listed for name, listed in fields.items() if listed}

    def turns(self, operation, **extra):
        claims.refuse_if_claimed(run := self.survey(operation, **extra))
        inspect_machines(run)
        return run, plan_turns(run).turns

    def roll(self, operation, **extra):
        """The hypervisors' part of the turns. Gives those as one text."""
        run, turns = self.turns(operation, **extra)
        if moving := [name for name, move in run.part(Moves).items() if move.passage.copies]:
            self.apply(self.survey(run=run), Intent.STAGE_MOVE, *moving)
        for turn in turns:
            self.apply(self.survey(run=run), turn.intent, *turn.names)
        claims.withdraw(run)
        return "\n".join(map(str, turns))

    def rotate(self):
        """The secrets' and the marks' part of it. The nodes are taken to have done theirs."""
        inspect_machines(run := self.survey("rotate", cluster_rotate="all"))
        for machine in run.machines.values():
            machine.reached = machine.running
        rotation.begin(run)
        for _ in (progress := run.part(rotation.Progress)).ahead:
            rotation.enter(run)
            self.apply(self.survey(run=run), Intent.RECORD)
            progress.acted = True
        rotation.end(run)
        self.apply(self.survey(run=run), Intent.RECORD)
        claims.withdraw(run)

    def replace(self, name, **extra):
        for intent in (Intent.STAGE, Intent.REBUILD):
            self.apply(self.survey("replace", **extra), intent, name)

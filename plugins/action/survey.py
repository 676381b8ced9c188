"""Queues the batches that only ask."""

from __future__ import annotations

import glob
from typing import Any, ClassVar

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.queue import queue
from ..plugin_utils.inventory.specs import HypervisorSpec
from ..plugin_utils.model.run import Run
from ..plugin_utils.nodes.guests import address_batches, console_batches
from ..plugin_utils.planning.bare import look_at_bare
from ..plugin_utils.planning.identity import owner_of
from ..plugin_utils.providers.backend import Batches
from ..plugin_utils.providers.registry import backends
from ..plugin_utils.providers.table import Phase


class ActionModule(RunAction):
    OPTIONS: ClassVar = {
        "of": {"type": "str", "default": "hypervisors", "choices": ["hypervisors", "addresses", "consoles"]},
        "wait": {"type": "bool", "default": True},
    }
    NEEDS = ()

    def begin(self, options: dict[str, Any]) -> Run:
        """The role `machines` opens a run of its own where `preflight` has not."""
        implied = "destroy" if self.place.value("machines_intent") == "destroy" else "site"
        return self.store.remains()[0] or self.place.open(self.store, self.place.value("preflight_operation", implied))

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        if options["of"] == "addresses":
            batches = address_batches(run, wait=options["wait"] and not run.check_mode)
        elif options["of"] == "consoles":
            batches = console_batches(run)
        else:
            batches = {name: _survey(run, hypervisor) for name, hypervisor in run.inventory.hypervisors.items()}
            look_at_bare(run)
        queue(self.store, run, batches)
        return Outcome()


def _survey(run: Run, hypervisor: HypervisorSpec) -> Batches:
    batches = backends()[hypervisor.kind].survey_batches(run.inventory, owner_of(run), hypervisor, _others(run))
    takes_as_found = run.operation in ("destroy", "adopt", "release", "stop")
    may_set_up = run.may_change and not takes_as_found and Phase.SETUP.is_in(run.stages)
    return {step: batch for step, batch in batches.items() if may_set_up or step.phase is not Phase.SETUP}


def _others(run: Run) -> list[str]:
    """The name patterns of the unmarked VMs that the run wants described."""
    if run.operation == "adopt":
        return [glob.escape(node.vm_name) for node in run.inventory.nodes.values() if not node.bare]
    return list(run.cluster.settings["cluster_discover"]) if run.operation == "discover" else []

"""Resolves the inventory and opens the run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ansible.errors import AnsibleError
from ansible.template import trust_as_template

from ..module_utils.errors import KilnError
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.inventory.problems import Problems
from ..plugin_utils.model.run import Run
from ..plugin_utils.output import plain, warn
from ..plugin_utils.planning.identity import load_secrets
from ..plugin_utils.providers.registry import backends, distributions
from ..plugin_utils.resolving.resolve import Source, resolve
from ..plugin_utils.state.lock import lock_for

# Ansible imports this file before it forks a process for each task, and it caches no bytecode for collections.
# Whatever is loaded now is compiled once, not once per task.
backends()
distributions()

_NEED_CONFIRMING = ("destroy", "restore")


class ActionModule(RunAction):
    OPTIONS: ClassVar = {"operation": {"type": "str", "default": "site"}}

    def begin(self, task_vars: dict[str, Any], options: dict[str, Any]) -> Run:
        problems = Problems()
        hostvars = task_vars["hostvars"]
        source = Source(
            plain(task_vars["groups"]), hostvars.__getitem__, _folder(task_vars), partial(self._render, hostvars)
        )
        inventory = resolve(source, problems, needs_nodes=options["operation"] != "destroy")
        for warning in problems.warnings:
            warn(warning)
        if problems.errors:
            self.store.save_rejected(inventory)
        problems.raise_any()
        hosts = {*inventory.nodes, *inventory.hypervisors}
        selection = frozenset(plain(task_vars["ansible_play_hosts_all"])) & hosts
        if not selection:
            raise KilnError("--limit selects none of the cluster's nodes or hypervisors")
        return Run(
            inventory,
            operation=options["operation"],
            selection=selection,
            limited=selection != hosts,
            check_mode=bool(self._task.check_mode),
            scratch_dir=self.store.folder,
            confirm=plain(self._templar.template(task_vars.get("confirm", ""))) or "",
        )

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        name = run.cluster.name
        if run.operation == "destroy" and run.limited:
            raise KilnError(
                "destroy takes the whole cluster, so it refuses --limit; for one node, set vm_state: absent"
            )
        if run.operation in _NEED_CONFIRMING and str(run.confirm).partition("/")[0] != name:
            raise KilnError(f"{run.operation} erases the data of the cluster {name}; to go on, add -e confirm={name}")
        if run.may_change:
            lock_for(run.state, os.getppid())
            run.locked = True
        run.known_secrets = load_secrets(run.cluster)
        return Outcome(values={"nodes": len(run.inventory.nodes), "hypervisors": len(run.inventory.hypervisors)})

    def _render(self, hostvars: Any, host: str, template: str) -> str:
        try:
            variables = {**hostvars.raw_get(host), "hostvars": hostvars}
            templar = self._templar.copy_with_new_env(available_variables=variables)
            return str(plain(templar.template(trust_as_template(template), escape_backslashes=False)))
        except AnsibleError as error:
            raise KilnError(f"the template cannot be rendered: {str(error).splitlines()[0]}") from None


def _folder(task_vars: Mapping[str, Any]) -> Path:
    """The folder of the first inventory source."""
    sources = [Path(plain(source)) for source in task_vars.get("ansible_inventory_sources", ())]
    first = next((source for source in sources if source.exists()), Path.cwd()).absolute()
    return first if first.is_dir() else first.parent

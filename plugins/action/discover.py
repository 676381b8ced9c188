"""Writes an inventory of the VMs that someone else made."""

from __future__ import annotations

import shlex
from collections import ChainMap
from pathlib import Path
from typing import Any

from ..plugin_utils.adoption.discover import Discoverer, Discovery
from ..plugin_utils.adoption.given import copied
from ..plugin_utils.adoption.layout import inventory_files, refuse_to_overwrite, write_folder
from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.engine.opening import require_operation
from ..plugin_utils.inventory.problems import Problems
from ..plugin_utils.model.run import Run
from ..plugin_utils.output import say
from ..plugin_utils.reporting.render_folder import refuse_within

# Unless the inventory has this host, Ansible gives it just the variables of `all`.
_NO_HOST = "localhost"


class ActionModule(RunAction):
    NEEDS = ("machines",)

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        require_operation(run, "discover")
        folder = run.cluster.settings["cluster_discover_dir"] or Path.cwd() / "discovered"
        refuse_within(self.place.inventories, folder, "cluster_discover_dir")
        refuse_to_overwrite(folder)
        source = self.place.source(Problems(), run.operation)
        for_all = ChainMap({"ansible_host": None}, source.variables_of(_NO_HOST))  # type: ignore[arg-type]
        found = Discoverer(run, source, for_all).discover()
        files = self._files(run, found, source.folder)
        if not self._task.check_mode:
            write_folder(folder, files)
        say(self._summary(run, found, folder))
        values: dict[str, Any] = {"path": str(folder), "nodes": list(found.nodes), "unexpressed": found.unexpressed}
        if self._task.diff:
            values["diff"] = [{"after_header": name, "before": "", "after": text} for name, text in files.items()]
        return Outcome(changed=True, values=values)

    def _files(self, run: Run, found: Discovery, old_folder: Path) -> dict[str, str]:
        hostvars = self.place.variables["hostvars"]
        for_all, secrets = copied(hostvars.raw_get(_NO_HOST), old_folder, of_host=False)
        own = {}
        for host in (*run.inventory.hypervisors, *(name for name in found.nodes if name in hostvars)):
            variables, more = copied(hostvars.raw_get(host), old_folder, of_host=True)
            own[host] = {key: value for key, value in variables.items() if for_all.get(key) != value}
            secrets += more
        found.unexpressed += [
            f"{name} may hold a secret, so it is not copied; add it from Ansible Vault" for name in sorted(set(secrets))
        ]
        return inventory_files(found, for_all, run.inventory.hypervisors, own)

    def _summary(self, run: Run, found: Discovery, folder: Path) -> str:
        rows = [f"  {name}: {found.roles[name].value.replace('_', ' ')}" for name in found.nodes]
        left = ["", "Not expressed in it:", *(f"  {line}" for line in found.unexpressed)] if found.unexpressed else []
        heading = f"An inventory {'would be' if self._task.check_mode else 'is'} in {folder}, with:"
        command = shlex.join(["ansible-playbook", "kiln.cluster.adopt", "-i", str(folder), "--check"])
        advice = f"Read it, and keep or change cluster_name: {run.cluster.name}, which is fixed once adopted. Then:"
        return "\n".join(["", heading, *rows, *left, "", advice, f"  {command}", ""])

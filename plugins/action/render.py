"""Writes each node's configs, without their secrets."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.parsing.vault import EncryptedString

from ..plugin_utils.engine.action import Outcome, RunAction
from ..plugin_utils.inventory.problems import Problems
from ..plugin_utils.model.run import Run
from ..plugin_utils.output import say, warn
from ..plugin_utils.reporting.render import render, secrets_among
from ..plugin_utils.reporting.render_folder import RenderFolder, refuse_within


class ActionModule(RunAction):
    NEEDS = ()

    def perform(self, run: Run, options: dict[str, Any]) -> Outcome:
        cluster, problems = run.cluster, Problems()
        path = cluster.settings["cluster_render_dir"] or Path.cwd() / "rendered" / cluster.name
        folder = RenderFolder(path, cluster.name)
        refuse_within(self.place.inventories, path, "cluster_render_dir")
        rendered = render(run, self._secrets(run), problems)
        for warning in problems.warnings:
            warn(warning)
        problems.raise_any()
        others = {node.vm_name for node in run.inventory.nodes.values() if node.state != "absent"} - rendered.keys()
        edits = folder.converge(rendered, others, check_mode=run.check_mode)
        say(f"{sum(map(len, rendered.values()))} files in {path}; {len(edits)} changed")
        values: dict[str, Any] = {"path": str(path), "files": [edit.name for edit in edits]}
        if self._task.diff:
            values["diff"] = [
                {"before_header": e.name, "after_header": e.name, "before": e.before or "", "after": e.after or ""}
                for e in edits
            ]
        return Outcome(bool(edits), values=values)

    def _secrets(self, run: Run) -> set[str]:
        hostvars = self.place.variables["hostvars"]
        found: set[str] = set()
        for host in (*run.inventory.nodes, *run.inventory.hypervisors):
            vaulted = [key for key, value in hostvars.raw_get(host).items() if isinstance(value, EncryptedString)]
            found.update(secrets_among(host, hostvars[host], vaulted))
        return found

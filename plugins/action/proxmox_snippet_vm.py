"""Talks to Proxmox from the controller, and opens the task's connection only to write snippets.

So a token is all that an ISO seed needs, and snippets need nothing on the node but Python.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from ansible.errors import AnsibleError
from ansible.plugins.action import ActionBase

from ..module_utils.changes import as_diff
from ..module_utils.errors import KilnError
from ..module_utils.proxmox.api import Api
from ..module_utils.proxmox.directory import Directory
from ..module_utils.proxmox.jobs import Job, Jobs
from ..module_utils.proxmox.wanted import ARGUMENT_SPEC, VM_OPTIONS, Wanted
from ..plugin_utils.output import plain, say, warn


class ActionModule(ActionBase):
    OPTIONS = ARGUMENT_SPEC

    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        _, validated = self.validate_argument_spec(
            self.OPTIONS,
            required_one_of=[("name", "vms")],
            mutually_exclusive=[(name, "vms") for name in VM_OPTIONS],
        )
        options = plain(validated)
        try:
            wanted = Wanted.parse_all(options)
            jobs = Jobs(
                Directory(Api(options, progress=say, warn=warn)),
                partial(self._write_snippets, task_vars or {}),
                storage_concurrency=options["storage_concurrency"],
                reserved_vmids=[*options["reserved_vmids"], *(each.vmid for each in wanted if each.vmid)],
            )
            return self._result(jobs.run(wanted, self._task.check_mode), single=options["vms"] is None)
        except KilnError as error:
            return {"failed": True, "msg": str(error)}
        finally:
            self.cleanup()

    def _write_snippets(self, task_vars: dict[str, Any], contents: Mapping[str, str]) -> set[str]:
        snippets = [{"path": path, "content": content} for path, content in contents.items()]
        try:
            result = self._execute_module("kiln.cluster.proxmox_snippet", {"snippets": snippets}, task_vars=task_vars)
        except AnsibleError as error:
            result = {"failed": True, "msg": str(error)}
        if result.get("failed"):
            reason = " ".join(str(result.get(key) or "").strip() for key in ("msg", "module_stderr")).strip()
            raise KilnError(f"cannot write its snippets over Ansible's connection to the node: {reason}")
        return {path for path, report in zip(contents, result["snippets"], strict=True) if report["changed"]}

    def _result(self, jobs: list[Job], *, single: bool) -> dict[str, Any]:
        reports = [
            {
                "name": job.wanted.name,
                "changed": job.acts,
                "changes": [str(change) for change in job.changes],
                **({"vmid": job.vm.vmid, "node": job.vm.node} if job.vm else {}),
            }
            for job in jobs
        ]
        result: dict[str, Any] = reports[0] if single else {"vms": reports, "changed": any(job.acts for job in jobs)}
        if self._task.diff:
            result["diff"] = [as_diff(job.wanted.name, job.changes) for job in jobs if job.changes]
        if errors := [f"{job.wanted.name}: {job.error}" for job in jobs if job.error]:
            result.update(failed=True, msg="\n".join(errors))
        return result

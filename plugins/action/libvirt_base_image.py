"""Brings images that are files on the controller to the host that runs the module."""

from __future__ import annotations

import os
import posixpath
import shlex
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean

from ..module_utils.errors import KilnError
from ..module_utils.images.checksums import resolve_checksum
from ..module_utils.images.source import file_name, is_url
from ..plugin_utils.engine.call import ModuleCaller
from ..plugin_utils.output import plain

_MODULE = "kiln.cluster.libvirt_base_image"


class ActionModule(ModuleCaller):
    _folder: str | None = None

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        arguments = plain(self._task.args)
        items = arguments.get("images") or [arguments]
        try:
            for item in self._unstaged(arguments, items, task_vars or {}):
                self._deliver(item)
            return self.call_module(_MODULE, arguments, task_vars or {})
        except KilnError as error:
            return {"failed": True, "msg": str(error)}

    @property
    def _is_local(self) -> bool:
        return bool(self._connection.transport == "local")

    def _unstaged(
        self, arguments: dict[str, Any], items: list[dict[str, Any]], task_vars: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """The items that need something from the controller. A dry run spares sending an image that is there."""
        items = [item for item in items if _is_on_controller(item.get("checksum")) or _sends_file(item)]
        if self._task.check_mode or not items or self._is_local:
            return [] if self._task.check_mode else items
        self._task.check_mode = True
        try:
            result = self.call_module(_MODULE, arguments, task_vars)
        finally:
            self._task.check_mode = False
        missing = {report.get("name") for report in result.get("images", [result]) if report.get("changed")}
        return [item for item in items if item.get("name") in missing]

    def _deliver(self, item: dict[str, Any]) -> None:
        if _sends_file(item):
            try:
                item["src"] = str(self._find_needle("files", os.path.expanduser(item["src"])))
            except AnsibleError:
                if not self._is_local:  # There the module says so, and only if it needs the file.
                    raise KilnError(f"there is no file {item['src']} on the controller") from None
        if self._is_local:
            return
        if _is_on_controller(item.get("checksum")):
            digest = resolve_checksum(item["checksum"], file_name(item["src"]))
            item["checksum"] = f"{digest.algorithm}:{digest.value}"
        if _sends_file(item):
            if self._folder is None:
                self.cleanup()  # The dry run's folder.
                self._folder = self._make_tmp_path()
            # Under its own name, by which a checksum list knows it. Two images may share that name.
            own_folder = posixpath.join(self._folder, item["name"])
            self._low_level_execute_command(shlex.join(["mkdir", own_folder]), sudoable=False)
            remote = posixpath.join(own_folder, file_name(item["src"]))
            item["src"] = self._transfer_file(item["src"], remote)
            self._fixup_perms2([self._folder, own_folder, remote])


def _sends_file(item: dict[str, Any]) -> bool:
    wanted = item.get("state", "present") == "present" and item.get("src")
    return bool(wanted and not is_url(item["src"]) and not boolean(item.get("remote_src", False)))


def _is_on_controller(checksum: str | None) -> bool:
    return bool(checksum and os.path.isfile(checksum))

"""Moves VMs from the controller, which alone can talk to two hypervisors at once."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any, ClassVar

from ansible.plugins.action import ActionBase

from ..module_utils.errors import KilnError
from ..module_utils.libvirt.connection import libvirt_errors
from ..plugin_utils.hypervisors.libvirt.access import connected
from ..plugin_utils.hypervisors.libvirt.mover import Mover
from ..plugin_utils.output import plain


class ActionModule(ActionBase):
    OPTIONS: ClassVar = {
        "uri": {"type": "str"},
        "owner": {"type": "str", "required": True},
        "moves": {"type": "list", "elements": "dict", "required": True},
    }
    _requires_connection = False
    _supports_check_mode = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        options = plain(self.validate_argument_spec(self.OPTIONS)[1])
        expected: tuple[type[Exception], ...] = (KilnError, *libvirt_errors())
        errors = []
        for move in options["moves"]:
            try:
                with ExitStack() as stack:
                    connections = {way["name"]: stack.enter_context(connected(way)) for way in move["hosts"]}
                    Mover(move, connections, options["owner"]).run()
            except expected as error:
                errors.append(f"{move['name']}: {error}")
        return {"failed": True, "msg": "\n".join(errors)} if errors else {"changed": True}

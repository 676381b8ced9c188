"""The options and the logic of the module `libvirt_file_volume`."""

from __future__ import annotations

from typing import Any

from ...frame import Call, Module, Options, ResourcePlan, Result
from ..connection import URI_OPTION, connect, libvirt_errors
from ..file_volumes import plan_file_volume
from ..storage import Storage

VOLUME: Options = {
    "name": {"type": "str"},
    "pool": {"type": "str", "default": "default"},
    "content": {"type": "str", "no_log": True},
}


def logic(call: Call) -> Result:
    storage = Storage(connect(call.params["uri"]), check_mode=call.check_mode)

    def plan(item: dict[str, Any]) -> ResourcePlan:
        content = (item["content"] or "").encode()
        return plan_file_volume(storage, item["pool"], item["name"], content.__eq__, lambda: content)

    return call.converge(plan, errors=libvirt_errors())


MODULE = Module(logic, URI_OPTION, VOLUME, "volumes")

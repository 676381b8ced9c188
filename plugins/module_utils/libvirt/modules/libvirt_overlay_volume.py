"""The options and the logic of the module `libvirt_overlay_volume`."""

from __future__ import annotations

from ...frame import Call, Module, Options, Result
from ..connection import IN_USE_OPTION, URI_OPTION, connect, libvirt_errors
from ..overlays import Overlays
from ..storage import Storage

VOLUME: Options = {
    "name": {"type": "str"},
    "pool": {"type": "str", "default": "default"},
    "base": {"type": "str"},
    "size": {"type": "str"},
    "format": {"type": "str", "choices": ["qcow2", "raw"], "default": "qcow2"},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "despite": {"type": "list", "elements": "str"},
}


def logic(call: Call) -> Result:
    overlays = Overlays(Storage(connect(call.params["uri"]), check_mode=call.check_mode), call.params["in_use"])
    return call.converge(overlays.plan, workers=4, errors=libvirt_errors())


MODULE = Module(logic, {**URI_OPTION, **IN_USE_OPTION}, VOLUME, "volumes")

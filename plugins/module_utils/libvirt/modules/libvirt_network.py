"""The options and the logic of the module `libvirt_network`."""

from __future__ import annotations

from functools import partial

from ...frame import Call, Module, Options, Result
from ..connection import IN_USE_OPTION, OWNER_OPTION, URI_OPTION, connect, libvirt_errors
from ..networks import plan_network

HOST: Options = {
    "ip": {"type": "str", "required": True},
    "name": {"type": "str"},
    "mac": {"type": "str"},
    "static": {"type": "bool"},
}
RANGE: Options = {"start": {"type": "str", "required": True}, "end": {"type": "str", "required": True}}
NETWORK: Options = {
    "name": {"type": "str"},
    "cidr": {"type": "str"},
    "cidr6": {"type": "str"},
    "gateway": {"type": "str"},
    "dhcp": {"type": "bool", "default": True},
    "dhcp_range": {"type": "dict", "options": RANGE},
    "domain": {"type": "str"},
    "local_only": {"type": "bool", "default": True},
    "hosts": {"type": "list", "elements": "dict", "options": HOST},
    "state": {"type": "str", "choices": ["present", "absent", "adopted", "released"], "default": "present"},
}


def logic(call: Call) -> Result:
    uri, owner, in_use = (call.params[name] for name in ("uri", "owner", "in_use"))
    return call.converge(partial(plan_network, connect(uri), uri, owner, in_use, call.warn), errors=libvirt_errors())


MODULE = Module(logic, {**URI_OPTION, **OWNER_OPTION, **IN_USE_OPTION}, NETWORK, "networks")

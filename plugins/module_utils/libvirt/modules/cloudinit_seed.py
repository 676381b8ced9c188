"""The options and the logic of the module `cloudinit_seed`."""

from __future__ import annotations

from functools import cache
from typing import Any

from ansible.module_utils.basic import missing_required_lib

from ...errors import KilnError
from ...firstboot.iso import HAS_PYCDLIB, build_iso, read_iso
from ...firstboot.seed_file import plan_seed_file, seed_files
from ...frame import Call, Module, Options, ResourcePlan, Result
from ..connection import URI_OPTION, connect, libvirt_errors
from ..file_volumes import plan_file_volume
from ..storage import Storage

SEED: Options = {
    "name": {"type": "str", "aliases": ["path"]},
    "pool": {"type": "str"},
    "user_data": {"type": "str", "no_log": True},
    "meta_data": {"type": "raw"},
    "network_config": {"type": "raw"},
    "vendor_data": {"type": "str", "no_log": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
}


def logic(call: Call) -> Result:
    if not HAS_PYCDLIB:
        raise KilnError(missing_required_lib("pycdlib"))
    storage = cache(lambda: Storage(connect(call.params["uri"]), check_mode=call.check_mode))

    def plan(item: dict[str, Any]) -> ResourcePlan:
        name, pool = item["name"], item["pool"]
        files = seed_files(item) if item["state"] == "present" else None
        if not pool:
            return plan_seed_file(name, files)
        if files is None:
            return storage().plan_deletion(pool, name, "fail")
        return plan_file_volume(storage(), pool, name, lambda iso: read_iso(iso) == files, lambda: build_iso(files))

    return call.converge(plan, workers=2, errors=libvirt_errors())


MODULE = Module(logic, URI_OPTION, SEED, "seeds")

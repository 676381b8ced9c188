"""The writes that carry out an `Update`, in an order that may be cut short anywhere."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from ..sizes import MIB
from . import files, tasks
from .api import Api, ProxmoxError, TransientError
from .compare import Update
from .properties import DRIVE_KEY, Drive
from .vm import Vm

_SHUTDOWN_SECONDS = 120
_RESIZE_ATTEMPTS = 3
_SLOW = re.compile("got timeout|Could not determine current size")


def apply(api: Api, vm: Vm, update: Update) -> None:
    """All but the stop, after which the VM must be compared again."""
    # The first write fails if someone changed the VM since it was read.
    guard = {"digest": vm.digest}

    def write(method: str, endpoint: str, parameters: Mapping[str, object]) -> None:
        tasks.run(api, method, f"{vm.path}/{endpoint}", {**parameters, **guard})
        guard.clear()

    if update.destroy:
        write("POST", "config", {"delete": ",".join(update.destroy), "force": True})
    stale = {}
    for slot, size in update.grow.items():
        resize = partial(write, "PUT", "resize", {"disk": slot, "size": f"{size // MIB}M"})
        if not _grow(api, vm, slot, size, resize):
            stale[slot] = vm.drives[slot].without_size
    for options in _in_turns({**stale, **update.options}):
        removed = ",".join(key for key, value in options.items() if not value) or None
        # Only a task may take longer than 30 s, as allocating can.
        method = "POST" if any(_may_allocate(key, value) for key, value in options.items()) else "PUT"
        write(method, "config", {**{key: value for key, value in options.items() if value}, "delete": removed})
    if update.pool:
        api.write("PUT", "pools", {"poolid": update.pool, "vms": vm.vmid, "allow-move": True})
    for volume in update.old_files:
        files.delete(api, vm.node, volume)
    if update.ha is False:
        _leave_ha(api, vm)
    if update.start:
        start(api, vm)
    if update.ha:
        state = "started" if update.start or vm.running else "stopped"
        api.write("POST", "cluster/ha/resources", {"sid": f"vm:{vm.vmid}", "state": state})


def _grow(api: Api, vm: Vm, slot: str, size: int, resize: Callable[[], None]) -> bool:
    """False if the volume has that size without the config saying so, as after a resize that timed out."""
    attempts = 0
    while _volume_size(api, vm, vm.drives[slot]) < size:
        attempts += 1
        try:
            resize()
            return True
        except ProxmoxError as error:
            if isinstance(error, TransientError) or attempts == _RESIZE_ATTEMPTS or not _SLOW.search(str(error)):
                raise
    if vm.running:
        api.warn(f"an unfinished resize grew {slot} of VM {vm.vmid}; its guest may see that only after a restart")
    return False


def _volume_size(api: Api, vm: Vm, drive: Drive) -> int:
    try:
        return int(api.get(f"nodes/{vm.node}/storage/{drive.storage}/content/{drive.volume}")["size"])
    except ProxmoxError:
        # Reading it takes Datastore.Audit, which growing it does not.
        return drive.size


def _in_turns(options: dict[str, str]) -> list[dict[str, str]]:
    """Proxmox takes the options of one request in any order, which matters to two of them while drives change."""
    if not any(DRIVE_KEY.fullmatch(key) for key in options):
        return [options] if options else []
    rest = dict(options)
    # Protection forbids removing a drive, and the boot order is edited as drives come and go.
    first = {"protection": rest.pop("protection")} if rest.get("protection") in ("", "0") else {}
    last: dict[str, str] = {key: rest.pop(key) for key in ("boot", "protection") if key in rest}
    return [turn for turn in (first, rest, last) if turn]


def _may_allocate(key: str, value: str) -> bool:
    return DRIVE_KEY.fullmatch(key) is not None and "media=cdrom" not in value


def _leave_ha(api: Api, vm: Vm) -> None:
    try:
        api.write("DELETE", f"cluster/ha/resources/vm:{vm.vmid}")
    except ProxmoxError as error:
        if "not HA managed" not in str(error):  # The manager lists it until its next round.
            raise


def start(api: Api, vm: Vm) -> None:
    _power(api, vm, "start", {}, "running")


def shut_down(api: Api, vm: Vm) -> Vm:
    """Ask the guest to shut down, and pull the plug if it does not."""
    _power(api, vm, "shutdown", {"timeout": _SHUTDOWN_SECONDS, "forceStop": True}, "stopped")
    return replace(vm, running=False, ha="stopped" if vm.is_kept_up else vm.ha)


def pull_plug(api: Api, vm: Vm) -> None:
    _power(api, vm, "stop", {}, "stopped")


def _power(api: Api, vm: Vm, action: str, parameters: Mapping[str, object], status: str) -> None:
    task = tasks.run(api, "POST", f"{vm.path}/status/{action}", parameters)
    if task and task.type.startswith("ha"):
        # For a guest under HA, the task has only filed a request.
        tasks.poll(api, f"HA to {action} VM {vm.vmid}", lambda: _has_followed(api, vm, status))


def _has_followed(api: Api, vm: Vm, status: str) -> bool | None:
    """A VM that is off before the manager has heard of the stop would be started again."""
    current = api.get(f"{vm.path}/status/current")
    state = current.get("ha", {}).get("state", "")
    if state == "error":
        raise ProxmoxError(f"VM {vm.vmid} is in HA's error state; see `ha-manager status`, and disable it once")
    return (current["status"] == status and (status == "running" or state in ("", "stopped", "disabled"))) or None

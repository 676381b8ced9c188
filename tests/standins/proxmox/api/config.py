"""Reading and updating a VM's configuration."""

import re

from .. import cloudinit, drives, pending, properties
from ..access import VM_CONFIG
from ..errors import ApiError, bad_parameters
from ..routing import VM, route

NUMBERS = {"balloon", "ciupgrade", "cores", "cpuunits", "numa", "onboot", "protection", "sockets", "tablet", "template"}
NOT_OPTIONS = {"background_delay", "delete", "digest", "force", "import-working-storage", "revert"}


def _shown(key, value):
    if key == "cipassword":
        return "**********"
    return int(value) if key in NUMBERS else value


@route("GET", VM + "/config")
def read(call):
    vm = call.vm("VM.Audit")
    config = vm.config if call.flag("current") else vm.merged()
    return {**{key: _shown(key, value) for key, value in config.items()}, "digest": vm.digest}


@route("GET", VM + "/pending")
def read_pending(call):
    vm = call.vm("VM.Audit")
    entries = {key: {"key": key, "value": _shown(key, value)} for key, value in vm.config.items()}
    for key, value in vm.pending.items():
        entries.setdefault(key, {"key": key})["pending"] = _shown(key, value)
    for key in vm.pending_delete:
        entries.setdefault(key, {"key": key})["delete"] = 2 if key in vm.forced else 1
    return [*entries.values(), {"key": "digest", "value": vm.digest}]


@route("GET", VM + "/snapshot")
def snapshots(call):
    return [{"name": name, "description": ""} for name in (*call.vm("VM.Audit").snapshots, "current")]


@route("GET", VM + "/snapshot/{snapname}/config")
def snapshot_config(call):
    vm, name = call.vm("VM.Audit"), call.where["snapname"]
    if name not in vm.snapshots:
        raise ApiError(f"snapshot '{name}' does not exist")
    return {key: _shown(key, value) for key, value in vm.snapshots[name].items()}


def rewritten(cluster, vm, key, value):
    """An option as Proxmox stores it."""
    if properties.DRIVE.fullmatch(key):
        return drives.realise(cluster, vm, key, value)
    if re.fullmatch(r"net\d+", key):
        return properties.print_net(properties.parse_net(value))
    if key == "tags":
        return properties.unique_tags(value)
    return value.rstrip() if key == "description" else value


def check_boot_order(text, devices):
    for device in properties.split_list(properties.parse(text).get("order")):
        if device not in devices:
            raise ApiError(f"invalid bootorder: device '{device}' does not exist")


def _prepare(call):
    vm = call.vm(*VM_CONFIG)
    options = {key: value for key, value in call.parameters.items() if key not in NOT_OPTIONS}
    doomed = properties.split_list(call.parameters.get("delete"))
    if not options and not doomed and "revert" not in call.parameters:
        raise ApiError("no options specified")
    if both := set(doomed) & set(options):
        raise bad_parameters({"delete": f"you can't use '-{min(both)}' and '-delete {min(both)}' at the same time"})
    if "skiplock" in options:
        raise bad_parameters({"skiplock": "Only root may use this option."})
    call.token.need_for_options(vm.vmid, vm.pool, {key: vm.config[key] for key in doomed if key in vm.config})
    call.token.need_for_options(vm.vmid, vm.pool, options)
    if "tags" in options:
        call.token.need(f"/vms/{vm.vmid}", "VM.Config.Options", pool=vm.pool)
    drives.check(call, options)
    check_unchanged(call, vm)
    return vm, options, doomed


def check_unchanged(call, vm):
    if call.parameters.get("digest", vm.digest) != vm.digest:
        raise ApiError("checksum mismatch (file change by other user?)")
    vm.check_lock()


@route("PUT", VM + "/config")
def update_now(call):
    vm, options, doomed = _prepare(call)
    with call.cluster.workers.vm_lock(vm.vmid):
        _update(call, vm, options, doomed)


@route("POST", VM + "/config")
def update_in_task(call):
    vm, options, doomed = _prepare(call)

    def work(task):
        with call.cluster.workers.vm_lock(vm.vmid):
            call.cluster.workers.spend_time(task, drives.storages_written(options))
            _update(call, vm, options, doomed)

    return call.fork("qmconfig", vm.vmid, work)


def _update(call, vm, options, doomed):
    """Not atomic: whatever was done before a failure stays."""
    check_unchanged(call, vm)
    order = vm.boot_order()
    for key in properties.split_list(call.parameters.get("revert")):
        vm.pending.pop(key, None)
        vm.pending_delete.discard(key)
    for key in doomed:
        _delete(call, vm, key)
        if key in order:
            order.remove(key)
            vm.pending["boot"] = "order=" + ";".join(order)
    try:
        # Proxmox takes the keys in any order. Here `boot` comes first, which is the order that loses it.
        for key in sorted(options, key=lambda key: (key != "boot", key)):
            _set(call.cluster, vm, key, options, order)
    finally:
        errors = pending.apply(call.cluster, vm)
    if errors:
        raise bad_parameters(errors)


def _set(cluster, vm, key, options, order):
    if vm.pending.get(key) == options[key]:
        return
    if key == "boot":
        check_boot_order(options[key], {*vm.merged(), *options})
    if key in vm.pending and properties.DRIVE.fullmatch(key):
        superseded = properties.parse_drive(vm.pending[key])["file"]
        if superseded != vm.drives().get(key, {}).get("file"):
            drives.detach(cluster, vm, vm.pending[key])
    vm.pending[key] = rewritten(cluster, vm, key, options[key])
    vm.pending_delete.discard(key)
    drive = drives.of({key: vm.pending[key]}).get(key)
    if drive and properties.is_cdrom(drive) and not properties.is_cloudinit(drive) and order and key not in order:
        order.append(key)
        vm.pending["boot"] = "order=" + ";".join(order)


def _delete(call, vm, key):
    is_volume = key.startswith("unused") or properties.DRIVE.fullmatch(key)
    if is_volume and vm.config.get("protection") == "1":
        raise ApiError(f"can't remove drive '{key}' - protection mode enabled")
    vm.pending.pop(key, None)
    if key.startswith("unused") and key in vm.config:
        drives.delete(call.cluster, vm, vm.config[key])
        del vm.config[key]
    elif key in vm.config:
        vm.pending_delete.add(key)
        vm.forced |= {key} if call.flag("force") else set()


@route("PUT", VM + "/resize")
def resize(call):
    vm = call.vm("VM.Config.Disk")
    key, size = call.parameters["disk"], call.parameters["size"]

    def work(task):
        with call.cluster.workers.vm_lock(vm.vmid):
            check_unchanged(call, vm)
            if key not in vm.config or properties.is_cdrom(vm.drives()[key]):
                raise ApiError(f"disk '{key}' does not exist")
            disk = vm.disk(key)
            call.token.need(f"/storage/{disk.volid.partition(':')[0]}", "Datastore.AllocateSpace")
            wanted = properties.parse_size(size.lstrip("+")) + (disk.size if size.startswith("+") else 0)
            if wanted < disk.size:
                raise ApiError("shrinking disks is not supported")
            if wanted == disk.size:
                return
            disk.size = wanted
            call.cluster.faults.fire("task", "volume grown")
            vm.config[key] = properties.print_drive({**vm.drives()[key], "size": properties.print_size(wanted)})

    return call.fork("resize", vm.vmid, work)


@route("PUT", VM + "/cloudinit")
def regenerate_cloudinit(call):
    vm = call.vm("VM.Config.Cloudinit")
    vm.check_lock()
    cloudinit.regenerate(vm)

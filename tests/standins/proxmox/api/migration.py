"""Migration, moving a disk, and the HA manager's resources, after API2/Qemu.pm and QemuMigrate.pm."""

import re

from .. import drives, properties
from ..errors import ApiError, bad_parameters
from ..routing import VM, route
from . import config


def _local_resources(vm):
    keys = (key for key in vm.config if re.fullmatch(r"(usb|hostpci|serial|parallel|virtiofs)\d+", key))
    return [key for key in keys if vm.config[key] != "socket"]


@route("GET", VM + "/migrate")
def precondition(call):
    vm = call.vm("VM.Migrate")
    vm.check_lock()
    others = [name for name in call.cluster.nodes if name != vm.node.name]
    answer = {"running": int(vm.running), "local_resources": _local_resources(vm), "local_disks": []}
    return answer | {"allowed_nodes": others, "not_allowed_nodes": {name: {} for name in others}}


@route("POST", VM + "/migrate")
def migrate(call):
    cluster, vm = call.cluster, call.vm("VM.Migrate")
    target = cluster.nodes.get(call.parameters["target"])
    if target is vm.node:
        raise bad_parameters({"target": "target is local node."})
    if target is None or not target.online:
        raise ApiError(f"no such cluster node '{call.parameters['target']}'")
    vm.check_lock()
    if vm.running and not call.flag("online"):
        raise ApiError("can't migrate running VM without --online")
    mapping = dict(pair.split(":") for pair in properties.split_list(call.parameters.get("targetstorage")))
    for storage in mapping.values():
        call.token.need(f"/storage/{storage}", "Datastore.AllocateSpace")

    def work(task, mapping=mapping, with_disks=call.flag("with-local-disks")):  # noqa: B008
        vm.config["lock"] = "migrate"
        try:
            local = _scan(vm, target, mapping, with_disks)
            cluster.workers.spend_time(task)
            cluster.faults.fire("task", "migration")
            for slot, disk in local.items():
                storage = disk.volid.partition(":")[0]
                _copy(vm, slot, disk, target.storage(mapping.get(storage, storage)))
            vm.node = target
            vm.migrations += 1
        finally:
            del vm.config["lock"]
            vm.ha_state = ""

    def ask_manager(_):
        vm.ha_state = "migrate"
        cluster.workers.fork(call.as_ha_manager(), "qmigrate", vm.vmid, lambda task: work(task, {}, True), vm.node.name)

    return call.fork("hamigrate", vm.vmid, ask_manager) if vm.ha else call.fork("qmigrate", vm.vmid, work)


def _scan(vm, target, mapping, with_disks):
    if devices := _local_resources(vm):
        raise ApiError(f"can't migrate VM which uses local devices: {', '.join(devices)}")
    local = {}
    # A disk that only a pending change has goes along too.
    for slot, drive in sorted((drives.of(vm.pending) | vm.drives()).items(), key=lambda item: item[1]["file"]):
        if drive["file"] == "none" or (storage := vm.node.storage_of(drive["file"])).shared:
            continue
        target.storage(mapping.get(storage.name, storage.name))
        if (disk := vm.node.disk(drive["file"])) is None:
            raise ApiError(f"can't migrate local disk '{drive['file']}': local cdrom image")
        if disk.owner != vm.vmid or "base-" in disk.volid or vm.snapshots:
            raise ApiError(f"can't migrate local disk '{disk.volid}'")
        if vm.running and not with_disks and not properties.is_cloudinit(drive):
            raise ApiError("can't live migrate attached local disks without with-local-disks option")
        local[slot] = disk
    for net in vm.nets().values() if vm.running else ():
        if net["bridge"] not in target.interfaces:
            raise ApiError(f"bridge '{net['bridge']}' does not exist")
    return local


def _copy(vm, slot, disk, storage, disk_format=None):
    """The copy gets the lowest free number, and the data stays the same."""
    section = vm.config if slot in vm.config else vm.pending
    drive = drives.of(section)[slot]
    name = f"vm-{vm.vmid}-cloudinit" if properties.is_cloudinit(drive) else None
    copy = storage.allocate(
        vm.vmid, disk.size, disk_format or (disk.format if storage.path else None), disk.origin, name
    )
    copy.identity = disk.identity
    del vm.node.storage_of(disk.volid).disks[disk.volid]
    section[slot] = properties.print_drive({**drive, "file": copy.volid})
    if slot in vm.pending and section is vm.config:
        vm.pending[slot] = vm.pending[slot].replace(disk.volid, copy.volid)


@route("POST", VM + "/move_disk")
def move_disk(call):
    vm, slot = call.vm("VM.Config.Disk"), call.parameters["disk"]
    storage = vm.node.storage(call.parameters["storage"])
    call.token.need(f"/storage/{storage.name}", "Datastore.AllocateSpace")
    config.check_unchanged(call, vm)
    disk = vm.disk(slot)
    if disk.volid.startswith(f"{storage.name}:"):
        raise ApiError("you can't move to the same storage with same format")
    if any(drive["file"] == disk.volid for kept in vm.snapshots.values() for drive in drives.of(kept).values()):
        raise ApiError("you can't move a disk with snapshots and delete the source")
    assert call.flag("delete"), "the simulator keeps no source"

    def work(task):
        with call.cluster.workers.vm_lock(vm.vmid):
            if slot == "tpmstate0" and vm.running:
                raise ApiError("storage migration failed: cannot move TPM state while VM is running")
            call.cluster.workers.spend_time(task, [storage.name])
            _copy(vm, slot, disk, storage, call.parameters.get("format"))

    return call.fork("qmmove", vm.vmid, work)


@route("POST", "/cluster/ha/resources")
def add_resource(call):
    call.token.need("/", "Sys.Console")
    vm = call.cluster.vms[int(call.parameters["sid"].removeprefix("vm:"))]
    if vm.ha:
        raise ApiError(f"create resource failed: resource ID 'vm:{vm.vmid}' already defined")
    vm.ha, vm.ha_state = True, call.parameters.get("state", "started")


@route("DELETE", "/cluster/ha/resources/{sid}")
def remove_resource(call):
    call.token.need("/", "Sys.Console")
    vm = call.cluster.vms[int(call.where["sid"].removeprefix("vm:"))]
    if not vm.ha:
        raise ApiError(f"cannot delete service 'vm:{vm.vmid}', not HA managed!")
    vm.ha, vm.ha_state = False, ""

"""Creating, cloning and deleting VMs."""

import re
import time
import uuid

from .. import drives, properties
from ..errors import ApiError, bad_parameters
from ..model import Vm
from ..routing import VM, route
from . import config, power

NOT_OPTIONS = {"bwlimit", "import-working-storage", "pool", "start", "storage", "vmid"}


def _need_to_allocate(call, vmid):
    pool = call.parameters.get("pool")
    if pool and pool not in call.cluster.pools:
        raise ApiError(f"Permission check failed (pool '{pool}' does not exist)", 403)
    call.token.need(f"/vms/{vmid}", "VM.Allocate", pool=pool)
    return pool


def _is_unheard_of(call, vmid):
    """Whether another node has taken the id so recently that only the cluster's file system knows."""
    rival = call.cluster.vms.get(vmid)
    return rival and rival.node is not call.node and time.monotonic() - rival.created < call.cluster.sync_seconds


def _write_conflict(call, vmid):
    return f"close (rename) atomic file '/etc/pve/nodes/{call.node.name}/qemu-server/{vmid}.conf' failed: File exists"


def _new_identity():
    return {"smbios1": f"uuid={uuid.uuid4()}", "vmgenid": str(uuid.uuid4())}


def _discard(cluster, vm):
    for storage in vm.node.storages.values():
        for volid in list(storage.disks):
            drives.free(cluster, vm, volid)
    del cluster.vms[vm.vmid]


@route("POST", "/nodes/{node}/qemu")
def create(call):
    cluster, vmid = call.cluster, int(call.parameters["vmid"])
    options = {key: value for key, value in call.parameters.items() if key not in NOT_OPTIONS}
    pool = _need_to_allocate(call, vmid)
    call.token.need_for_options(vmid, pool, options)
    drives.check(call, options)
    if _is_unheard_of(call, vmid):
        raise ApiError(f"unable to create VM {vmid} - {_write_conflict(call, vmid)}")
    if vmid in cluster.vms:
        raise ApiError(f"unable to create VM {vmid} - VM {vmid} already exists on node '{cluster.vms[vmid].node.name}'")
    # Until the task ends, the VM has neither name nor description.
    vm = cluster.vms[vmid] = Vm(vmid, call.node, {"lock": "create"})

    def work(task):
        try:
            cluster.workers.spend_time(task, drives.storages_written(options))
            cluster.faults.fire("task", task.type)
            vm.config = _created_config(call, vm, options)
        except ApiError as error:
            _discard(cluster, vm)
            raise ApiError(f"unable to create VM {vmid} - {error.message}") from None
        vm.pool = pool
        if call.flag("start"):
            try:
                power.boot(cluster, vm)
            except ApiError as error:
                task.log.append(error.message)

    return cluster.workers.fork(call, "qmcreate", vmid, work)


def _created_config(call, vm, options):
    made = {key: config.rewritten(call.cluster, vm, key, options[key]) for key in sorted(options)}
    if "tags" in options and call.cluster.major == 8:
        made["tags"] = options["tags"]
    elif "tags" in options:
        call.token.need(f"/vms/{vm.vmid}", "VM.Config.Options")
    config.check_boot_order(options.get("boot", ""), options)
    bootable = [key for key in made if re.fullmatch(r"(ide|sata|scsi|virtio|net)\d+", key)]
    order = sorted(bootable, key=lambda key: (key.startswith("net"), "media=cdrom" in made[key]))
    return {**_new_identity(), "meta": "creation-qemu=9.2.0", "boot": "order=" + ";".join(order), **made}


@route("POST", VM + "/template")
def make_template(call):
    vm = call.vm("VM.Allocate")

    def work(task):
        vm.config["template"] = "1"
        for key, drive in vm.drives().items():
            storage = vm.node.storages.get(drive["file"].partition(":")[0])
            if not properties.is_cdrom(drive) and storage.has_linked_clones:
                disk = storage.disks.pop(drive["file"])
                disk.volid = re.sub(r"vm-(?=[^/]+$)", "base-", disk.volid)
                storage.disks[disk.volid] = disk
                vm.config[key] = properties.print_drive({**drive, "file": disk.volid})

    return call.fork("qmtemplate", vm.vmid, work)


@route("GET", VM + "/feature")
def feature(call):
    vm = call.vm("VM.Audit")
    storages = [vm.node.storage_of(drive["file"]) for drive in vm.drives().values() if not properties.is_cdrom(drive)]
    can_link = vm.config.get("template") == "1" and all(storage.has_linked_clones for storage in storages)
    return {"hasFeature": int(can_link or call.parameters["feature"] != "clone"), "nodes": list(call.cluster.nodes)}


@route("POST", VM + "/clone")
def clone(call):
    cluster, source, newid = call.cluster, call.vm("VM.Clone"), int(call.parameters["newid"])
    pool = _need_to_allocate(call, newid)
    full = call.flag("full", default=source.config.get("template") != "1")
    target = cluster.nodes.get(call.parameters.get("target", source.node.name))
    _check_clone(call, source, target, full)

    def check_free():
        if newid in cluster.vms and not _is_unheard_of(call, newid):
            raise ApiError(f"unable to create VM {newid}: config file already exists")

    def work(task):
        check_free()
        if newid in cluster.vms:
            raise ApiError(_write_conflict(call, newid))
        vm = cluster.vms[newid] = Vm(newid, source.node, {"lock": "clone"})
        cluster.workers.spend_time(task, [call.parameters["storage"]] if "storage" in call.parameters else [])
        vm.config = _cloned_config(call, source, vm, full)
        vm.node, vm.pool = target, pool

    check_free()
    return call.fork("qmclone", source.vmid, work)


def _check_clone(call, source, target, full):
    if target is None:
        raise ApiError(f"no such cluster node '{call.parameters['target']}'")
    source.check_lock()
    for name in ("storage", "format"):
        if name in call.parameters and not full:
            raise ApiError(f"parameter '{name}' not allowed for linked clones")
    if name := call.parameters.get("storage"):
        if "images" not in source.node.storage(name).content:
            raise bad_parameters({"storage": f"storage '{name}' does not support vm images"})
        if target is not source.node and not source.node.storage(name).shared:
            raise ApiError(f"can't clone to non-shared storage '{name}'")
    for key, drive in source.drives().items():
        if drive["file"] == "none":
            continue
        storage = source.node.storage_of(drive["file"])
        if not properties.is_cdrom(drive):
            call.token.need(f"/storage/{call.parameters.get('storage', storage.name)}", "Datastore.AllocateSpace")
            if not (full or storage.has_linked_clones):
                raise ApiError(f"Linked clone feature is not supported for '{drive['file']}' ({key})")
        if target is not source.node and not storage.shared:
            raise ApiError(f"can't clone VM to node '{target.name}' (VM uses local storage)")
    for key, value in source.config.items():
        call.token.need_for_device(key, value)


def _cloned_config(call, source, vm, full):
    made = {key: value for key, value in source.config.items() if not re.fullmatch(r"template|unused\d+", key)}
    made.update(_new_identity(), name=call.parameters.get("name", f"Copy-of-VM-{source.name}"))
    if "description" in call.parameters:
        made["description"] = call.parameters["description"].rstrip()
    for key, net in source.nets().items():
        made[key] = properties.print_net({**net, "macaddr": None})
    for key, drive in source.drives().items():
        if original := source.node.disk(drive["file"]):
            storage = source.node.storage(call.parameters.get("storage", drive["file"].partition(":")[0]))
            name = f"vm-{vm.vmid}-cloudinit" if properties.is_cloudinit(drive) else None
            origin = original.volid if full or name else f"linked:{original.volid}"
            base = None if full or name else original.volid
            disk = storage.allocate(vm.vmid, original.size, call.parameters.get("format"), origin, name, base)
            made[key] = properties.print_drive({**drive, "file": disk.volid})
    return made


@route("DELETE", VM)
def destroy(call):
    cluster, vm = call.cluster, call.vm("VM.Allocate")

    def check():
        if vm.config.get("protection") == "1":
            raise ApiError(f"can't remove VM {vm.vmid} - protection mode enabled")
        if vm.ha and not call.flag("purge"):
            raise ApiError(f"unable to remove VM {vm.vmid} - used in HA resources and purge parameter not set.")
        if vm.running:
            raise ApiError(f"VM {vm.vmid} is running - destroy failed")

    def work(task):
        with cluster.workers.vm_lock(vm.vmid):
            check()
            vm.check_lock()
            cluster.workers.spend_time(task)
            if call.flag("destroy-unreferenced-disks"):
                _discard(cluster, vm)
                return
            for key, value in [*vm.config.items(), *vm.pending.items()]:
                if key.startswith("unused") or properties.DRIVE.fullmatch(key):
                    drives.free(cluster, vm, properties.parse_drive(value)["file"])
            del cluster.vms[vm.vmid]
            cluster.samples.pop(vm.vmid, None)

    check()
    return call.fork("qmdestroy", vm.vmid, work)

"""Cluster-wide reads, pools and tasks."""

import itertools
import time

from .. import properties
from ..errors import ApiError, bad_parameters
from ..routing import route


@route("GET", "/version")
def version(call):
    release = {8: "8.4", 9: "9.1"}[call.cluster.major]
    return {"release": release, "version": f"{release}.1", "repoid": "0123456789abcdef"}


@route("GET", "/access/permissions")
def permissions(call):
    token = call.token
    members = {f"/vms/{vm.vmid}": vm.pool for vm in call.cluster.vms.values() if vm.pool}
    paths = ["/", "/access", "/nodes", "/pool", "/sdn", "/storage", "/vms", *token.acl, *members]
    asked = call.parameters.get("path")
    granted = {path: token.privileges(path, members.get(path)) for path in ([asked] if asked else paths)}
    return {path: dict.fromkeys(sorted(names), 1) for path, names in granted.items() if names or asked}


def visible_vms(call):
    return [vm for vm in call.cluster.vms.values() if call.token.has(f"/vms/{vm.vmid}", "VM.Audit", pool=vm.pool)]


@route("GET", "/cluster/resources")
def resources(call):
    kind = call.parameters.get("type")
    return [*(nodes(call) if kind in (None, "node") else []), *(_vms(call) if kind in (None, "vm") else [])]


def _vms(call):
    for vm in visible_vms(call):
        entry = {"id": f"qemu/{vm.vmid}", "type": "qemu", "vmid": vm.vmid, "node": vm.node.name, "status": "unknown"}
        entry.update({key: vm.config[key] for key in ("tags", "lock") if key in vm.config})
        if vm.ha:
            entry["hastate"] = vm.hastate
        if vm.pool and call.token.has(f"/pool/{vm.pool}", "Pool.Audit"):
            entry["pool"] = vm.pool
        if vm.node.online:
            entry.update(_statistics(call.cluster, vm))
        yield entry


def _statistics(cluster, vm):
    """Name, status and template are sampled, so they lag, and a new VM has none."""
    now = time.monotonic()
    sampled_at, sample = cluster.samples.get(vm.vmid, (vm.created, {}))
    if now - sampled_at >= cluster.statistics_seconds:
        sample = {"name": vm.name, "status": vm.status, "template": int(vm.config.get("template", 0))}
        cluster.samples[vm.vmid] = (now, sample)
    return sample


@route("GET", "/nodes")
def nodes(call):
    entries = []
    for node in call.cluster.nodes.values():
        entry = {"id": f"node/{node.name}", "type": "node", "node": node.name}
        entry["ssl_fingerprint"] = call.cluster.fingerprint
        entry["status"] = "online" if node.online else "offline"
        if node.online and call.token.has(f"/nodes/{node.name}", "Sys.Audit"):
            running = (vm for vm in call.cluster.vms.values() if vm.node is node and vm.running)
            used = sum(int(vm.config.get("memory", 512)) << 20 for vm in running)
            entry.update(maxmem=node.memory, mem=used + (1 << 30), maxcpu=16)
        entries.append(entry)
    return entries


@route("GET", "/nodes/{node}/status")
def node_status(call):
    call.token.need(f"/nodes/{call.node.name}", "Sys.Audit")
    return {"cpuinfo": {"model": call.node.cpu_model}, "pveversion": f"pve-manager/{version(call)['version']}/0123abcd"}


@route("GET", "/nodes/{node}/qemu")
def node_vms(call):
    node = call.node
    return [summary(vm) for vm in visible_vms(call) if vm.node is node]


def summary(vm):
    entry = {"vmid": vm.vmid, "name": vm.name, "status": vm.status}
    entry.update({key: vm.config[key] for key in ("tags", "lock") if key in vm.config})
    return {**entry, "template": 1} if vm.config.get("template") == "1" else entry


@route("GET", "/cluster/nextid")
def nextid(call):
    asked = call.parameters.get("vmid")
    if asked and int(asked) in call.cluster.vms:
        raise bad_parameters({"vmid": f"VM {asked} already exists"})
    return asked or str(next(vmid for vmid in itertools.count(100) if vmid not in call.cluster.vms))


@route("GET", "/pools")
def pools(call):
    return [{"poolid": pool} for pool in sorted(call.cluster.pools) if call.token.has(f"/pool/{pool}", "Pool.Audit")]


@route("PUT", "/pools")
def update_pool(call):
    pool = call.parameters["poolid"]
    call.token.need(f"/pool/{pool}", "Pool.Allocate")
    if pool not in call.cluster.pools:
        raise ApiError(f"pool '{pool}' does not exist")
    for vmid in properties.split_list(call.parameters.get("vms")):
        vm = call.cluster.vms[int(vmid)]
        call.token.need(f"/vms/{vmid}", "Permissions.Modify", "VM.Allocate", pool=vm.pool)
        if vm.pool and not call.flag("delete") and not call.flag("allow-move"):
            raise ApiError(f"VM {vmid} belongs already to pool '{vm.pool}' and 'allow-move' is not set")
        vm.pool = None if call.flag("delete") else pool


@route("GET", "/nodes/{node}/tasks")
def tasks(call):
    node = call.node.name
    wanted = {"archive": {False}, "active": {True}, "all": {False, True}}[call.parameters.get("source", "archive")]
    everyones = call.token.has(f"/nodes/{node}", "Sys.Audit")
    found = [
        _task_entry(task)
        for task in reversed(call.cluster.workers.tasks.values())
        if task.node == node and (task.exitstatus is None) in wanted and (everyones or task.user == call.token.id)
    ]
    return found[: int(call.parameters.get("limit", 50))]


def _task_entry(task):
    user, _, token = task.user.partition("!")
    return {"upid": task.upid, "node": task.node, "type": task.type, "id": task.id, "user": user, "tokenid": token}


def _task(call):
    task = call.cluster.workers.tasks.get(call.where["upid"])
    if task is None or task.node != call.node.name:
        raise bad_parameters({"upid": "no such task"})
    return task


@route("GET", "/nodes/{node}/tasks/{upid}/status")
def task_status(call):
    task = _task(call)
    state = {"status": "stopped", "exitstatus": task.exitstatus} if task.exitstatus else {"status": "running"}
    return {**_task_entry(task), **state}


@route("GET", "/nodes/{node}/tasks/{upid}/log")
def task_log(call):
    lines = [{"n": number, "t": text} for number, text in enumerate(_task(call).log, 1)]
    return lines[int(call.parameters.get("start", 0)) :][: int(call.parameters.get("limit", 50)) or None]

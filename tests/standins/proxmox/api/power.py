"""Power, and the guest agent."""

from .. import cloudinit, drives, pending, properties
from ..access import agent_privilege
from ..errors import ApiError
from ..routing import VM, route
from .cluster import summary


def boot(cluster, vm):
    vm.check_lock()
    if vm.running:
        raise ApiError(f"VM {vm.vmid} already running")
    if vm.config.get("template") == "1":
        raise ApiError("you can't start a vm if it's a template")
    pending.apply(cluster, vm)
    cloudinit.regenerate(vm)
    for drive in vm.drives().values():
        if drive["file"] != "none":
            drives.size_of(vm.node, drive["file"])
    for net in vm.nets().values():
        pending.check_bridge(vm, net)
    if "q35" not in vm.config.get("machine", "") and any("pcie=1" in value for value in vm.config.values()):
        raise ApiError("q35 machine model is not enabled")
    cluster.guests.started(vm)
    vm.running = True
    vm.starts += 1


def halt(cluster, vm):
    if vm.running:
        cluster.guests.stopped(vm)
    vm.running = False
    pending.apply(cluster, vm)


def _shut_down(call, vm):
    vm.check_lock()
    if vm.running and vm.ignores_acpi and not call.flag("forceStop"):
        raise ApiError("VM quit/powerdown failed - got timeout")
    halt(call.cluster, vm)


def _power_task(call, kind, action):
    vm, workers = call.vm("VM.PowerMgmt"), call.cluster.workers

    def work(task):
        with workers.vm_lock(vm.vmid):
            workers.spend_time(task)
            vm.ha_state = ""
            if not (vm.ha and kind == "start" and vm.running):
                action(vm)

    if vm.ha and kind != "reboot":
        # The task only files a request, which the HA manager carries out in its own time.
        return call.fork(f"ha{kind}", vm.vmid, lambda _: workers.fork(call.as_ha_manager(), f"qm{kind}", vm.vmid, work))
    return call.fork(f"qm{kind}", vm.vmid, work)


@route("POST", VM + "/status/start")
def start(call):
    return _power_task(call, "start", lambda vm: boot(call.cluster, vm))


@route("POST", VM + "/status/stop")
def stop(call):
    def pull_the_plug(vm):
        vm.check_lock()
        halt(call.cluster, vm)

    return _power_task(call, "stop", pull_the_plug)


@route("POST", VM + "/status/shutdown")
def shutdown(call):
    return _power_task(call, "shutdown", lambda vm: _shut_down(call, vm))


@route("POST", VM + "/status/reboot")
def reboot(call):
    def cycle(vm):
        if not vm.running:
            raise ApiError(f"VM {vm.vmid} not running")
        _shut_down(call, vm)
        boot(call.cluster, vm)

    return _power_task(call, "reboot", cycle)


@route("GET", VM + "/status/current")
def current(call):
    vm = call.vm("VM.Audit")
    return {
        **summary(vm),
        "qmpstatus": vm.status,
        "ha": {"managed": 1, "state": vm.hastate} if vm.ha else {"managed": 0},
    }


@route("GET", VM + "/agent/network-get-interfaces")
def interfaces(call):
    vm = call.vm(agent_privilege(call.cluster.major))
    if properties.parse(vm.config.get("agent", "0"), "enabled").get("enabled") != "1":
        raise ApiError("No QEMU guest agent configured")
    if not vm.running:
        raise ApiError(f"VM {vm.vmid} is not running")
    if vm.agent_addresses is None:
        raise ApiError("QEMU guest agent is not running")
    if vm.agent_error:
        return {"result": {"error": {"class": "CommandNotFound", "desc": vm.agent_error}}}
    found = {"00:00:00:00:00:00": ["127.0.0.1", "::1"], **vm.agent_addresses}
    return {
        "result": [
            {
                "name": f"eth{index - 1}" if index else "lo",
                "hardware-address": mac.lower(),
                "ip-addresses": [{"ip-address": ip, "ip-address-type": "ipv6" if ":" in ip else "ipv4"} for ip in ips],
            }
            for index, (mac, ips) in enumerate(found.items())
        ]
    }

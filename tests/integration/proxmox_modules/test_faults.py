"""Whatever goes wrong, the next run ends with one VM and nothing left over."""

import itertools
import threading

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox import files
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.api import Api
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.guests import wait_for_addresses

from tests.standins.proxmox import ApiError

from .conftest import IMAGE, connect, validated, web

WRITE = "^(POST|PUT|DELETE) "
SNIPPETS = {"delivery": "snippets", "user_data": "#cloud-config\n"}
CLONE = {"image": None, "template": "base"}
MORE = [{"name": "data", "state": "absent"}, {"name": "more", "storage": "ceph", "size": "1G", "bus": "virtio"}]
# What exists first, and what is wanted then.
STORIES = {
    "create": (None, web()),
    "clone": (None, web(**CLONE, seed=SNIPPETS)),
    "change": (web(), web(disks=MORE, root_disk={"size": "20G"}, seed={"user_data": "new"}, state="stopped")),
    "rebuild": (web(), web(generation=1, seed={"user_data": "new"})),
    "rebuild from another node's template": (web(**CLONE), web(**CLONE, generation=1)),
    "delete": (web(seed=SNIPPETS), web(state="absent")),
}


def outcome(pve):
    """The cluster, without what is random."""
    pve.settle()
    volatile = ("smbios1", "vmgenid", "net0")
    configs = [(vm.running, {k: v for k, v in vm.config.items() if k not in volatile}) for vm in pve.vms.values()]
    return configs, pve.volumes()


def begin(pve, run, first):
    """From nothing but the template and the image."""
    pve.faults.clear()
    assert not run.jobs(web(state="absent"))[0].error
    assert pve.volumes() == {"ceph:vm-900-disk-0", f"pve1/{IMAGE}"}
    assert first is None or not run.jobs(first)[0].error


def die(pve):
    """From now on the client is as good as dead: nothing that it sends has any effect."""

    def action(_):
        pve.faults.refuse("", "killed", 400, times=10_000)
        raise ApiError("killed", 400)

    return action


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "reply lost"])
@pytest.mark.parametrize("story", STORIES)
def test_a_fault_after_each_write_in_turn(pve, run, story, killed):
    first, wanted = STORIES[story]
    pve.add_template(900, "base", node="pve2", storage="ceph", protection=1)
    begin(pve, run, first)
    run(wanted)
    expected = outcome(pve)
    for writes in itertools.count():
        begin(pve, run, first)
        fault = pve.faults.after(WRITE, die(pve), skip=writes) if killed else pve.faults.lose_reply(WRITE, skip=writes)
        (job,) = run.jobs(wanted)
        if not fault.fired:
            break
        assert bool(job.error) == killed
        if killed:
            pve.faults.clear()
            assert not run.jobs(wanted)[0].error
        assert outcome(pve) == expected, f"after write {writes + 1}"
    assert writes >= 4


@pytest.mark.parametrize(("task", "wanted"), [("qmcreate", web()), ("qmclone", web(**CLONE))])
def test_a_vm_that_a_killed_run_is_still_creating_is_not_created_twice(pve, run, task, wanted):
    pve.add_template(900, "base")
    pve.stall(task)
    pve.faults.after(WRITE, die(pve))
    run.error(wanted)
    pve.faults.clear()
    threading.Timer(0.3, pve.resume).start()
    assert not run.jobs(wanted)[0].error
    assert sorted(pve.vms) == [100, 900]


@pytest.mark.parametrize(
    "message",
    [
        "can't lock file '/var/lock/pve-manager/pve-storage-local-lvm' - got timeout",
        "cfs-lock 'storage-ceph' error: got lock request timeout",
    ],
)
@pytest.mark.parametrize("task", ["qmcreate", "resize", "qmstart"])
def test_a_lock_timeout_is_tried_again(pve, run, task, message):
    fault = pve.faults.fail_task(task, message, times=2)
    run(web())
    assert (fault.fired, len(pve.vms), pve.strays()) == (2, 1, set())


def test_a_lock_that_stays_busy_ends_in_its_message(pve, run):
    pve.faults.fail_task("qmcreate", "can't lock file 'x' - got timeout", times=99)
    assert "can't lock file 'x'" in run.error(web())


@pytest.mark.parametrize(("when", "wanted"), [("before", web()), ("before", web(**CLONE)), ("after", web(**CLONE))])
@pytest.mark.parametrize("seed", [SNIPPETS, {"user_data": ""}], ids=["snippets", "iso"])
def test_a_lost_race_for_the_vmid(pve, run, when, wanted, seed):
    pve.add_template(900, "base")
    getattr(pve.faults, when)("POST .*/(qemu|clone)$", lambda _: pve.add_vm(100, "rival"))
    run({**wanted, "seed": seed})
    assert (pve.vms[100].config, pve.vm("web").vmid, pve.strays()) == ({"name": "rival"}, 101, set())
    assert "proxmox://proxmox/101" in pve.seed("web")["meta-data"]


def test_a_failed_start_shows_the_log_and_the_next_run_only_starts(pve, run):
    pve.faults.fail_task("qmstart", "start failed: QEMU exited with code 1")
    assert "| TASK ERROR: start failed: QEMU exited with code 1" in run.error(web())
    assert run(web()) == {"power": "LIVE"}


def test_a_task_that_never_ends_has_a_deadline(pve, run):
    pve.stall("qmstart")
    assert "gave up after 1 s of waiting for the task qmstart on pve1" in run.error(web(), task_timeout=1)


def test_an_edit_made_meanwhile_is_not_overwritten(pve, run):
    run(web())
    pve.faults.before("PUT .*/config", lambda _: pve.set(pve.vm("web"), tags="kiln;theirs"))
    run(web(tags=["ours"]))
    assert pve.vm("web").config["tags"] == "kiln;ours;theirs"


@pytest.mark.parametrize("wanted", [web(), web(**CLONE)], ids=["create", "clone"])
def test_a_race_for_the_vmid_lost_to_another_node(pve, run, wanted):
    pve.add_template(900, "base")
    pve.sync_seconds = 60
    pve.faults.before("POST .*/(qemu|clone)$", lambda _: pve.add_vm(100, "rival", node="pve2"))
    run(wanted)
    assert (pve.vms[100].config, pve.vm("web").vmid) == ({"name": "rival"}, 101)


def test_errors_keep_their_text_behind_a_reverse_proxy(pve, run):
    pve.put_behind_proxy()
    pve.faults.before("POST .*/qemu$", lambda _: pve.add_vm(100, "rival"))
    busy = pve.faults.refuse("/status/start", "can't lock file 'x' - got timeout")
    run(web())
    assert (pve.vm("web").vmid, busy.fired) == (101, 1)


@pytest.mark.parametrize("change", [{"onboot": True}, {"state": "restarted"}, {"state": "absent"}], ids=str)
def test_a_backup_is_waited_for(pve, run, change):
    run(web())
    vm = pve.vm("web")
    pve.set(vm, lock="backup")
    assert run(web()) == {}
    ended = pve.faults.before("/pending", lambda _: vm.config.pop("lock"), skip=12)
    assert (run.jobs(web(**change))[0].error, ended.fired) == ("", 1)


@pytest.mark.parametrize(("lock", "expected"), [("backup", "gave up after 1 s"), ("rollback", "locked (rollback)")])
def test_a_lock_that_stays_ends_in_how_to_lift_it(pve, run, lock, expected):
    run(web())
    pve.set(pve.vm("web"), lock=lock)
    error = run.error(web(onboot=True), task_timeout=1)
    assert (expected in error, "qm unlock" in error) == (True, True)


def test_the_warnings_of_a_task_are_passed_on(pve):
    warnings = []
    api = Api(validated(pve), warn=warnings.append)
    files.delete(api, "pve1", "local:iso/gone.iso")
    assert warnings == ["Proxmox's task imgdel local on pve1: disk image 'iso/gone.iso' does not exist"]


def test_a_guest_agent_that_answers_with_an_error(pve, run):
    run(web(agent=True), owner="me")
    pve.vm("web").agent_addresses, pve.vm("web").agent_error = {}, "Command has been disabled"
    guest = wait_for_addresses(connect(pve), "me", {"web": None}, 0)["web"]
    assert (guest["addresses"], "Command has been disabled" in guest["console"]) == ({}, True)

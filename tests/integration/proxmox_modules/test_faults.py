"""Whatever goes wrong, the next run ends with one VM and nothing left over."""

import itertools
import threading

import pytest

from tests.standins.proxmox import ApiError

from .conftest import IMAGE, web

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


def test_a_vm_that_is_locked_by_a_backup_is_read_but_not_changed(pve, run):
    run(web())
    pve.set(pve.vm("web"), lock="backup")
    assert run(web()) == {}
    assert "VM is locked (backup)" in run.error(web(onboot=True))

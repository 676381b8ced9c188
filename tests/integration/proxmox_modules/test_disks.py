"""Disks that snapshots hold, that someone detached, or that a resize left half done."""

import pytest

from .conftest import web

ROOT = {"storage": "local-lvm", "size": "10G"}
DATA = {"name": "data", "storage": "ceph", "size": "5G"}
NO_DATA = [{"name": "data", "state": "absent"}]
TIMEOUT = "command '/usr/bin/qemu-img resize -f qcow2 disk.qcow2 21474836480' failed: got timeout"


@pytest.fixture
def vm(pve, run):
    """Its disks cannot be unplugged, so a detach stays pending while it runs."""
    assert not run.jobs(web())[0].error
    pve.set(pve.vm("web"), hotplug="network")
    pve.requests.clear()
    return pve.vm("web")


@pytest.mark.parametrize(
    "change", [{"generation": 1}, {"generation": 1, "state": "staged"}, {"disks": NO_DATA}], ids=str
)
def test_a_disk_that_snapshots_hold_is_refused_before_any_write(pve, vm, run, change):
    pve.snapshot(vm, "monday")
    pve.snapshot(vm, "friday")
    assert "the snapshots friday, monday" in run.error(web(**change))
    assert (pve.writes(), vm.running) == ([], True)


def test_a_snapshot_holds_neither_a_later_disk_nor_the_whole_vm(pve, run):
    run(web(disks=[]))
    pve.snapshot(pve.vm("web"), "monday")
    run(web())
    assert run(web(disks=NO_DATA)) == {"disk data": "LIVE"}
    run(web(state="absent"))
    assert (pve.vms, pve.strays()) == ({}, set())


def test_a_snapshot_taken_while_a_rebuild_waits_stops_it(pve, vm, run):
    pve.faults.before("/shutdown", lambda _: (pve.snapshot(vm, "late"), pve.set(vm, lock="snapshot")))
    pve.faults.before("/pending", lambda _: vm.config.pop("lock", None), times=99)
    assert "the snapshot late" in run.error(web(generation=1))
    assert (vm.running, vm.pending_delete) == (True, set())


@pytest.mark.parametrize("slot", ["scsi1", "scsi5"], ids=["ours", "theirs"])
def test_a_disk_whose_detach_is_pending_is_not_deleted_with_the_vm(pve, vm, run, slot):
    if slot not in vm.config:
        pve.set(vm, **{slot: "ceph:1"})
    pve.detach(vm, slot)
    assert f"would also delete {slot} ({vm.disk(slot).volid})" in run.error(web(state="absent"))
    assert pve.writes() == []


def test_a_disk_whose_pruning_is_pending_goes_with_the_vm(pve, vm, run):
    run(web(disks=NO_DATA))
    assert vm.forced == {"scsi1"}
    run(web(state="absent"))
    assert (pve.vms, pve.strays()) == ({}, set())


@pytest.mark.parametrize("change", [{}, {"generation": 1}], ids=["converge", "rebuild"])
@pytest.mark.parametrize("how", ["pending", "unused", "attached without its serial"])
def test_a_detached_disk_is_not_made_again_blank(pve, vm, run, how, change):
    disk = vm.disk("scsi1")
    pve.detach(vm, "scsi1")
    if how != "pending":
        pve.stop(vm)
    if how == "attached without its serial":
        pve.set(vm, scsi1=vm.config.pop("unused0"))
    # A run that does not mention the disk must not forget it.
    assert not run.jobs({"name": "web", "state": "present", "mark": {"serial": 2}})[0].error
    pve.requests.clear()
    assert f"`qm set 100 --scsi1 {disk.volid},serial=data`" in run.error(web(**change))
    assert pve.writes() == []

    vm.config.pop("unused0", None)
    vm.pending_delete.clear()
    pve.set(vm, scsi1=f"{disk.volid},serial=data")
    run(web(**change))
    assert list(vm.node.storage("ceph").disks.values()) == [disk]


def test_a_disk_that_was_deleted_or_given_up_is_made_again(pve, vm, run):
    del vm.config["hotplug"]
    pve.detach(vm, "scsi1")
    run(web(disks=NO_DATA))
    assert (run(web()), "unused0" in vm.config) == ({"disk data": "LIVE"}, True)
    vm.node.storage("ceph").disks.clear()
    del vm.config["scsi1"], vm.config["unused0"]
    assert run(web()) == {"disk data": "LIVE"}


@pytest.mark.parametrize("stage", ["resize", "volume grown"])
def test_a_resize_that_times_out_is_seen_through(pve, vm, run, stage):
    fault = pve.faults.fail_task(stage, TIMEOUT)
    run(web(root_disk={**ROOT, "size": "20G"}))
    assert (fault.fired, vm.disk("scsi0").size, vm.drives()["scsi0"]["size"]) == (1, 20 << 30, "20G")


def test_a_resize_that_always_times_out_ends_in_its_message(pve, vm, run):
    pve.faults.fail_task("resize", TIMEOUT, times=99)
    assert TIMEOUT in run.error(web(root_disk={**ROOT, "size": "20G"}))


@pytest.mark.parametrize("real", [20, 30])
def test_a_size_in_the_config_that_lags_behind_the_volume_is_corrected(vm, run, real):
    vm.disk("scsi0").size = real << 30
    run(web(root_disk={**ROOT, "size": "20G"}))
    assert (vm.disk("scsi0").size, vm.drives()["scsi0"]["size"]) == (real << 30, f"{real}G")


def test_a_template_on_storage_without_linked_clones(pve, run):
    pve.add_storage("san", "lvm", {"images"}, shared=True)
    pve.add_template(900, "base", node="pve2", storage="san")
    clone = web(image=None, template="base", root_disk={"storage": "san", "size": "10G"})
    assert "set full_clone: true" in run.error(clone)
    run({**clone, "full_clone": True})
    old = pve.vm("web").disk("scsi0").identity
    run({**clone, "full_clone": True, "generation": 1})
    assert (pve.vm("web").disk("scsi0").identity != old, sorted(pve.vms), pve.strays()) == (True, [100, 900], set())

"""The four kinds of change, on a running VM."""

import pytest

from .conftest import IMAGE, QCOW2, web

ROOT = {"storage": "local-lvm", "size": "10G"}
DATA = {"name": "data", "storage": "ceph", "size": "5G"}


@pytest.fixture
def vm(pve, run):
    pve.add_bridge("vmbr1")
    pve.pools.add("lab")
    assert not run.jobs(web())[0].error
    return pve.vm("web")


def identities(vm):
    return {slot: vm.disk(slot).identity for slot in ("scsi0", "scsi1")}, vm.nets()["net0"]["macaddr"]


@pytest.mark.parametrize(
    ("change", "field", "kind"),
    [
        ({"description": "new"}, "description", "LIVE"),
        ({"tags": ["a"]}, "tags", "LIVE"),
        ({"onboot": True}, "onboot", "LIVE"),
        ({"pool": "lab"}, "pool", "LIVE"),
        ({"name": "www", "vmid": 100}, "name", "LIVE"),
        ({"root_disk": {**ROOT, "size": "12G"}}, "disk root size", "LIVE"),
        ({"root_disk": {**ROOT, "backup": False}}, "disk root", "LIVE"),
        ({"disks": [DATA, {**DATA, "name": "more"}]}, "disk more", "LIVE"),
        ({"nics": [{"bridge": "vmbr1", "vlan": 7}]}, "NIC net0", "LIVE"),
        ({"nics": [{"bridge": "vmbr0"}, {"bridge": "vmbr1"}]}, "NIC net1", "LIVE"),
        ({"devices": [{"name": "stick", "usb": "zigbee"}]}, "device stick", "LIVE"),
        ({"options": {"cpulimit": 2}}, "cpulimit", "LIVE"),
        ({"memory": "4G"}, "memory", "RESTART"),
        ({"cores": 4}, "cores", "RESTART"),
        ({"cpu_type": "x86-64-v3"}, "cpu", "RESTART"),
        ({"agent": True}, "agent", "RESTART"),
        ({"serial_console": False}, "serial0", "RESTART"),
        ({"root_disk": {**ROOT, "cache": "writeback"}}, "disk root", "RESTART"),
        ({"disks": [DATA, {**DATA, "name": "more", "bus": "sata"}]}, "disk more", "RESTART"),
        ({"devices": [{"name": "gpu", "pci": "gpu0"}]}, "device gpu", "RESTART"),
    ],
    ids=str,
)
def test_a_change_is_of_the_kind_that_proxmox_makes_it(vm, run, change, field, kind):
    before = identities(vm)
    assert run(web(**change, seed=None)) == {field: kind}
    assert bool(vm.pending or vm.pending_delete) == (kind == "RESTART")
    assert (identities(vm), vm.starts) == (before, 1)


def test_a_pending_change_is_reported_until_the_restart(vm, run):
    run(web(memory="4G", bios="ovmf", seed=None))
    assert run(web(memory="4G", seed=None)) == dict.fromkeys(("memory", "bios", "efidisk0"), "RESTART")
    run(web(memory="4G", seed=None, state="restarted"))
    assert (vm.config["memory"], vm.starts, run(web(memory="4G", seed=None))) == ("4096", 2, {})


def test_taking_a_pending_change_back_needs_no_restart(vm, run):
    run(web(memory="4G", seed=None))
    assert (run(web(seed=None)), vm.pending) == ({"memory": "LIVE"}, {})


def test_a_disk_with_pending_options_grows_once(vm, run):
    run(web(root_disk={**ROOT, "ssd": True}))
    run(web(root_disk={**ROOT, "ssd": True, "size": "20G"}))
    assert (vm.disk("scsi0").size, "size=20G" in vm.pending["scsi0"]) == (20 << 30, True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"root_disk": {**ROOT, "size": "9G"}}, "10G -> 9G (refused: a disk cannot shrink"),
        ({"disks": [{**DATA, "bus": "sata"}]}, "scsi -> sata (refused"),
        ({"vmid": 200}, "a VM keeps its id"),
        ({"description": "x" * 8192}, "shorten it"),
    ],
)
def test_a_refused_change_writes_nothing(pve, vm, run, change, message):
    pve.requests.clear()
    assert message in run.error(web(**change, cores=8))
    assert pve.writes() == []


@pytest.mark.parametrize("ha", [False, True])
def test_power(pve, vm, run, ha):
    vm.ha, vm.ignores_acpi = ha, True
    pve.workers.seconds["qmshutdown"] = 0.1
    assert run(web(state="stopped", cores=2, seed=None)) == {"cores": "LIVE", "power": "LIVE"}
    assert (vm.running, vm.config["cores"], run(web(state="present", seed=None))) == (False, "2", {})
    run(web(seed=None))
    assert vm.running
    run(web(state="absent"))
    assert not pve.vms


def test_what_leaves_the_lists_goes_except_disks_and_the_rest_keep_their_slots(vm, run):
    first, second = ({"name": name, "bridge": "vmbr0"} for name in "ab")
    run(web(nics=[first, second], tags=["old"], options={"cpulimit": 1}, devices=[{"name": "u", "usb": "zigbee"}]))
    kept = {key: value for key, value in vm.config.items() if key in ("net2", "scsi1")}
    run(web(nics=[second], tags=[], options={}, devices=[], disks=[]))
    assert {key: value for key, value in vm.config.items() if key.startswith(("net", "scsi1", "usb", "cpul"))} == kept
    assert vm.config["tags"] == "kiln"


def test_a_disk_goes_only_when_it_is_named_absent(pve, vm, run):
    assert run(web(disks=[{"name": "data", "state": "absent"}])) == {"disk data": "LIVE"}
    assert ("scsi1" in vm.config, pve.nodes["pve1"].storage("ceph").disks) == (False, {})


def test_drift_is_corrected_and_additions_are_kept(pve, vm, run):
    claim = pve.nodes["pve1"].storage("ceph").allocate(9999, 1 << 30, name="vm-9999-pvc-1").volid
    pve.set(vm, memory=512, tags="kiln;mine", net1="e1000,bridge=vmbr1", scsi2=f"{claim},serial=data", numa=1)
    pve.set(vm, scsi0=vm.config["scsi0"] + ",iothread=1", net0=vm.config["net0"] + ",rate=5")
    pve.set(vm, description="by hand\n" + vm.config["description"])
    edited = dict(vm.config)
    assert run(web(seed=None)) == {"memory": "RESTART"}
    assert vm.config == edited
    run(web(disks=[DATA, {**DATA, "name": "more"}], seed=None))
    assert vm.drives()["scsi3"]["serial"] == "more"
    run(web(state="absent"))
    assert pve.volumes() == {claim, f"pve1/{IMAGE}"}


@pytest.mark.parametrize(
    "addition", [{"scsi5": "ceph:1"}, {"unused0": "ceph:vm-100-disk-7"}, {"protection": 1}], ids=str
)
def test_a_vm_is_not_deleted_while_proxmox_would_take_someone_elses_disk_along(pve, vm, run, addition):
    pve.set(vm, **addition)
    assert "refused" in run.error(web(state="absent"))
    assert vm.running


def test_a_detached_root_disk_is_reported_and_not_replaced(pve, vm, run):
    pve.stop(vm)
    vm.config["unused0"] = vm.drives()["scsi0"]["file"]
    del vm.config["scsi0"]
    assert run(web()) == {"disk root": "REBUILD"}
    assert ("scsi0" in vm.config, vm.running) == (False, False)
    assert run.jobs({"name": "web", "state": "present"})[0].changes == []  # Its mark still knows the disk.


def test_a_migrated_vm_is_changed_where_it_is_and_gets_its_seed_there(pve, vm, run):
    pve.stop(vm)
    pve.migrate(vm, "pve2")
    assert run(web(onboot=True)) == {"onboot": "LIVE", "seed": "LIVE", "power": "LIVE"}
    assert (list(pve.vms), vm.node.name, vm.running) == ([100], "pve2", True)


@pytest.mark.parametrize("delivery", ["iso", "snippets"])
def test_a_new_generation_swaps_the_root_disk_and_seed_and_nothing_else(pve, vm, run, delivery):
    pve.add_file("local:import/new.qcow2", QCOW2)
    (disks, mac), config = identities(vm), dict(vm.config)
    new = web(image="local:import/new.qcow2", generation=1, seed={"user_data": "new", "delivery": delivery})
    assert run({**new, "state": "staged"}) == {"next seed": "LIVE"}
    assert (vm.config, run(web())) == (config, {})
    run(new)
    assert (vm.disk("scsi0").origin, vm.disk("scsi0").size) == ("local:import/new.qcow2", 10 << 30)
    assert (vm.disk("scsi1").identity, vm.nets()["net0"]["macaddr"]) == (disks["scsi1"], mac)
    assert (pve.seed("web")["user-data"], vm.boot_order()[0], vm.running, pve.strays()) == ("new", "scsi0", True, set())


def test_a_new_image_alone_replaces_nothing(vm, run):
    assert run(web(image="local:import/other.qcow2")) == {}


def test_secure_boot_comes_with_a_rebuild(pve, run):
    run(web(bios="ovmf"))
    assert run(web(bios="ovmf", secure_boot=True)) == {"EFI disk": "REBUILD"}
    run(web(bios="ovmf", secure_boot=True, generation=1))
    assert (pve.vm("web").drives()["efidisk0"]["pre-enrolled-keys"], pve.strays()) == ("1", set())


def test_a_protected_vm_is_not_rebuilt(pve, vm, run):
    pve.set(vm, protection=1)
    assert "the VM is protected" in run.error(web(generation=1))
    assert vm.running


def test_a_rebuild_without_its_image_leaves_the_old_disk(vm, run):
    before = identities(vm)
    assert "stage it first" in run.error(web(image="local:import/gone.qcow2", generation=1))
    assert (identities(vm), vm.running) == (before, True)

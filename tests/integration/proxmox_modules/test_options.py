"""Options that pass through, and those of disks, NICs and devices."""

import pytest

from .conftest import web

WWN = "0x5000c50015ea71ad"
ROOT = {"storage": "local-lvm", "size": "10G"}
DATA = {"name": "data", "storage": "ceph", "size": "5G"}
GPU = {"name": "gpu", "pci": "gpu0"}


def test_an_option_that_leaves_falls_back_to_kilns_default(pve, run):
    options = {"scsihw": "virtio-scsi-single", "ostype": "other", "cpu": "kvm64", "balloon": 0, "memory": 1024}
    run(web(state="stopped", options=options))
    run(web(state="stopped", options={}))
    assert [pve.vm("web").config.get(key) for key in options] == ["virtio-scsi-pci", "l26", "host", None, "2048"]


def test_an_option_that_leaves_a_clone_falls_back_to_the_templates_value(pve, run):
    pve.add_template(900, "base", scsihw="pvscsi", machine="q35")
    clone = web(image=None, template="base", state="stopped")
    run({**clone, "options": {"scsihw": "megasas", "machine": "pc"}})
    run({**clone, "options": {"scsihw": "lsi"}})
    run({**clone, "options": {}})
    assert [pve.vm("web").config[key] for key in ("scsihw", "machine")] == ["pvscsi", "q35"]


def test_tuning_comes_and_goes_and_what_was_set_by_hand_stays(pve, run):
    plain = web(machine="q35", devices=[GPU], options={})
    run(plain)
    vm = pve.vm("web")
    pve.set(vm, scsi1=vm.config["scsi1"] + ",iothread=1")
    before = dict(vm.config)
    assert run(plain) == {}
    assert run({**plain, "root_disk": {**ROOT, "iothread": False}, "devices": [{**GPU, "rombar": True}]}) == {}

    tuned = {
        "root_disk": {**ROOT, "iothread": True},
        "disks": [{**DATA, "wwn": WWN}],
        "nics": [{"bridge": "vmbr0", "queues": 4}],
        "devices": [{**GPU, "pcie": True, "rombar": False}],
    }
    waiting = dict.fromkeys(("scsihw", "disk root", "device gpu"), "RESTART")
    assert run({**plain, **tuned}) == {**waiting, "disk data": "LIVE", "NIC net0": "LIVE"}
    run({**plain, **tuned, "state": "restarted"})
    assert (vm.config["scsihw"], vm.config["hostpci0"]) == ("virtio-scsi-single", "mapping=gpu0,pcie=1,rombar=0")
    assert (vm.drives()["scsi0"]["iothread"], vm.drives()["scsi1"]["wwn"], vm.nets()["net0"]["queues"]) == (
        "1",
        WWN,
        "4",
    )

    run({**plain, "state": "restarted"})
    assert vm.config == before


def test_a_new_root_disk_keeps_its_tuning(pve, run):
    for generation in (0, 1):
        changes = run(web(root_disk={**ROOT, "iothread": True, "wwn": WWN}, generation=generation, options={}))
        assert "scsihw" not in changes
        assert pve.vm("web").drives()["scsi0"].items() >= {"iothread": "1", "wwn": WWN}.items()


def test_new_disks_and_devices_avoid_the_slots_of_options(pve, run):
    run(web(devices=[GPU], options={"scsi1": "none,media=cdrom", "hostpci0": "mapping=nic"}))
    vm = pve.vm("web")
    assert (vm.drives()["scsi2"]["serial"], vm.config["hostpci1"]) == ("data", "mapping=gpu0")


def test_an_option_may_describe_the_disk_that_is_in_its_slot(pve, run):
    run(web())
    run(web(state="restarted", options={"scsi0": pve.vm("web").config["scsi0"] + ",aio=native"}))
    assert pve.vm("web").drives()["scsi0"]["aio"] == "native"
    assert "would replace the disk data" in run.error(web(options={"scsi1": "none,media=cdrom"}), check_mode=True)


def test_check_mode_names_what_clashes(pve, run):
    snippets = {"user_data": "#cloud-config\n", "delivery": "snippets"}
    cases = {
        "scsi0 would replace the disk root": {"options": {"scsi0": "local-lvm:vm-100-disk-0,iothread=1"}},
        "scsi30 would replace the seed": {"options": {"scsi30": "none,media=cdrom"}},
        "cicustom would keep the seed": {"seed": snippets, "options": {"cicustom": "user=local:snippets/a"}},
        "balloon is more than the VM's 2048 MiB": {"options": {"balloon": 4096}},
        "vcpus is more than": {"cores": 2, "options": {"vcpus": 3}},
        "only with NUMA": {"options": {"hotplug": ["disk", "memory"]}},
        "boot names virtio0": {"options": {"boot": "order=virtio0;net0"}},
        "names the port serial1": {"options": {"vga": "serial1"}},
        "hostpci0 needs the machine type q35": {"options": {"hostpci0": "mapping=a,pcie=1"}},
        "gpu: pcie needs the machine type q35": {"devices": [{**GPU, "pcie": True}]},
        "root: iothread needs scsihw": {"root_disk": {**ROOT, "iothread": True}, "options": {"scsihw": "pvscsi"}},
        "data: a virtio disk has no wwn": {"disks": [{**DATA, "bus": "virtio", "wwn": WWN}]},
        "data: a SATA disk has no iothread": {"disks": [{**DATA, "bus": "sata", "iothread": True}]},
        "only a virtio NIC has queues": {"nics": [{"bridge": "vmbr0", "model": "e1000", "queues": 2}]},
    }
    jobs = run.jobs(*(web(name=f"vm{n}", **case) for n, case in enumerate(cases.values())), check_mode=True)
    assert [(said, job.error) for said, job in zip(cases, jobs, strict=True) if said not in job.error] == []


@pytest.mark.parametrize("seed", [None, {"user_data": "#cloud-config\n"}], ids=["without", "with"])
def test_a_rebuild_without_a_seed_leaves_none(pve, run, seed):
    run(web(seed=seed))
    run(web(seed=None, generation=1))
    assert ("scsi30" in pve.vm("web").config, pve.vm("web").running, pve.strays()) == (False, True, set())

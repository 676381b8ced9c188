"""For any run of edits: check mode tells the truth, a second run does nothing, and no disk is lost unasked."""

import random

import pytest

from .conftest import web


def edit(vm, dice):
    disks = {disk["name"]: disk for disk in vm["disks"]}
    name = dice.choice("abc")
    old = disks.get(name, {"storage": dice.choice(["ceph", "nfs"]), "bus": dice.choice(["scsi", "virtio", "sata"])})
    tuning = {"cache": dice.choice(["none", "writeback"]), "ssd": dice.random() < 0.5, "backup": dice.random() < 0.5}
    disk = {**old, **tuning, "name": name, "state": "present", "size": int(old.get("size", 1)) + dice.randint(0, 1)}
    nics = [
        {"name": nic, "bridge": "vmbr0", "vlan": dice.choice([None, 5])}
        for nic in dice.sample("xyz", dice.randint(0, 3))
    ]
    return vm | dice.choice(
        [
            {"disks": list((disks | {name: disk}).values())},
            {"disks": list((disks | {name: disk}).values())},
            {"disks": list((disks | {name: {**disk, "state": "absent"}}).values())},
            {"root_disk": {**vm["root_disk"], **tuning}},
            {"nics": nics},
            {"state": dice.choice(["running", "running", "stopped", "restarted"])},
            {"memory": dice.choice(["1G", "2G"]), "cores": dice.randint(1, 2)},
            {"bios": dice.choice(["seabios", "ovmf"]), "tpm": dice.random() < 0.3},
            {"options": dice.choice([{}, {"balloon": 0}, {"balloon": 512, "tablet": False}, {"hotplug": "0"}])},
            {
                "devices": [
                    {"name": d, dice.choice(["pci", "usb"]): "map"} for d in dice.sample("uv", dice.randint(0, 2))
                ]
            },
            {"seed": {"user_data": dice.choice("pq"), "delivery": dice.choice(["iso", "snippets"])}},
            {"generation": vm["generation"] + 1},
        ]
    )


def data_disks(pve):
    vm = pve.vm("web")
    drives = [value.split(",") for value in vm.merged().values() if "serial=" in value]
    return {next(p[7:] for p in parts if p.startswith("serial=")): vm.node.disk(parts[0]).identity for parts in drives}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
@pytest.mark.parametrize("major", [9])
def test_any_edits(pve, run, seed):
    dice, vm = random.Random(seed), web(disks=[], generation=0)
    run(vm)
    for _ in range(30):
        vm, before = edit(vm, dice), data_disks(pve)
        print(vm)
        run(vm)
        kept = {disk["name"] for disk in vm["disks"] if disk["state"] == "present"} & before.keys()
        assert {name: data_disks(pve)[name] for name in kept} == {name: before[name] for name in kept}
    run(vm | {"state": "stopped"})
    assert pve.strays() == set()

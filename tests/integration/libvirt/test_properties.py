"""For any specs and any edit, applying the plan leaves an empty plan, and no plan deletes a disk unasked."""

import random

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from tests.lab.images import blank_image

from .direct import STEPS, contents

NAMES = ["a", "b", "c.example.org"]
CHOICES = {
    "vm_state": ["stopped", "stopped", "stopped", "running", "absent"],
    "vm_cpus": [2, 4],
    "vm_cpu_sockets": [1, 2],
    "vm_cpu_type": ["host", "host-model", "Nehalem"],
    "vm_memory": ["128M", "129M", "0.25G"],
    "vm_disk": ["16M", "1G", "1500M", "3G"],
    "vm_disk_options": [{}, {"bus": "scsi", "ssd": True}, {"bus": "sata"}, {"cache": "unsafe", "discard": False}],
    "vm_display": ["none", "vnc"],
    "vm_autostart": [True, False],
    "vm_guest_agent": [True, False],
    "vm_description": ["", "a\n<b> & é"],
    "vm_user": ["kiln", "ann"],
    "vm_first_boot": ["cloud-init", "ignition"],
    "vm_mtu": [None, 1400],
}


def edit(rng, cluster, images):
    name = rng.choice(NAMES)
    if rng.random() < 0.1:
        cluster.nodes.pop(name, None)
        return
    number = NAMES.index(name) * 10
    disks = {
        disk: {"size": rng.choice(["1G", "2G"]), "bus": rng.choice(["virtio", "scsi"])}
        for disk in rng.sample("xyz", rng.randint(0, 3))
    }
    nics = {
        nic: {"network": "lab", "ip": rng.choice(["none", "dhcp"]), "model": rng.choice(["virtio", "e1000"])}
        for nic in rng.sample("pq", rng.randint(0, 2))
    }
    choices = CHOICES | {
        "vm_image": images,
        "vm_ip": ["dhcp", f"192.168.150.{number + 10}", f"192.168.150.{number + 11}"],
        "vm_extra_disks": [disks],
        "vm_nics": [nics],
    }
    node = cluster.nodes.setdefault(name, {"vm_cpus": 2})
    node |= {variable: rng.choice(choices[variable]) for variable in rng.sample(sorted(choices), 5)}


def disks(cluster):
    return {
        volume.name: volume.stat().st_ino for pattern in ("*.root-*", "*.disk-*") for volume in cluster.volumes(pattern)
    }


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))])
def test_any_edit_converges_and_loses_no_disk(cluster, tmp_path, idle_image, seed):
    rng = random.Random(seed)
    images = [str(idle_image), str(blank_image(tmp_path / "other", size="32M"))]
    cluster.vars["libvirt_shutdown_timeout"] = 0
    empty, applied = contents(cluster.hypervisor), 0
    for _ in range(15):
        before, nodes = disks(cluster), {name: dict(node) for name, node in cluster.nodes.items()}
        edit(rng, cluster, images)
        try:
            cluster.plan()
        except KilnError as error:
            assert "a disk cannot shrink" in str(error)
            cluster.nodes = nodes
            continue
        if rng.random() < 0.4:
            cluster.apply(until=rng.choice(list(STEPS)))
        cluster.converge()
        applied += 1
        absent = tuple(f"{name}." for name, node in cluster.nodes.items() if node.get("vm_state") == "absent")
        assert {name: inode for name, inode in before.items() if not name.startswith(absent)}.items() <= disks(
            cluster
        ).items()
    assert applied >= 8
    cluster.apply("destroy")
    assert contents(cluster.hypervisor) == empty

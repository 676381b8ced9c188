"""What a plan says before it is applied."""

import os
import re

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Record

from tests.lab.released import released

from .direct import call
from .projects import local_project

MAC = "52:54:00:aa:bb:cc"
ROOM = r"of [\d.]+[GT] \([\d.]+[MGT] free now\) in lab"


def test_a_new_vm_is_shown_whole_and_a_deleted_one_with_its_disks(cluster):
    cluster.vars["vm_extra_disks"] = {"data": "3G"}
    planned = cluster.plan(check=True, vm_state="running")
    assert planned.diff("web", "after") == [
        "VM: running on local  # live",
        "  cpus: 1",
        "  memory: 128M",
        "  firmware: bios",
        f"  image: {cluster.vars['vm_image']}",
        "  disk root: 1G in lab",
        "  disk data: 3G in lab",
        "  nic primary: 192.168.150.5/24 on lab",
    ]
    counts, _, row = planned.ending
    assert counts.startswith("1 to create, 0 to change, 0 to restart, 0 to rebuild, 0 to delete. Storage or networks")
    assert re.fullmatch(rf"local 1 1 of {os.cpu_count()} 128M of [\d.]+G 4G {ROOM}", row)

    cluster.converge()
    counts, _, row = cluster.plan(check=True, vm_extra_disks={}).ending
    assert counts == "0 to create, 0 to change, 0 to restart, 0 to rebuild, 0 to delete."
    assert re.fullmatch(rf"local 1 0 of \d+ 0 of [\d.]+G 4G {ROOM}", row)

    for planned in (cluster.plan(check=True, vm_state="absent"), cluster.plan("destroy", check=True)):
        going = sorted(line.partition(" at /var/lib/")[0] for line in planned.diff("web", "before") if " at " in line)
        assert going == ["disk data: 3G", "disk root: 1G"]
        assert "0 to change, 0 to restart, 0 to rebuild, 1 to delete" in planned.ending[0]
        assert planned.ending[2].startswith("local 0 ")


def test_the_preview_shows_the_deletion_of_a_member_though_that_waits_for_its_turn(cluster):
    cluster.group, cluster.record = "control_plane", Record(founded=True)
    cluster.nodes["two"] = {"vm_ip": "192.168.150.6"}
    cluster.converge(cluster_distribution="k3s", k3s_version="v1.34.1+k3s1")
    cluster.nodes["two"]["vm_state"] = "absent"
    planned = cluster.plan(check=True, cluster_distribution="k3s", k3s_version="v1.34.1+k3s1")
    assert ("disk root" in planned.of("two"), "domains" in planned.batches) == (True, False)
    assert "1 to delete" in planned.ending[0]


def test_a_mac_that_somebody_elses_vm_has_is_refused(cluster):
    theirs = {"name": "theirs", "nics": [{"name": "lan", "bridge": "br0", "mac": MAC}]}
    assert call(cluster.hypervisor, "libvirt_domain", **theirs)["changed"]
    with pytest.raises(KilnError, match=f"web: vm_mac: the VM theirs on local has {MAC}"):
        cluster.plan(vm_mac=MAC.upper())


def test_a_vm_without_first_boot_data_gets_no_seed(cluster):
    cluster.nodes["web"] = {}
    cluster.converge(vm_first_boot="none", vm_boot_timeout=0)
    assert [disk.get("device") for disk in cluster.xml("web").iterfind("devices/disk")] == ["disk"]
    assert cluster.volumes("*seed*") == []


@pytest.mark.slow
def test_vms_of_the_first_release_ask_for_nothing(tmp_path, fresh_hypervisor, idle_image):
    disks = {"data": {"size": "1G", "bus": "scsi"}}
    running = {"vm_state": "running", "vm_boot_timeout": 0}
    project = local_project(tmp_path, fresh_hypervisor, idle_image, vm_extra_disks=disks, **running)
    with released(project):
        project.run("site")
    assert "0 to change, 0 to restart, 0 to rebuild, 0 to delete.\n" in project.run("site", "--check").output

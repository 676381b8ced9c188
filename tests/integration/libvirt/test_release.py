"""Taking the marks off, and putting them back."""

import shutil

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from .direct import contents
from .takeover import unmarked


def test_released_vms_run_on_survive_destroy_and_can_be_adopted_again(cluster):
    hypervisor, empty = cluster.hypervisor, contents(cluster.hypervisor)
    cluster.vars |= {"vm_state": "running", "vm_extra_disks": {"data": {"size": "1G", "iothread": True}}}
    cluster.converge()
    cluster.apply("rebuild", "web")
    before = unmarked(hypervisor)

    cluster.apply("release")
    documents = [hypervisor.virsh("dumpxml", "web"), hypervisor.virsh("dumpxml", "web", "--inactive")]
    assert "kiln:mark" not in "".join([*documents, hypervisor.virsh("net-dumpxml", "lab", "--inactive")])
    assert cluster.plan("release").batches == {}
    assert cluster.apply("destroy").batches == {} and unmarked(hypervisor) == before
    assert cluster.others("web")["web"].variables["vm_extra_disks"] == {"data": {"size": "1G", "iothread": True}}

    cluster.apply("adopt")
    planned = cluster.plan()
    assert (planned.batches, planned.changes, planned.notes) == ({}, {}, "") and unmarked(hypervisor) == before
    cluster.apply("rebuild", "web")
    assert [volume.name.split(".")[1] for volume in cluster.volumes("web.*")] == ["disk-data", "root-2", "seed-2"]
    cluster.apply("destroy")
    assert contents(hypervisor) == empty


@pytest.mark.slow
def test_another_cluster_adopts_what_one_has_released(running):
    running.apply("release")
    before = unmarked(running.hypervisor)
    shutil.rmtree(running.folder / ".kiln")
    running.apply("adopt")
    assert running.plan().changes == {} and unmarked(running.hypervisor) == before
    running.apply("destroy")
    assert contents(running.hypervisor)[:2] == [[], []] and running.volumes("web.*") == []


@pytest.mark.slow
def test_an_adopted_vm_is_given_back_as_it_was(takeover):
    takeover.terraform.domain("web", user_data={})
    before = unmarked(takeover.hypervisor)
    takeover.take("web")
    takeover.apply("release")
    assert takeover.apply("destroy").batches == {} and takeover.xml("web").find("metadata/*") is None
    assert unmarked(takeover.hypervisor) == before


def test_no_new_vm_takes_the_disks_of_a_released_one(cluster):
    cluster.converge(vm_extra_disks={"data": "1G"})
    cluster.apply("release")
    cluster.hypervisor.virsh("domrename", "web", "renamed")
    with pytest.raises(KilnError, match=r"its disk .*web\..* is used by the VM renamed; choose another vm_name"):
        cluster.plan()

    cluster.hypervisor.virsh("domrename", "renamed", "web")
    cluster.apply("adopt", vm_extra_disks={"archive": "1G"})
    with pytest.raises(KilnError, match=r"disk-data.* was adopted under another name"):
        cluster.plan(vm_extra_disks={"archive": "1G", "data": "1G"})

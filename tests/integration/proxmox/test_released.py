"""VMs that the first release made."""

import pytest

from tests.lab.released import released

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("major", [9])
def test_they_ask_for_nothing_and_their_options_fall_back(pve, project):
    options = {"scsihw": "virtio-scsi-single", "hostpci0": "mapping=gpu0,pcie=1"}
    vm = {"vm_ip": "10.0.0.11/24", "vm_extra_disks": {"data": "1G"}, "vm_devices": {"gpu": {"pci": "gpu0"}}}
    project.hosts["vms"]["hosts"]["a"] = vm
    with released(project):
        project.run("site", proxmox_options=options)
    made = pve.vm("a")
    pve.set(made, scsi0=made.config["scsi0"] + ",iothread=1", net0=made.config["net0"] + ",queues=4")

    preview = project.run("site", "--check", "--diff", proxmox_options=options)
    assert "Plan: 0 to create, 0 to change, 0 to restart, 0 to rebuild, 0 to delete." in preview.text

    preview = project.run("replace", "--check", "--limit", "a", proxmox_options=options)
    assert "0 to restart, 1 to rebuild, 0 to delete." in preview.text

    project.run("site", proxmox_options={"hostpci0": options["hostpci0"]})
    assert made.pending == {"scsihw": "virtio-scsi-pci"}

"""examples/modules: a VM from the modules alone."""

import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.firstboot.iso import read_iso

from tests.integration.libvirt.direct import call
from tests.lab.images import blank_image
from tests.lab.project import REPOSITORY, Project
from tests.standins.proxmox import Proxmox
from tests.unit.core.support import KEY

EXAMPLES = REPOSITORY / "examples/modules"


def test_the_libvirt_example_runs_a_vm_on_an_overlay_with_its_seed(tmp_path, hypervisor, idle_image):
    call(hypervisor, "libvirt_pool", name="default")
    call(hypervisor, "libvirt_network", name="default", cidr="192.168.122.0/24")
    base = call(hypervisor, "libvirt_base_image", name="os", src=str(idle_image))["path"]
    project, given = Project(tmp_path, hypervisor), {"base": base, "public_key": KEY}

    assert project.run(EXAMPLES / "libvirt.yml", "--check", **given).changed == 3
    assert project.run(EXAMPLES / "libvirt.yml", **given).changed == 3
    assert hypervisor.virsh("domstate", "web") == "running"
    assert base in hypervisor.virsh("vol-dumpxml", "--pool=default", "web.qcow2")
    seed = read_iso(hypervisor.path("/var/lib/libvirt/images/default/web-seed.iso").read_bytes())
    assert yaml.safe_load(seed["user-data"]) == {"ssh_authorized_keys": [KEY]}
    assert project.run(EXAMPLES / "libvirt.yml", **given).changed == 0


def test_the_proxmox_example_runs_a_vm(tmp_path, namespace):
    with Proxmox(tmp_path / "pve", namespace=namespace) as pve:
        pve.add_file("local:import/debian-13.qcow2", blank_image(tmp_path / "os.qcow2").read_bytes())
        given = {name.removeprefix("proxmox_"): value for name, value in pve.host_vars().items() if "proxmox_" in name}
        project = Project(tmp_path, namespace)
        assert project.run(EXAMPLES / "proxmox.yml", public_key=KEY, **given).changed == 1
        assert [(vm.running, vm.disk("scsi0").size) for vm in pve.vms.values()] == [(True, 20 << 30)]
        assert project.run(EXAMPLES / "proxmox.yml", public_key=KEY, **given).changed == 0

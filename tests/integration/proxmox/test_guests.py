"""With guests behind the simulator: containers that the real cloud-init configures, and one real VM."""

from contextlib import ExitStack

import pytest
from sandbox.guest_disk import guest_image
from sandbox.hypervisor import Hypervisor
from sandbox.namespace import Namespace

from tests.integration.k3s.cluster import container_nodes
from tests.lab.guests import Guests
from tests.lab.images import idle_image
from tests.lab.project import Project
from tests.lab.scenario import cluster
from tests.lab.watcher import Watcher
from tests.standins.k3s import binary
from tests.standins.proxmox import Proxmox

from .conftest import documented_token


def test_the_k3s_recipe_with_nothing_but_the_documented_token(tmp_path):
    with (
        Namespace() as namespace,
        container_nodes() as guests,
        Proxmox(tmp_path / "pve", namespace=namespace, guests=guests) as pve,
    ):
        namespace.add_bridge("vmbr0", "192.168.1.1/24")
        local = {"vm_image": {"url": idle_image()}, "k3s_binary": binary.write(tmp_path / "k3s")}
        api = {"proxmox_api_url": pve.url, "proxmox_fingerprint": pve.fingerprint}
        project = Project.from_example("examples/proxmox-k3s", tmp_path, namespace, **local, **api)
        project.env["PROXMOX_API_TOKEN"] = str(documented_token(pve))
        with cluster(project, "lab", ["server-1", "agent-1", "agent-2"]):
            assert project.ssh("agent-2", "hostname; cloud-init status") == "agent-2\nstatus: done"

            pve.set(pve.vm("agent-2"), protection=1)
            leaving = project.write("inventory/host_vars/agent-2.yml", {"vm_state": "absent"})
            assert "the VM is protected" in project.run(fails=True).text
            assert project.kubectl("get", "node", "agent-2", "--no-headers").split()[1] == "Ready"
            leaving.unlink()
            del pve.vm("agent-2").config["protection"]
        assert (pve.vms, pve.volumes()) == ({}, set())


@pytest.mark.slow
def test_one_cluster_on_libvirt_and_on_proxmox_with_snippets(tmp_path):
    with ExitStack() as stack:
        host, guests = stack.enter_context(Hypervisor()), stack.enter_context(container_nodes())
        stack.enter_context(Watcher(host, guests))
        pve = stack.enter_context(Proxmox(tmp_path / "pve", major=8, namespace=host, guests=guests))
        host.add_bridge("vmbr0", "10.8.0.1/24")
        hosts = {
            "libvirt_hosts": {"hosts": {"local": {"ansible_connection": "local"}}},
            "proxmox_hosts": {"hosts": {"pve1": pve.host_vars() | {"proxmox_seed": "snippets"}}},
            "control_plane": {"hosts": {"server": {"vm_ip": "10.8.0.11/24", "vm_hypervisor": "pve1"}}},
            "workers": {"hosts": {"agent": {"vm_ip": "10.8.0.21/24", "vm_hypervisor": "local"}}},
            "vms": {
                "hosts": {"flatcar": {"vm_ip": "10.8.0.31/24", "vm_hypervisor": "pve1", "vm_first_boot": "ignition"}}
            },
        }
        local = {"vm_image": {"url": idle_image()}, "k3s_binary": binary.write(tmp_path / "k3s")}
        shared = {"cluster_name": "mixed", "vm_bridge": "vmbr0", "vm_gateway": "10.8.0.1", "vm_memory": "512M"}
        project = Project(tmp_path, host, hosts, **local, **shared)
        with cluster(project, "mixed", ["server", "agent"]):
            assert project.ssh("flatcar", "whoami") == "core"
            assert (host.virsh("list", "--name").split(), "cicustom" in pve.vm("server").config) == (["agent"], True)
        assert (pve.vms, pve.volumes()) == ({}, set())


class QemuGuest:
    """Boots the uploaded image and the uploaded ISO on the controller and slots that the VM's config names."""

    def __init__(self, pve, folder):
        self.pve, self.disk = pve, folder / "root.qcow2"

    def boot(self, machine):
        vm, host = self.pve.vm(machine.name), machine.host
        root, (nic,) = vm.disk("scsi0"), machine.nics
        host.run(
            "qemu-img", "create", "-f", "qcow2", "-F", "qcow2", "-b", vm.node.file(root.origin), self.disk, root.size
        )
        host.ip("tuntap add tap0 mode tap", f"link set tap0 master {nic.bridge} up")
        self.process = host.popen(
            *("qemu-system-x86_64", "-accel", "tcg", "-nodefaults", "-display", "none", "-serial", "null"),
            *("-machine", vm.config["machine"], "-m", vm.config["memory"], "-device", vm.config["scsihw"]),
            *("-drive", f"if=none,id=root,file={self.disk}", "-device", "scsi-hd,drive=root,lun=0,bootindex=1"),
            *("-drive", f"if=none,id=seed,media=cdrom,file={vm.node.file(vm.drives()['scsi30']['file'])}"),
            *("-device", "scsi-cd,drive=seed,scsi-id=0,lun=30", "-netdev", "tap,id=net0,ifname=tap0,script=no"),
            *("-device", f"virtio-net-pci,netdev=net0,mac={nic.mac}"),
        )

    def halt(self):
        self.process.kill()
        self.process.wait()

    def wipe(self):
        self.disk.unlink()


@pytest.mark.slow
def test_the_uploaded_iso_boots_a_real_guest(tmp_path):
    with (
        Namespace() as namespace,
        Guests(lambda _: QemuGuest(pve, tmp_path)) as guests,
        Proxmox(tmp_path / "pve", namespace=namespace, guests=guests) as pve,
    ):
        namespace.add_bridge("vmbr0", "10.8.0.1/24")
        node = {"vm_ip": "10.8.0.11/24", "vm_memory": "512M", "vm_user_data": {"bootcmd": ["echo seeded > /run/proof"]}}
        hosts = {"proxmox_hosts": {"hosts": {"pve1": pve.host_vars()}}, "vms": {"hosts": {"real": node}}}
        settings = {"cluster_name": "real", "cluster_distribution": "none", "vm_boot_timeout": 1200}
        project = Project(tmp_path, namespace, hosts, vm_image={"url": guest_image()}, **settings)
        project.run(timeout=1500)
        proof = project.ssh("real", "hostname; cat /run/proof; lsblk -bdno SIZE /dev/sda")
        assert proof.split() == ["real", "seeded", str(20 << 30)]

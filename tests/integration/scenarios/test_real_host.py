"""Kiln on a whole machine: systemd, AppArmor enforcing, and a sudo that asks for a password.

The tests of `TestOverSsh` tell one story, in order, on one host.
"""

import pytest
import yaml
from sandbox.commands import run, wait_for

from tests.lab.files import FileServer
from tests.lab.lan import USER, Lan
from tests.lab.mirror import apt_repository, wheelhouse
from tests.lab.project import Project, copy_repository
from tests.lab.real_host import ADDRESS, PASSWORD, RealHost

SECONDS = 3600
pytestmark = [pytest.mark.slow, pytest.mark.timeout(SECONDS)]

# The guests are emulated within an emulation, and have no operating system to log in to.
TINY = {"cluster_distribution": "none", "vm_cpus": 1, "vm_memory": "128M", "vm_disk": "1G", "vm_boot_timeout": 0}
VMS = {
    "bios": {"vm_ip": "192.168.157.11", "vm_first_boot": "ignition", "vm_extra_disks": {"data": "1G"}},
    "uefi": {"vm_ip": "192.168.157.12", "vm_firmware": "uefi"},
}


@pytest.fixture(scope="class")
def lan():
    with Lan() as lan:
        yield lan


@pytest.fixture(scope="class")
def mirror(lan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mirror")
    (folder / "apt").symlink_to(apt_repository())
    with FileServer(folder, lan.controller, f"{lan.subnet}.1") as mirror:
        yield mirror


@pytest.fixture(scope="class")
def host(lan, mirror, tmp_path_factory):
    with RealHost(lan, tmp_path_factory.mktemp("host")) as host:
        host.run(f"echo 'deb [trusted=yes] {mirror.url('apt')} ./' >/etc/apt/sources.list")
        assert host.attempt("command -v libvirtd").returncode != 0
        assert "password is required" in host.attempt("sudo -n true", user=USER).stderr
        yield host


def listed(host):
    """The running VMs, the active networks and the active pools."""
    return [sorted(host.run(f"virsh {kind} --name").split()) for kind in ("list", "net-list", "pool-list")]


def assert_confined(host, count):
    assert (
        host.run("for pid in $(pgrep qemu-system); do cut -d' ' -f2 /proc/$pid/attr/current; done").split()
        == ["(enforce)"] * count
    )
    assert host.denials() == []


class TestOverSsh:
    @pytest.fixture(scope="class")
    @staticmethod
    def project(lan, host, tmp_path_factory, idle_image):
        hosts = {
            "libvirt_hosts": {"hosts": {"kvm": {"ansible_host": ADDRESS, "ansible_user": USER}}},
            "vms": {"hosts": VMS},
        }
        project = Project(
            tmp_path_factory.mktemp("project"),
            lan.controller,
            hosts,
            cluster_name="real",
            vm_image={"url": idle_image},
            vm_network="real",
            libvirt_networks={"real": {"cidr": "192.168.157.0/24"}},
            **TINY,
        )
        project.env = {
            "ANSIBLE_BECOME_PASSWORD_FILE": str(project.write("password", PASSWORD)),
            "ANSIBLE_TIMEOUT": "120",
        }
        return project

    def test_site_installs_libvirt_and_starts_confined_vms(self, project, host):
        assert PASSWORD not in project.run(timeout=SECONDS).output
        assert listed(host) == [sorted(VMS), ["real"], ["real"]]
        assert "<backingStore type='file'" in host.run("virsh dumpxml bios")
        assert "opt/com.coreos/config,file=" in host.run("cat /var/log/libvirt/qemu/bios.log")
        assert "/nvram/uefi_VARS.fd" in host.run("cat /var/log/libvirt/qemu/uefi.log")
        assert_confined(host, len(VMS))

    def test_a_guest_boots_from_its_overlay(self, host):
        """Firmware ignores the power button: only the image answers it. UEFI would take many minutes to get there."""
        host.run("virsh destroy uefi")
        press = "virsh --quiet shutdown --mode acpi bios; sleep 10; virsh domstate --reason bios"
        wait_for(lambda: host.run(press) == "shut off (shutdown)", "the guest to shut down", seconds=SECONDS / 2)

    def test_all_is_back_after_a_reboot_and_site_changes_nothing(self, project, host):
        host.reboot()
        wait_for(lambda: listed(host) == [sorted(VMS), ["real"], ["real"]], "the VMs to start", seconds=900)
        assert_confined(host, len(VMS))
        assert project.run(timeout=SECONDS).changed == 0

    def test_destroy_leaves_nothing(self, project, host):
        project.run("destroy", confirm="real", timeout=SECONDS)
        assert host.run("virsh list --all --name; virsh pool-list --all --name") == ""
        assert host.run("virsh net-list --all --name") == "default"
        assert host.run("find /var/lib/libvirt/{images,qemu/nvram,dnsmasq} -mindepth 1") == ""
        # libvirt keeps the stub of each VM's profile, which its API cannot remove. The rules themselves go.
        assert host.run("find /etc/apparmor.d/libvirt -name '*.files'") == ""
        assert "libvirt-" not in host.run("cat /sys/kernel/security/apparmor/profiles")
        assert host.run("find /var/log/libvirt -name '*.console'; ip -brief link show type bridge") == ""
        assert host.run(f"find /tmp /var/tmp /home/{USER}/.ansible -type f") == ""
        assert_confined(host, 0)

    def test_a_denial_would_have_been_seen(self, host):
        assert host.attempt("aa-exec --profile=virt-aa-helper cat /etc/shadow").returncode != 0
        wait_for(host.denials, "the denial to reach the journal")


class TestQuickstart:
    def test_a_new_user_gets_running_vms_on_the_hosts_own_libvirt(self, host, mirror, tmp_path, idle_image):
        clone = copy_repository(tmp_path / "kiln")
        variables = clone / "inventory/group_vars/all.yml"
        local = {
            "vm_image": {"url": mirror.add("idle.qcow2", idle_image)},
            **TINY,
            "ansible_local_become_success_timeout": 300,
        }
        variables.write_text(yaml.safe_dump(yaml.safe_load(variables.read_text()) | local))
        with (clone / "ansible.cfg").open("a") as settings:
            print("internal_poll_interval = 0.1", file=settings)  # Emulated, Ansible's polling takes half the CPU.
        run("tar", "--create", f"--file={mirror.folder}/kiln.tar", "--exclude=tests", "kiln", cwd=tmp_path)
        (mirror.folder / "wheels").symlink_to(wheelhouse())
        pip = f"no-index = yes\nfind-links = {mirror.url('wheels/')}\ntrusted-host = 192.168.10.1\ncompile = no\n"
        host.run("cat >/etc/pip.conf", input=f"[global]\n{pip}")
        host.run(f"curl --silent {mirror.url('kiln.tar')} | tar --extract", user=USER)

        status, shown = host.at_terminal("cd kiln && scripts/quickstart")

        assert status == 0
        assert "BECOME password" in shown
        assert PASSWORD not in shown
        assert listed(host) == [["agent-1", "agent-2", "server-1"], ["lab"], ["lab"]]
        assert_confined(host, 3)
        assert host.attempt("ls /var/lib/kiln-sandbox").returncode != 0
        # pip was told not to compile, so root's modules may have.
        assert host.run(f"find /home/{USER} -not -user {USER} -not -path '*/.venv/*/__pycache__*'") == ""

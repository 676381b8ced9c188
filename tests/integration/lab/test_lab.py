"""The lab itself: what the other tests take for granted."""

import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from sandbox.commands import wait_for
from sandbox.namespace import HOME, Namespace

from tests.lab.files import FileServer
from tests.lab.guests import Guests
from tests.lab.project import REPOSITORY, Project, Run
from tests.lab.watcher import Watcher

DOMAIN = """
<domain type='qemu'>
  <name>{name}</name><memory unit='MiB'>128</memory>
  <os {firmware}><type machine='q35'>hvm</type>{features}</os><features><acpi/></features>
  <devices>
    <disk type='file'><driver type='qcow2'/><source file='{disk}'/><target dev='vda'/></disk>
    <interface type='bridge'><mac address='{mac}'/><source bridge='br0'/><model type='virtio'/></interface>
  </devices>
</domain>
"""
UEFI = {"firmware": "firmware='efi'", "features": "<firmware><feature enabled='no' name='secure-boot'/></firmware>"}
MAC = "52:54:00:00:00:01"


@pytest.fixture(scope="module")
def bridged(hypervisor):
    hypervisor.add_bridge("br0", "10.9.0.1/24")
    return hypervisor


def define(hypervisor, name, image, firmware="", features=""):
    disk = f"/var/lib/libvirt/images/{name}.qcow2"
    hypervisor.run("cp", image, disk)
    xml = DOMAIN.format(name=name, disk=disk, mac=MAC, firmware=firmware, features=features)
    hypervisor.path("/run/domain.xml").write_text(xml)
    hypervisor.virsh("define", "/run/domain.xml")
    return disk


def test_a_namespace_has_no_way_out_and_no_kvm(namespace):
    assert namespace.run("ls", "/sys/class/net").split() == ["lo"]
    assert namespace.run("ip", "route") == ""
    assert not namespace.path("/dev/kvm").exists()


def test_a_killed_owner_leaves_no_process_and_is_swept_up():
    program = (
        "from sandbox.namespace import *; n = Namespace().start(); print(n.name, n.popen('sleep', 99).pid); input()"
    )
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-uc", program], cwd=REPOSITORY / "scripts", stdin=pipe, stdout=pipe
    ) as owner:
        name, sleeper = owner.stdout.readline().decode().split()
        owner.kill()
    wait_for(lambda: not Path("/proc", sleeper).exists() and not Namespace(name).running, "the namespace to end")
    with Namespace():
        assert not (HOME / name).exists()


def test_a_server_answers_only_in_its_namespace(namespace, tmp_path):
    with FileServer(tmp_path, namespace) as server, Namespace() as other:
        url = server.add("hello", "world")
        with namespace.entered():
            assert urllib.request.urlopen(url).read() == b"world"
        with other.entered(), pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.1", urllib.parse.urlsplit(url).port))
    assert server.requests == ["/hello"]


def test_a_playbook_sees_the_private_libvirt(hypervisor, tmp_path):
    hypervisor.virsh("pool-define-as", "proof", "dir", "--target", "/var/lib/libvirt/images")
    project = Project(tmp_path, hypervisor)
    listed, failed = project.results([{"command": "virsh pool-list --all --name"}, {"fail": {}}])
    assert listed["stdout"].split() == ["proof"]
    assert failed["failed"]
    assert project.tasks([{"debug": {}, "changed_when": True}]).changed == 1


@pytest.mark.parametrize("options", [{}, pytest.param(UEFI, marks=pytest.mark.slow)], ids=["bios", "uefi"])
def test_the_idle_image_obeys_the_power_button(bridged, idle_image, options):
    define(bridged, "idle", idle_image, **options)
    bridged.virsh("start", "idle")
    wait_for(
        lambda: bridged.attempt("virsh", "shutdown", "idle").returncode != 0, "the guest to power off", seconds=120
    )
    assert bridged.virsh("domstate", "idle", "--reason") == "shut off (shutdown)"
    bridged.virsh("undefine", "idle", "--nvram")


def test_guests_follow_their_domains(bridged, idle_image):
    calls = []

    class Recorder:
        def __init__(self, machine):
            calls.append("new")

        def boot(self, machine):
            calls.append(f"boot {machine.nics[0].mac} {machine.nics[0].bridge}")

        def halt(self):
            calls.append("halt")

        def wipe(self):
            calls.append("wipe")

    def expect(command, *expected):
        bridged.virsh(command, "node")
        wait_for(lambda: len(calls) >= len(expected), f"{expected} after {command}", seconds=20)
        assert tuple(calls) == expected
        calls.clear()

    boot = f"boot {MAC} br0"
    disk = define(bridged, "node", idle_image)
    with Guests(Recorder) as guests, Watcher(bridged, guests):
        expect("start", "new", boot)
        expect("reset", "halt", boot)
        expect("destroy", "halt")
        expect("start", boot)
        expect("destroy", "halt")
        bridged.run("cp", "--remove-destination", idle_image, disk)
        expect("start", "wipe", "new", boot)


def test_a_killed_run_takes_its_workers_along(tmp_path):
    log = tmp_path / "log"
    log.touch()
    for _ in range(200):  # to lose a worker is a race
        parent = ["sh", "-c", "setsid sleep 5 && echo survived & echo started; wait"]
        with subprocess.Popen(parent, stdout=subprocess.PIPE, text=True) as process:
            assert process.stdout.readline() == "started\n"
            Run(process, log).kill()
            assert process.stdout.read() == ""

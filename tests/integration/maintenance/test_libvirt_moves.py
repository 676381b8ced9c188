"""Moves between two real libvirt daemons, and between the pools of one."""

import itertools
import re
import shutil

import libvirt
import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent
from sandbox.commands import wait_for

from tests.integration.libvirt.terraform import Terraform
from tests.integration.maintenance.hosts import IMAGES, LibvirtPair
from tests.lab.lan import Lan
from tests.lab.project import Project

WEB = ["web.disk-data", "web.root-0", "web.seed-0"]
WRITES = {
    libvirt.virConnect: ("defineXML",),
    libvirt.virStoragePool: ("createXML",),
    libvirt.virStorageVol: ("delete", "upload"),
    libvirt.virStream: ("finish",),
    libvirt.virDomain: (
        "setMetadata",
        "setAutostart",
        "createWithFlags",
        "undefineFlags",
        "migrate3",
        "blockCopy",
        "blockJobAbort",
    ),
}


@pytest.fixture
def pair(tmp_path, idle_image):
    web = {"vm_hypervisor": "hv1", "vm_extra_disks": {"data": "1G"}}
    with LibvirtPair(tmp_path, idle_image, {"web": web}) as pair:
        yield pair


def build(pair):
    pair.site(vm_state="stopped")
    for name in ("root", "data"):
        pair.disk("hv1", "web", name, "write -P 7 512M 2M")
    pair.site()


def own(pair, host):
    return [name for name in pair.files(host) if ".base-" not in name]


def assert_arrived(pair, host, files=WEB):
    assert pair.homes("web", "--all") == pair.homes("web", "--autostart") == pair.homes("web", "--persistent") == [host]
    for name in ("root", "data"):
        pair.disk(host, "web", name, "read -P 7 512M 2M")
    assert re.search(r"55 aa", pair.disk(host, "web", "root", "read -v 510 2")), "the base is not below it"
    assert own(pair, host) == files and pair.is_settled()


def identity(pair, host):
    xml = pair.xml(host, "web")
    return xml.findtext("uuid"), xml.find("devices/interface/mac").get("address"), xml.findtext("metadata/{*}mark")


def add_pool(host, name, folder):
    host.virsh("pool-define-as", name, "dir", "--target", folder)
    host.virsh("pool-start", name, "--build")


@pytest.mark.parametrize("live", [True, False], ids=["live", "cold"])
def test_a_vm_arrives_whole_and_nothing_stays_behind(pair, live):
    pair.vars |= {"libvirt_live_migration": live, "vm_firmware": "uefi", "vm_tpm": True}
    build(pair)
    one, two = pair.daemons.values()
    before, variables = identity(pair, "hv1"), "/var/lib/libvirt/qemu/nvram/web_VARS.fd"
    if not live:
        pair.site(vm_state="stopped")
        with one.path(variables).open("r+b") as file:
            file.seek(-8, 2)
            file.write(b"my marks")
        pair.site()
    pair.nodes["web"]["vm_hypervisor"] = "hv2"
    assert pair.pending() == {"web": ["vm_hypervisor"]} and pair.homes("web") == ["hv1"]
    files = own(pair, "hv1")

    assert ("hv1 -> hv2, live" if live else "with downtime, as libvirt_live_migration is off") in pair.roll("move")

    assert_arrived(pair, "hv2", files)
    assert identity(pair, "hv2") == before and pair.files("hv1") == []
    assert pair.daemons["hv2"].virsh("domstate", "web", "--reason") == f"running ({'migrated' if live else 'booted'})"
    assert live or two.path(variables).read_bytes().endswith(b"my marks")
    pair.destroy()
    assert pair.files("hv2") == []


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_a_disk_moves_to_another_pool(pair, state):
    build(pair)
    add_pool(pair.daemons["hv1"], "fast", f"{IMAGES}/fast")
    pair.vars |= {"vm_storage": "fast", "vm_state": state}
    pair.nodes["web"]["vm_extra_disks"] = {"data": {"size": "1G", "storage": "fast"}}
    pair.site()
    assert pair.pending() == {"web": ["disk root", "disk data"]}
    started = pair.xml("hv1", "web").get("id")
    pair.roll("move")
    assert pair.xml("hv1", "web").get("id") == started
    assert len(list(pair.daemons["hv1"].path(f"{IMAGES}/fast").iterdir())) == 2
    pair.vars["vm_state"] = "running"
    pair.site()
    assert_arrived(pair, "hv1")


@pytest.mark.parametrize("live", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["live", "cold"])
def test_shared_storage_is_neither_copied_nor_deleted(pair, live):
    shared = pair.folder / "nfs"
    shared.mkdir()
    for name, host in pair.daemons.items():
        host.run("sh", "-c", f"mkdir {IMAGES}/nfs && mount --bind {shared} {IMAGES}/nfs")
        pair.hosts[name] |= {"libvirt_pool_path": f"{IMAGES}/nfs", "libvirt_live_migration": live}
    add_pool(pair.daemons["hv2"], "lab", f"{IMAGES}/nfs")
    build(pair)
    inodes = {file.name: file.stat().st_ino for file in shared.iterdir()}
    assert pair.pending() == {}
    pair.nodes["web"]["vm_hypervisor"] = "hv2"
    pair.roll("move")
    assert_arrived(pair, "hv2")
    assert {file.name: file.stat().st_ino for file in shared.iterdir()} == inodes


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("way", ["live", "cold", "pool"])
def test_killed_at_any_write_there_is_one_vm_with_its_data(pair, monkeypatch, way):
    pair.vars["libvirt_live_migration"] = way == "live"
    build(pair)
    add_pool(pair.daemons["hv1"], "fast", f"{IMAGES}/fast")
    left = [None]

    def mortal(write):
        def call(*arguments):
            if left[0] is not None:
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
            return write(*arguments)

        return call

    for kind, names in WRITES.items():
        for name in names:
            monkeypatch.setattr(kind, name, mortal(getattr(kind, name)))
    for writes in itertools.count():
        target = "hv1" if writes % 2 or way == "pool" else "hv2"
        pair.nodes["web"] |= {
            "vm_hypervisor": target,
            "vm_storage": "fast" if way == "pool" and not writes % 2 else None,
        }
        left[0] = writes
        try:
            pair.roll("move")
        except Killed:
            left[0] = None
        else:
            break
        assert len(pair.homes("web", "--autostart", "--all")) <= 1
        if writes % 3 == 0:  # Someone runs site.yml in between.
            pair.site()
            assert len(pair.homes("web")) == 1
        pair.roll("move")
        pair.site()
        assert_arrived(pair, target)
        assert own(pair, "hv1" if target == "hv2" else "hv2") == [], writes
    assert writes >= (4 if way == "pool" else 15)


def test_a_migration_that_fails_leaves_the_vm_where_it_was(pair):
    build(pair)
    pair.hosts["hv2"]["libvirt_migration_address"] = "192.168.10.1"
    pair.nodes["web"]["vm_hypervisor"] = "hv2"
    with pytest.raises(KilnError, match="set libvirt_live_migration: false"):
        pair.roll("move")
    pair.nodes["web"]["vm_hypervisor"] = "hv1"
    assert_arrived(pair, "hv1")
    assert own(pair, "hv2") == []


def test_what_cannot_move_is_named_before_anything_does(pair):
    one, two = pair.daemons.values()
    one.add_bridge("br1")
    pair.hosts["hv1"]["libvirt_networks"] = pair.hosts["hv2"]["libvirt_networks"] = {"nat": {"cidr": "10.9.0.0/24"}}
    pair.vars |= {"vm_state": "stopped", "vm_hypervisor": "hv1"}
    pair.nodes = {
        "fine": {},
        "gpu": {"vm_devices": {"card": {"pci": "0000:01:00.0"}}},
        "lonely": {"vm_bridge": "br1"},
        "natted": {"vm_bridge": None, "vm_network": "nat"},
        "huge": {"vm_memory": "4096G"},
    }
    pair.site()
    pair.nodes["huge"]["vm_state"] = "running"
    with pytest.raises(KilnError) as refusal:
        pair.roll("move", cluster_evacuate="hv1")
    for reason in ("gpu: vm_devices: cannot move to hv2", "has no bridge br1", "behind hv1's NAT", "huge: vm_memory"):
        assert reason in str(refusal.value)
    assert two.virsh("list", "--all", "--name") == ""

    pair.nodes = {name: node if name == "fine" else {"vm_state": "absent"} for name, node in pair.nodes.items()}
    pair.site()
    one.virsh("snapshot-create-as", "fine", "before")
    with pytest.raises(KilnError, match="it has snapshots"):
        pair.roll("move", cluster_evacuate="hv1")
    assert pair.files("hv2") == []


def test_what_someone_elses_migration_left_is_reported_and_removed(pair):
    del pair.hosts["hv2"]["libvirt_pool_path"]
    build(pair)
    one, two = pair.daemons.values()
    one.virsh("destroy", "web")
    shutil.copytree(one.path(f"{IMAGES}/lab"), two.path(f"{IMAGES}/lab"))
    add_pool(two, "lab", f"{IMAGES}/lab")
    (pair.folder / "web.xml").write_text(one.virsh("dumpxml", "web"))
    two.virsh("define", pair.folder / "web.xml")
    pair.nodes["web"]["vm_hypervisor"] = "hv2"
    with pytest.raises(KilnError, match="two VMs claim to be this node"):
        pair.site()
    two.virsh("start", "web")
    pair.site()
    assert pair.pending() == {"web": ["leftovers"]} and pair.homes("web") == ["hv2"]
    assert pair.roll("move").startswith("tidy web")
    assert_arrived(pair, "hv2")
    assert pair.files("hv1") == []


@pytest.mark.slow
def test_an_adopted_vm_moves_and_its_owners_base_stays(pair, idle_image):
    one = pair.daemons["hv1"]
    terraform = Terraform(one, idle_image)

    def bridged(domain):
        nic = domain.find("devices/interface")
        nic.set("type", "bridge")
        nic.find("source").attrib = {"bridge": "br0"}

    terraform.domain("web", data_disks=[2**30], user_data="#cloud-config\n", xslt=bridged)
    run = pair.survey("adopt")
    step, arguments = next(
        iter(pair.backend.survey_batches(run.inventory, None, run.inventory.hypervisors["hv1"], ["web"]).items())
    )
    pair.nodes = {"other": {"vm_hypervisor": "hv1", "vm_state": "stopped"}}
    pair.site()
    pair.nodes["web"] = {"vm_hypervisor": "hv1", "vm_extra_disks": {"data": "1G"}}
    run = pair.survey("adopt")
    asked = run.inventory, run.secrets.id, run.inventory.hypervisors["hv1"]
    run.surveys["hv1"] = pair.backend.read_survey(*asked, {step: pair.call("hv1", step, arguments)})
    pair.apply(run, Intent.ADOPT)
    pair.site()
    add_pool(one, "fast", f"{IMAGES}/fast")
    pair.nodes["web"]["vm_storage"] = "fast"
    assert "as its disks were adopted" in pair.roll("move")
    pair.nodes["web"] |= {"vm_storage": None, "vm_hypervisor": "hv2"}
    pair.site()
    assert "live" in pair.roll("move")
    pair.site()
    assert pair.homes("web", "--all") == ["hv2"] and own(pair, "hv2") == WEB and pair.is_settled()
    assert not [name for name in pair.files("hv1") if name.startswith("web")]
    assert one.path(terraform.base).exists()


@pytest.mark.slow
def test_the_playbook_moves_over_ssh_and_sudo_and_survives_a_kill(tmp_path, idle_image):
    with Lan() as lan:
        one, two = lan.add_hypervisor(2), lan.add_hypervisor(3)
        # Only sudo leads to libvirt on the second.
        two.run("chgrp", "root", "/run/libvirt/libvirt-sock")
        hosts = {f"hv{n - 1}": {"ansible_host": f"192.168.10.{n}", "ansible_user": "admin"} for n in (2, 3)}
        hosts["hv2"]["ansible_become_password"] = "hunter2"
        groups = {"libvirt_hosts": {"hosts": hosts}, "vms": {"hosts": {"web": {"vm_hypervisor": "hv1"}}}}
        small = {"vm_memory": "128M", "vm_disk": "1G", "vm_bridge": "br0", "vm_boot_timeout": 0}
        project = Project(tmp_path, lan.controller, groups, cluster_name="lab", cluster_distribution="none", **small)
        project.vars["vm_image"] = {"url": idle_image}
        project.run("site")
        preview = project.run("move", "--check", cluster_evacuate="hv1").text
        assert "1. move web (hv1 -> hv2, live)" in preview and "1 to move" in preview

        one.virsh("migrate-setspeed", "web", "1")
        killed = project.start("move", cluster_evacuate="hv1")
        wait_for(lambda: "web" in two.virsh("list", "--name") or killed.process.poll() is not None, "the migration")
        assert killed.kill().rc != 0, killed.output
        wait_for(lambda: [one.virsh("list", "--name"), two.virsh("list", "--name")].count("web") == 1, "one VM")
        wait_for(
            lambda: "Job type: None" in " ".join(one.attempt("virsh", "domjobinfo", "web").stdout.split()), "its end"
        )

        result = project.run("move", "-vvv", cluster_evacuate="hv1")
        assert (one.virsh("list", "--all", "--name"), two.virsh("list", "--name")) == ("", "web")
        assert "hunter2" not in result.output
        assert "web: vm_hypervisor: hv2 -> hv1 (needs a move)" in project.run("site").text

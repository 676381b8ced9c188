"""Talos on machines that are no VMs, with no hypervisor at all. The tests share them, and run in order."""

import json
import shutil
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from sandbox.commands import wait_for
from sandbox.namespace import Namespace

from tests.integration.talos.foreign import ForeignCluster
from tests.integration.talos.lab import PATIENCE
from tests.lab.guests import Guests, Machine, Nic
from tests.lab.project import PROGRAMS, Project
from tests.standins.talos.factory import ImageFactory
from tests.standins.talos.guests import TalosSite

pytestmark = pytest.mark.slow

NET = "192.168.161"
ADDRESSES = {"nuc": f"{NET}.11", "pi": f"{NET}.21"}
DISKS = {"/dev/sda": 4000 * 10**9, "/dev/nvme0n1": 500 * 10**9, "/dev/nvme1n1": 500 * 10**9}


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bare")
    with ExitStack() as stack:
        lan, site = stack.enter_context(Namespace()), stack.enter_context(TalosSite())
        lan.add_bridge("lan", f"{NET}.1/24")
        site.clock_lag = 0
        guests, factory = stack.enter_context(Guests(site.guest)), stack.enter_context(ImageFactory({}, lan))
        for name, address in ADDRESSES.items():
            site.disks[name] = DISKS
            site.machines[name] = {"lease": f"{address}/24", "platform": "metal", "arch": "amd64"}
            site.machines[name] |= {"arch": "arm64", "apid_delay": 8} if name == "pi" else {}
            guests.start(Machine(name, name, {}, (Nic(f"52:54:00:00:00:{address[-2:]}", "lan"),), lan, installer=True))
        hosts = {
            "control_plane": {
                "hosts": {"nuc": {"ansible_host": ADDRESSES["nuc"], "talos_install_disk": {"serial": "S7"}}}
            },
            "workers": {"hosts": {"pi": {"ansible_host": ADDRESSES["pi"], "talos_install_disk": "/dev/nvme0n1"}}},
        }
        project = Project(
            folder / "project", lan, hosts, cluster_name="shelf", cluster_distribution="talos", **PATIENCE
        )
        project.vars |= {"vm_hypervisor": "none", "talos_factory_url": factory.url, "talos_version": "v1.12.6"}
        project.vars |= {"cluster_vip": f"{NET}.10", "cluster_require_claim": True}
        lab = SimpleNamespace(site=site, guests=guests, project=project, lan=lan, folder=folder, factory=factory)
        for name in ADDRESSES:
            await_maintenance(lab, name)
        yield lab


def in_maintenance(lab, name):
    return not lab.lan.attempt(
        PROGRAMS / "talosctl", "get", "links", "--insecure", "--nodes", ADDRESSES[name]
    ).returncode


def await_maintenance(lab, name):
    wait_for(lambda: in_maintenance(lab, name), f"{name}'s maintenance mode", seconds=90)


def nodes(lab):
    return {node["metadata"]["name"] for node in json.loads(lab.project.kubectl("get", "nodes", "-ojson"))["items"]}


def test_a_selector_of_two_disks_installs_nothing_anywhere(lab):
    result = lab.project.run("site", fails=True, talos_install_disk={"size": "< 1TB"})
    assert "talos_install_disk: matches 2 of the machine's disks" in result.text
    assert lab.site.events() == []


def test_they_become_a_cluster_on_the_named_disks_and_keep_their_network(lab):
    lab.project.run("site")
    assert nodes(lab) == {"nuc", "pi"}
    assert [lab.guests[name].erased for name in ADDRESSES] == ["/dev/nvme1n1", "/dev/nvme0n1"]
    assert {lab.guests[name].image["platform"] for name in ADDRESSES} == {"metal"}
    assert "LinkConfig" not in lab.guests["nuc"].config
    events = lab.site.events()
    assert lab.project.run("site").changed == 0
    assert lab.site.events() == events


def test_a_restart_and_an_upgrade_keep_the_mark(lab):
    lab.project.hosts["workers"]["vars"] = {"talos_patches": {"machine": {"env": {"A": "b"}}}}
    lab.project.run("site", cluster_allow_restart=True)
    assert lab.site.nodes("reboot") == ["pi"]
    lab.project.vars["talos_version"] = "v1.12.7"
    lab.project.run("upgrade")
    assert [(lab.guests[n].image["version"], lab.guests[n].image["platform"]) for n in ADDRESSES] == [
        ("v1.12.7", "metal")
    ] * 2
    assert list((lab.project.state / "backups").iterdir())
    assert "v1.12.7" in lab.project.run("status").text


@pytest.mark.slow
def test_their_marks_are_read_under_new_authorities(lab):
    lab.project.run("rotate", cluster_rotate="authorities", confirm="shelf")
    assert lab.project.run("site").changed == 0 and nodes(lab) == {"nuc", "pi"}


def test_their_server_keeps_a_runs_claim_while_the_api_is_down(lab):
    lab.project.run("backup")
    shutil.copytree(lab.project.state, lab.folder / "elsewhere")
    first = lab.project.start("restore", confirm="shelf")
    wait_for(lambda: "nuc" in lab.site.nodes("reset"), "the server to be reset", seconds=120)
    first.kill()
    get_meta = ("--talosconfig", lab.project.state / "talosconfig", "get", "meta", "-ojson", "-n", ADDRESSES["nuc"])
    time.sleep(2)  # It goes on answering for a moment.
    wait_for(lambda: "kiln1-claim_shelf" in lab.lan.attempt(PROGRAMS / "talosctl", *get_meta).stdout, "its return")
    second = lab.project.run("restore", fails=True, confirm="shelf", cluster_state_dir=lab.folder / "elsewhere")
    assert "holds a claim on nuc" in second.text and lab.site.nodes("reset").count("nuc") == 1
    assert "WARNING" not in lab.project.run("restore", confirm="shelf").output
    assert nodes(lab) == {"nuc", "pi"} and not lab.lan.run(PROGRAMS / "talosctl", *get_meta)


def test_a_machine_that_fell_back_gets_no_keys_and_can_be_removed(lab):
    wipe = ("--graceful=false", "--reboot", "--wait=false", "--system-labels-to-wipe=STATE,EPHEMERAL")
    talosconfig = ("--talosconfig", lab.project.state / "talosconfig")
    lab.lan.run(PROGRAMS / "talosctl", *talosconfig, "reset", *wipe, "-e", ADDRESSES["pi"], "-n", ADDRESSES["pi"])
    await_maintenance(lab, "pi")
    assert "did not send the cluster's keys" in lab.project.run("site", fails=True).text
    assert lab.site.nodes("install").count("pi") == 1

    lab.project.hosts["workers"]["vars"] = {"vm_state": "absent"}
    lab.project.run("site")
    assert nodes(lab) == {"nuc"}
    del lab.project.hosts["workers"]["vars"]
    lab.project.run("site")
    assert nodes(lab) == {"nuc", "pi"}


def test_destroy_leaves_them_in_maintenance_mode(lab):
    lab.project.run("destroy", confirm="shelf")
    assert all(in_maintenance(lab, name) for name in ADDRESSES)
    assert not (lab.project.state / "talos_marks.json").exists()
    assert "0x0e" not in lab.lan.run(PROGRAMS / "talosctl", "get", "meta", "--insecure", "--nodes", ADDRESSES["nuc"])


def test_a_running_machine_is_adopted_and_released_without_a_restart(lab):
    old = ForeignCluster(lab.folder / "old", lab.lan, "attic", f"https://{ADDRESSES['nuc']}:6443", schema="v1.12")
    old.install("nuc", ADDRESSES["nuc"], "controlplane")
    old.bootstrap("nuc")
    (hostname,) = old.node_names()
    host = {"ansible_host": ADDRESSES["nuc"], "vm_hostname": hostname, "talos_install_disk": "/dev/nvme1n1"}
    project = Project(lab.folder / "second", lab.lan, {"control_plane": {"hosts": {"nuc": host}}}, **lab.project.vars)
    del project.vars["cluster_vip"]
    project.vars |= {"talos_talosconfig": old.talosconfig, "cluster_schedule_on_control_plane": False}
    assert "run kiln.cluster.adopt" in project.run("site", fails=True).text
    before = old.identity()
    with old.answering():
        assert "They match the inventory" in project.run("adopt", confirm="shelf").text
        events = lab.site.events()
        project.run("site")
        assert lab.site.events() == events
        assert "kiln.cluster/mark" in lab.guests["nuc"].config
        project.run("release", confirm="shelf")
    assert "kiln.cluster" not in lab.guests["nuc"].config
    assert old.identity() == before

"""Who gets the cluster's keys in maintenance mode, and which disk is erased."""

import json

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.changes import Change, Kind
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.blueprint import Blueprint
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.cluster import Cluster
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.configure import bring_up
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.machine_config import MachineConfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.node import NodeApi, Running
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems

from tests.unit.talos.specs import existing, node

ROOT = 20 << 30
ISO = {"vm_image": "talos-iso"}
SCSI_ISO = ISO | {"vm_disk_options": {"bus": "scsi"}}


class Waiting:
    """A machine in maintenance mode. `received` has the configs that it was sent."""

    def __init__(self):
        self.mac, self.disks, self.received = "52:54:00:00:00:11", {"/dev/sda": ROOT}, []
        self.transport = "sas"

    def answer(self, command, *arguments):
        if command == "apply-config":
            self.received.append(MachineConfig(arguments[1].read_text()))
            return ""
        if arguments[0] == "extensions":
            return json.dumps({"spec": {"metadata": {"name": "schematic", "version": "c" * 64}}})
        disk = {"transport": self.transport, "readonly": False, "cdrom": False}
        disks = [disk | {"dev_path": path, "size": size, "bus_path": path[4:]} for path, size in self.disks.items()]
        specs = disks if arguments[0] == "disks" else [{"hardwareAddr": self.mac}]
        return "\n".join(json.dumps({"spec": spec}) for spec in specs)


@pytest.fixture
def waiting(monkeypatch):
    waiting = Waiting()
    monkeypatch.setattr(NodeApi, "_call_in_maintenance", staticmethod(waiting.answer))
    monkeypatch.setattr(NodeApi, "inspect", lambda self: Running("v1.12.11", "", *waiting.received[-1:] * 2))
    monkeypatch.setattr(Cluster, "wait_for_api", lambda self, machine: None)
    return waiting


@pytest.fixture
def made(make_run):
    """The run after the one that made the node's VM."""

    def make(**variables):
        run = make_run(node(**variables))
        DISTRIBUTION.prepare(run, Problems())
        return existing(run)

    return make


def meet(run):
    bring_up(Cluster(run), run.machines["cp-1"])


def assert_refused(run, waiting, complaint="did not send the cluster's keys"):
    before = len(waiting.received)
    with pytest.raises(KilnError, match=complaint):
        meet(run)
    assert len(waiting.received) == before


def test_the_users_own_iso_is_installed_with_the_schematic_that_it_reports(made, waiting):
    meet(made(**SCSI_ISO | {"vm_image": {"iso": "https://files.test/talos.iso"}}))
    assert f"/{'c' * 64}:" in waiting.received[0].installer


def test_another_machine_is_not_given_the_clusters_keys(made, waiting):
    waiting.mac = "52:54:00:99:99:99"
    assert_refused(made(**SCSI_ISO), waiting, "is another machine, without the MAC 52:54:00:00:00:11")


def test_a_node_from_a_disk_image_never_is_even_if_the_inventory_now_names_an_iso(made, make_run, waiting):
    assert_refused(made(), waiting)
    run = existing(make_run(node(**SCSI_ISO)))
    run.machines["cp-1"].changes = [Change("image", "a", "b", Kind.REBUILD)]
    assert_refused(run, waiting)


def test_an_iso_node_is_given_them_once_for_each_root_disk(made, waiting):
    run = made(**SCSI_ISO)
    meet(run)
    assert_refused(run, waiting)

    run.operation, run.selection = "replace", {"cp-1"}
    DISTRIBUTION.prepare(run, Problems())
    assert_refused(run, waiting)  # The replacement stopped before it had swapped the disk.
    meet(existing(run, generation=1))
    assert len(waiting.received) == 2


def test_an_iso_node_whose_mark_does_not_say_is_given_them_once(make_run, waiting):
    run = existing(make_run(node(**SCSI_ISO)))
    meet(run)
    assert_refused(run, waiting)


@pytest.mark.parametrize(
    ("patch", "disks", "selector"),
    [
        ({}, {"/dev/sda": 4 << 40, "/dev/sdb": ROOT}, {"size": f"== {ROOT}"}),
        ({}, {"/dev/nvme0n1": ROOT, "/dev/sda": ROOT}, {"size": f"== {ROOT}", "busPath": "/sda"}),
        ({"disk": "/dev/sdb"}, {"/dev/sda": ROOT, "/dev/sdb": ROOT}, {"size": f"== {ROOT}", "busPath": "/sdb"}),
        ({"diskSelector": {"serial": "mine"}}, {"/dev/sda": 4 << 40}, {"serial": "mine"}),
    ],
)
def test_the_selector_matches_the_root_disk_alone_and_stays(made, waiting, patch, disks, selector):
    waiting.disks = disks
    meet(run := made(**SCSI_ISO, talos_patches={"machine": {"install": patch}}))
    (config,) = waiting.received
    assert config.settings.get("machine.install.diskSelector.size") == selector.get("size")
    assert config.disk_selector == selector
    later = Blueprint(run).config(run.machines["cp-1"].spec, Running("v1.12.11", "", config, config))
    assert later.settings == config.settings


@pytest.mark.parametrize(
    ("patch", "disks", "complaint"),
    [
        ({}, {"/dev/sda": ROOT, "/dev/sdb": ROOT}, r"it has /dev/sda \(20G\), /dev/sdb \(20G\), and Kiln cannot tell"),
        ({}, {"/dev/sda": 4 << 40}, "cannot tell which is its root disk of 20G"),
        ({"disk": "/dev/sda"}, {"/dev/sda": 4 << 40, "/dev/sdb": ROOT}, "a patch names /dev/sda, which is not"),
    ],
)
def test_in_doubt_no_disk_is_erased(made, waiting, patch, disks, complaint):
    waiting.disks = disks
    assert_refused(made(**SCSI_ISO, talos_patches={"machine": {"install": patch}}), waiting, complaint)


def test_a_disk_that_no_selector_can_match_goes_by_its_name_if_that_is_right(made, waiting):
    waiting.transport, waiting.disks = "", {"/dev/sda": 4 << 40, "/dev/sdb": ROOT}
    assert_refused(made(**SCSI_ISO), waiting, r"name its root disk, /dev/sdb \(20G\), as machine.install.disk")
    waiting.disks = {"/dev/sda": ROOT}
    meet(made(**SCSI_ISO))
    assert (waiting.received[0].settings["machine.install.disk"], waiting.received[0].disk_selector) == ("/dev/sda", {})


def test_an_extra_disk_that_looks_like_the_root_disk_is_refused_before_the_vm_is_made(make_run):
    problems = Problems()
    DISTRIBUTION.prepare(make_run(node(**ISO, vm_disk="20G", vm_extra_disks={"osd": "20G"})), problems)
    assert "cannot tell one from the root disk" in problems.errors[0]

"""Which disk of a machine that is no VM is erased, and which such machine gets the cluster's keys."""

import base64
import json
from dataclasses import replace

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.bare import BARE
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.bundle import generate
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.cluster import Cluster
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.configure import bring_up
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.distribution import DISTRIBUTION
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.machine_config import MachineConfig
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.node import NodeApi
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.talos.talosctl import Talosctl, TalosctlError
from ansible_collections.kiln.cluster.plugins.plugin_utils.inventory.problems import Problems
from ansible_collections.kiln.cluster.plugins.plugin_utils.model.record import Records
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Renewal

from tests.standins.kubernetes.process import program
from tests.unit.talos.specs import inventory, node

DISKS = [
    {"dev_path": "/dev/sda", "size": 4 * 10**12, "transport": "sata", "rotational": True, "model": "WDC WD40"},
    {"dev_path": "/dev/nvme0n1", "size": 5 * 10**11, "transport": "nvme", "serial": "A1", "model": "Samsung 980"},
    {"dev_path": "/dev/nvme1n1", "size": 5 * 10**11, "transport": "nvme", "serial": "B2", "model": "Samsung 990"},
    {"dev_path": "/dev/mmcblk0", "size": 32 * 2**30, "transport": "mmc", "symlinks": ["/dev/disk/by-id/mmc-1"]},
]


class Box:
    """A machine in maintenance mode, until it gets a config."""

    def __init__(self):
        self.uuid, self.system_disk, self.active, self.stored = "8d1c5f0a-1111-4222-8333-944445555666", None, None, None

    def insecure(self, command, *arguments):
        if self.active:
            raise TalosctlError("remote error: tls: certificate required")
        if command == "apply-config":
            self.active = self.stored = MachineConfig(arguments[1].read_text())
        return self._get(arguments[0])

    def secure(self, command, *arguments, **_):
        if not self.active:
            raise TalosctlError("tls: failed to verify certificate: x509: certificate signed by unknown authority")
        if command == "version":
            return json.dumps({"version": {"tag": "v1.12.11", "arch": "arm64"}, "platform": {"name": "metal"}})
        if command == "apply-config":
            self.stored = MachineConfig(arguments[-1].read_text())
            self.active = self.active if "--mode=staged" in arguments else self.stored
        return self._get(arguments[0])

    def _get(self, resource):
        found = {
            "disks": dict(enumerate(disk | {"readonly": False, "cdrom": False} for disk in DISKS)),
            "systemdisk": {0: {"devPath": self.system_disk}} if self.system_disk else {},
            "systeminformation": {0: {"uuid": self.uuid}},
            "links": {"end0": {"permanentAddr": "dc:a6:32:00:00:01"}},
            "addresses": {0: {"address": "10.9.0.11/24", "linkName": "end0", "scope": "global"}},
            "cmdline": {0: {"cmdline": "talos.platform=metal console=ttyAMA0 console=tty0"}},
            "extensions": {0: {"metadata": {"name": "schematic", "version": "c" * 64}}},
            "machineconfig": self.active and {"v1alpha1": self.active.text, "persistent": self.stored.text},
        }.get(resource, {})
        return "\n".join(json.dumps({"metadata": {"id": key}, "spec": spec}) for key, spec in found.items())


@pytest.fixture
def box(monkeypatch):
    box = Box()
    monkeypatch.setattr(NodeApi, "_call_in_maintenance", staticmethod(box.insecure))
    monkeypatch.setattr(NodeApi, "_call", staticmethod(box.secure))
    return box


def bare(**given):
    spec = node(vm_ip="10.9.0.11", **given)
    return replace(spec, bare=True, nics=(replace(spec.nics[0], mac=None),))


def join(run):
    machine = run.machines["cp-1"]
    BARE(run, machine).look()
    BARE(run, machine).mark("first")
    with Cluster(run) as cluster:
        bring_up(cluster, machine)
    return BARE(run, machine)


@pytest.mark.parametrize(
    ("wanted", "path"),
    [
        ("/dev/disk/by-id/mmc-1", "/dev/mmcblk0"),
        ({"serial": "B2"}, "/dev/nvme1n1"),
        ({"model": "Sams*80", "size": "500GB"}, "/dev/nvme0n1"),
        ({"size": "<= 32GiB"}, "/dev/mmcblk0"),
        ({"type": "hdd"}, "/dev/sda"),
    ],
)
def test_talos_goes_onto_the_one_disk_that_is_meant(wanted, path, box, make_run):
    join(make_run(bare(talos_install_disk=wanted)))
    assert (box.active.settings["machine.install.disk"], box.active.disk_selector) == (path, {})


@pytest.mark.parametrize(
    ("wanted", "system_disk", "complaint"),
    [
        ({"type": "nvme"}, None, "matches 2 of the machine's disks"),
        ({"serial": "B"}, None, "matches none of the machine's disks"),
        ("/dev/sdb", None, "/dev/nvme0n1 (.*, model Samsung 980, serial A1)"),
        ("/dev/sda", "/dev/mmcblk0", "Talos is on /dev/mmcblk0 already"),
    ],
)
def test_any_doubt_about_the_disk_installs_nothing(wanted, system_disk, complaint, box, make_run):
    box.system_disk = system_disk
    with pytest.raises(KilnError, match=complaint.replace("(", r"\(").replace(")", r"\)")):
        join(make_run(bare(talos_install_disk=wanted)))
    assert box.active is None


def test_it_keeps_its_network_its_schematic_and_its_mark(box, make_run):
    machine = join(make_run(bare(talos_install_disk="/dev/sda"), vip="10.9.0.10"))
    assert {each.get("kind") for each in box.active.documents} == {None, "HostnameConfig", "Layer2VIPConfig"}
    assert box.active.settings["Layer2VIPConfig 10.9.0.10.link"] == "end0"
    assert box.active.installer.endswith(f"/metal-installer/{'c' * 64}:v1.12.11")
    seen = machine.look()
    assert (seen.mark, seen.arch, seen.subject, seen.occupant) == ("first", "aarch64", box.uuid, "talos")

    box.stored = MachineConfig(box.stored.text.replace("machine:\n", "machine:\n    env: {A: b}\n", 1))
    machine.mark("second")
    assert (box.active.mark, box.stored.mark, box.active.differences(box.stored)) == (
        "second",
        "second",
        ["machine.env.A"],
    )


@pytest.mark.parametrize("lost", ["the state folder", "the other marks"])
def test_a_machine_that_fell_back_gets_no_keys_until_it_is_cleared(lost, box, make_run):
    run = make_run(bare(talos_install_disk="/dev/sda"))
    machine = join(run)
    box.active = None
    if lost == "the state folder":
        (run.state.path / "talos_marks.json").unlink()
    else:
        run.records = Records()
        assert machine.look().mark == "first"
    with pytest.raises(KilnError, match="did not send the cluster's keys"):
        join(run)
    assert box.active is None
    machine.clear()
    assert machine.look().mark == ""
    join(run)
    assert box.active.mark == "first"


def test_another_machine_at_its_address_gets_no_keys(box, make_run):
    run = make_run(bare(talos_install_disk="/dev/sda"))
    machine = BARE(run, run.machines["cp-1"])
    assert machine.look().arch == "aarch64"
    machine.mark("first")
    box.uuid = "00000000-0000-0000-0000-000000000000"
    with Cluster(run) as cluster, pytest.raises(KilnError, match="not the machine that this run began with"):
        bring_up(cluster, run.machines["cp-1"])
    assert machine.look().subject == "dc:a6:32:00:00:01"


def test_the_disk_is_required_of_a_bare_machine_and_means_nothing_to_a_vm():
    def check(spec):
        DISTRIBUTION.check(inventory(spec), problems := Problems())
        return "\n".join(problems.errors), "\n".join(problems.warnings)

    assert "talos_install_disk: is needed with vm_hypervisor: none" in check(bare())[0]
    patch = {"machine": {"install": {"diskSelector": {"type": "ssd"}}}}
    assert "a patch chooses the disk" in check(bare(talos_install_disk="/dev/sda", talos_patches=patch))[0]
    assert "talos_install_disk: has no effect on a VM" in check(node(talos_install_disk="/dev/sda"))[1]
    for wrong, complaint in (("sda", "a disk's path"), ({}, "empty selector"), ({"size": "big"}, "is not a size")):
        with pytest.raises(KilnError, match=complaint):
            node(talos_install_disk=wrong)


def test_the_mark_is_read_from_a_machine_that_changes_its_ca_meanwhile(box, bundle, make_run, monkeypatch):
    run = make_run(bare(talos_install_disk="/dev/sda"))
    machine = join(run)
    new = generate(Talosctl(program("talosctl"), ""), "v1.12")["certs"]
    run.known_secrets = run.secrets.with_renewals([Renewal.mint(["authorities"], {"os": new["os"]})])
    shown = iter([bundle["certs"]["os"]["crt"]])

    def call(api, *arguments, **_):
        (context,) = yaml.safe_load(api.talosconfig.read_text())["contexts"].values()
        if base64.b64decode(next(shown, new["os"]["crt"])) not in base64.b64decode(context["ca"]):
            raise TalosctlError("tls: failed to verify certificate: x509: certificate signed by unknown authority")
        return box.secure(*arguments)

    monkeypatch.setattr(NodeApi, "_call", call)
    assert machine.look().mark == "first"

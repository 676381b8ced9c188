"""Options of disks, NICs, host devices and networks, against the real libvirtd."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError

from tests.unit.core.support import resolved

WWN = "0x5000c50015ea71ad"


def tuning(root):
    found = {
        "iothread": [driver.get("iothread") for driver in root.iterfind("devices/*/driver[@iothread]")],
        "wwn": [wwn.text for wwn in root.iterfind("devices/disk/wwn")],
        "queues": [driver.get("queues") for driver in root.iterfind("devices/interface/driver[@queues]")],
        "rombar": [rom.get("bar") for rom in root.iterfind("devices/hostdev/rom")],
    }
    return {option: sorted(values) for option, values in found.items() if values}


def test_options_take_effect_at_a_restart_and_go_when_they_leave(running):
    plain = {"vm_extra_disks": {"data": {"size": "1G", "bus": "scsi"}}}
    running.converge(**plain)
    tuned = {
        "vm_disk_options": {"iothread": True},
        "vm_extra_disks": {"data": {"size": "1G", "bus": "scsi", "iothread": True, "wwn": WWN}},
        "vm_nics": {"second": {"network": "lab", "ip": "none", "queues": 2}},
    }
    changes = running.converge(**tuned).of("web")
    assert {changes[field] for field in ("disk root", "disk data", "scsi iothread")} == {"needs a restart"}
    running.apply("restart", "web", **tuned)
    assert tuning(running.xml("web")) == {"iothread": ["1", "2"], "wwn": [WWN], "queues": ["2"]}
    assert running.plan(**tuned).of("web") == {}

    running.converge(**plain, vm_nics={"second": {"network": "lab", "ip": "none"}})
    assert tuning(running.xml("web", "--inactive")) == {}


@pytest.mark.slow
def test_a_new_disk_waits_for_the_restart_that_brings_its_thread(running):
    planned = running.converge(vm_extra_disks={"data": {"size": "1G", "iothread": True}})
    assert planned.of("web")["disk data"] == "needs a restart"


def test_what_was_set_by_hand_stays(cluster):
    cluster.converge()
    file = "/run/web.xml"
    text = cluster.hypervisor.virsh("dumpxml", "web").replace("</interface>", "<driver queues='4'/></interface>")
    cluster.hypervisor.path(file).write_text(text)
    cluster.hypervisor.virsh("define", file)
    assert cluster.converge(vm_memory="256M").of("web") == {"memory": "live"}
    assert tuning(cluster.xml("web")) == {"queues": ["4"]}


def test_a_pci_device_hides_its_rom_and_libvirt_chooses_its_port(cluster):
    planned = cluster.converge(vm_devices={"gpu": {"pci": "0000:01:00.0", "rombar": False, "pcie": True}})
    assert tuning(cluster.xml("web")) == {"rombar": ["off"]}
    assert "web: vm_devices.gpu: pcie has no effect" in planned.warnings
    cluster.converge(vm_devices={"gpu": {"pci": "0000:01:00.0"}})
    assert tuning(cluster.xml("web")) == {}


def test_options_that_a_device_cannot_have_are_named(cluster):
    with pytest.raises(KilnError) as refusal:
        cluster.plan(
            vm_disk_options={"wwn": WWN},
            vm_extra_disks={"data": {"size": "1G", "bus": "sata", "iothread": True}},
            vm_nics={"old": {"network": "lab", "model": "e1000e", "queues": 2}},
        )
    lines = str(refusal.value).splitlines()[1:]
    assert [line.split(": ")[1] for line in lines] == ["vm_disk_options", "vm_extra_disks.data", "vm_nics.old"]


@pytest.mark.slow
def test_a_dhcp_range_changes_under_a_running_vm(running):
    def served():
        text = running.hypervisor.path("/var/lib/libvirt/dnsmasq/lab.conf").read_text()
        return [line.partition("=")[2].split(",")[:2] for line in text.splitlines() if line.startswith("dhcp-range")]

    network = {"cidr": "192.168.150.0/24", "dhcp_range": {"start": "192.168.150.50", "end": "192.168.150.60"}}
    running.converge(libvirt_networks={"lab": network})
    assert served() == [["192.168.150.50", "192.168.150.60"]]
    running.converge()
    assert served() == [["192.168.150.128", "192.168.150.254"]]


@pytest.mark.parametrize(
    ("network", "complaint"),
    [
        ({"dhcp_range": {"start": "192.168.150.9"}}, "needs a start and an end"),
        ({"dhcp_range": {"start": "192.168.150.9", "end": "192.168.150.255"}}, "within 192.168.150.1 to"),
        ({"dhcp_range": {"start": "192.168.150.9", "end": "192.168.150.8"}}, "must count up"),
        ({"dhcp_range": {"start": "fd00::1", "end": "fd00::2"}}, "within 192.168.150.1 to"),
        ({"dhcp_range": {"start": "192.168.150.8", "end": "192.168.150.9"}, "dhcp": False}, "dhcp is false"),
    ],
)
def test_a_dhcp_range_that_cannot_be_served_is_refused(network, complaint):
    _, problems = resolved({}, {"libvirt_networks": {"lab": {"cidr": "192.168.150.0/24", **network}}})
    assert any("libvirt_networks" in error and complaint in error for error in problems.errors), problems.errors

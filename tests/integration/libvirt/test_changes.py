"""The four kinds of change, on VMs that exist."""

import json
import re

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.firstboot.iso import build_iso
from sandbox.commands import wait_for

from tests.lab.images import blank_image

from .direct import call

LIVE, RESTART, REBUILD = "live", "needs a restart", "needs a rebuild"


def slots(root):
    devices = (device for device in root.find("devices") if device.tag in ("disk", "interface"))
    return {
        device.find("alias").get("name"): [dict(part.attrib) for part in device if part.tag in ("address", "mac")]
        for device in devices
    }


def test_live_changes_reach_the_running_vm(running):
    hypervisor, boot = running.hypervisor, running.hypervisor.virsh("domid", "web")
    before = slots(running.xml("web"))
    running.vars |= {
        "vm_disk": "2G",
        "vm_autostart": False,
        "vm_description": "<new> & 'improved'",
        "vm_extra_disks": {"data": "1G", "log": {"size": "1G", "bus": "scsi", "format": "raw", "ssd": True}},
        "vm_nics": {"second": {"network": "lab", "ip": "none", "mtu": 1400}},
    }
    assert set(running.converge().of("web").values()) == {LIVE}
    live = running.xml("web")
    assert hypervisor.virsh("domid", "web") == boot
    assert hypervisor.virsh("domblkinfo", "web", "vda").split()[1] == str(2 << 30)
    assert [serial.text for serial in live.iterfind("devices/disk/serial")] == ["root", "data", "log"]
    assert live.findtext("description") == "<new> & 'improved'"
    assert "Autostart:      disable" in hypervisor.virsh("dominfo", "web")
    assert slots(live) == slots(running.xml("web", "--inactive")) and before.items() < slots(live).items()


def test_changes_that_need_a_restart_are_stored_and_reported_until_it(running):
    boot = running.hypervisor.virsh("domid", "web")
    running.vars |= {
        "vm_memory": "256M",
        "vm_cpus": 4,
        "vm_cpu_sockets": 2,
        "vm_cpu_type": "Nehalem",
        "vm_display": "vnc",
        "vm_guest_agent": False,
        "vm_mtu": 1400,
        "vm_disk_options": {"cache": "writeback"},
    }
    fields = ["memory", "cpus", "cpu type", "display", "guest agent", "disk root", "nic primary"]
    assert running.converge().of("web") == dict.fromkeys(fields, RESTART)
    assert running.plan().of("web") == dict.fromkeys(fields, RESTART)
    assert running.hypervisor.virsh("domid", "web") == boot
    assert [running.xml("web", *flags).findtext("memory") for flags in ((), ("--inactive",))] == ["131072", "262144"]
    running.apply("restart", "web")
    assert running.plan().changes == {}
    assert running.xml("web").find("devices/graphics").get("listen") == "127.0.0.1"


def test_taking_an_edit_back_takes_the_restart_back(running):
    running.converge(vm_memory="256M")
    assert running.converge().of("web") == {"memory": LIVE}
    assert running.plan().changes == {}


def test_disks_beyond_the_spare_ports_wait_for_a_restart_as_predicted(running):
    planned = running.converge(vm_extra_disks={f"d{index}": "16M" for index in range(9)})
    kinds = [planned.of("web")[f"disk d{index}"] for index in range(9)]
    assert set(kinds) == {LIVE, RESTART}
    assert len(running.xml("web").findall("devices/disk[@device='disk']")) == 1 + kinds.count(LIVE)


@pytest.mark.parametrize(
    ("edit", "field"),
    [
        ({"vm_ip": "192.168.150.6"}, "vm_ip"),
        ({"vm_mac": "52:54:00:00:00:01"}, "vm_mac"),
        ({"vm_user": "ann"}, "vm_user"),
        ({"vm_hostname": "www"}, "vm_hostname"),
        ({"vm_user_data": {"runcmd": ["date"]}}, "vm_user_data"),
        ({"vm_image": "https://vendor.invalid/other.qcow2"}, "vm_image"),
        ({"vm_secure_boot": True, "vm_firmware": "uefi"}, "vm_secure_boot"),
    ],
)
def test_what_needs_a_rebuild_is_reported_and_nothing_is_touched(cluster, edit, field):
    cluster.vars["vm_firmware"] = "uefi"
    cluster.converge()
    cluster.nodes["web"] |= edit
    planned = cluster.plan()
    assert (planned.of("web"), planned.batches) == ({field: REBUILD}, {})
    assert planned.run.machines["web"].address == "192.168.150.5"


@pytest.mark.parametrize("killed_before", [None, "seeds", "domains", "old disks"])
def test_a_rebuild_swaps_the_root_disk_and_keeps_the_rest(running, tmp_path, killed_before):
    running.vars["vm_extra_disks"] = {"data": "1G"}
    running.vars["libvirt_shutdown_timeout"] = 0
    running.converge()
    before, (data,) = running.xml("web"), running.volumes("web.disk-*")
    inode = data.stat().st_ino
    running.nodes["web"] = {"vm_ip": "192.168.150.6", "vm_image": str(blank_image(tmp_path / "new"))}
    running.apply("stage", "web")
    assert running.xml("web").get("id") == before.get("id")
    running.apply("rebuild", "web", until=killed_before)
    if killed_before in ("seeds", "domains"):
        running.apply("rebuild", "web")
    assert REBUILD not in running.converge().of("web").values()
    assert [volume.name.split(".")[1] for volume in running.volumes("web.*")] == ["disk-data", "root-1", "seed-1"]
    assert len(running.volumes("*.ready")) == (2 if killed_before == "old disks" else 1)
    assert data.stat().st_ino == inode
    assert running.xml("web").findtext("uuid") == before.findtext("uuid") and slots(running.xml("web")) == slots(before)
    assert "ip='192.168.150.6'" in running.hypervisor.virsh("net-dumpxml", "lab")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"vm_disk": "512M"}, "web: vm_disk: 1G -> 512M is refused: a disk cannot shrink"),
        ({"vm_extra_disks": {"data": "512M"}}, "web: vm_extra_disks.data: 1G -> 512M is refused"),
        ({"vm_extra_disks": {"data": {"size": "1G", "format": "raw"}}}, "does not convert a disk"),
        ({"vm_name": "www"}, "web: vm_name: web -> www is refused"),
        ({"vm_arch": "aarch64"}, "web: arch: x86_64 -> aarch64 is refused"),
        ({"libvirt_pool_path": "/srv/other"}, "a pool cannot move"),
        ({"libvirt_networks": {"lab": {"cidr": "192.168.150.0/23"}}}, "web still use it"),
    ],
)
def test_a_refused_change_stops_the_run(cluster, edit, message):
    cluster.vars["vm_extra_disks"] = {"data": "1G"}
    cluster.converge()
    with pytest.raises(KilnError, match=message):
        cluster.plan(**edit)


def test_power_state(running):
    running.hypervisor.virsh("suspend", "web")
    running.converge()
    assert running.hypervisor.virsh("domstate", "web") == "running"
    running.converge(vm_state="stopped", libvirt_shutdown_timeout=60)
    assert running.hypervisor.virsh("domstate", "web", "--reason") == "shut off (shutdown)"


def test_drift_is_corrected_and_devices_added_by_hand_are_kept(cluster):
    cluster.vars["vm_extra_disks"] = {"data": "1G"}
    cluster.converge()
    virsh, (data,) = cluster.hypervisor.virsh, cluster.volumes("web.disk-*")
    virsh("vol-create-as", "lab", "theirs.raw", "1M")
    virsh("setmaxmem", "web", "512M", "--config")
    virsh("autostart", "web")
    virsh("detach-disk", "web", "vdb", "--config")
    virsh("attach-disk", "web", "/var/lib/libvirt/images/lab/theirs.raw", "vdb", "--config")
    virsh("attach-interface", "web", "network", "lab", "--mac", "52:54:00:00:00:99", "--config")
    virsh("net-update", "lab", "delete", "ip-dhcp-host", "<host name='web'/>", "--live", "--config")
    virsh("net-autostart", "lab", "--disable")
    virsh("vol-delete", cluster.inside(cluster.volumes("*.iso")[0]))
    planned = cluster.converge()
    assert planned.of("web").keys() == {"memory", "autostart", "disk data", "seed"}
    assert planned.of("local").keys() == {"network lab reservation", "network lab autostart"}
    xml = virsh("dumpxml", "web")
    assert "theirs.raw" in xml and "52:54:00:00:00:99" in xml and data.name in xml
    cluster.apply("destroy")
    assert [volume.name for volume in cluster.volumes()] == ["theirs.raw"]


def test_a_vm_that_was_undefined_comes_back_with_its_disk(cluster, tmp_path):
    cluster.converge()
    (root,) = cluster.volumes("web.root-*")
    cluster.hypervisor.run("qemu-io", "-c", "write -P 7 0 2M", cluster.inside(root))
    cluster.hypervisor.virsh("undefine", "web")
    with pytest.raises(KilnError, match="holds data but is not built on vm_image"):
        cluster.plan(vm_image=str(blank_image(tmp_path / "other")))
    cluster.converge()
    assert "read 2097152/2097152" in cluster.hypervisor.run("qemu-io", "-c", "read -P 7 0 2M", cluster.inside(root))


def test_a_disk_under_an_external_snapshot_is_not_switched_back(running):
    running.hypervisor.virsh("snapshot-create-as", "web", "snap", "--disk-only")
    assert running.converge().batches == {}
    assert "disk root was moved to" in running.plan().notes


def test_a_network_restarts_only_when_its_vms_are_stopped(running):
    running.vars["libvirt_networks"] = {"lab": {"cidr": "192.168.150.0/24", "local_only": False}}
    assert running.converge().of("local") == {"network lab local only": RESTART}
    assert "localOnly='yes'" in running.hypervisor.virsh("net-dumpxml", "lab")
    running.apply(vm_state="stopped")
    running.converge()
    assert "localOnly='no'" in running.hypervisor.virsh("net-dumpxml", "lab")


def test_everything_starts_again_after_a_reboot(running):
    running.hypervisor.stop()
    running.hypervisor.start()
    wait_for(lambda: running.hypervisor.virsh("domstate", "web") == "running", "the VM")
    assert running.plan().changes == {}


def test_secure_boot_tpm_and_passthrough(cluster):
    devices = {"gpu": {"pci": "01:00.0"}, "key": {"usb": "046D:C52B"}}
    cluster.converge(vm_secure_boot=True, vm_tpm=True, vm_devices=devices)
    xml = cluster.xml("web")
    assert xml.find("devices/hostdev[@type='pci']/source/address").get("bus") == "0x01"
    assert xml.find("devices/hostdev[@type='usb']/source/vendor").get("id") == "0x046d"
    cluster.converge(vm_secure_boot=True, vm_tpm=True, vm_state="running")
    xml = cluster.xml("web")
    assert xml.find("os/loader").get("secure") == "yes" and xml.find("devices/hostdev") is None
    assert xml.find("devices/tpm/backend").get("version") == "2.0"


def test_bios_and_uefi_can_be_exchanged(cluster):
    cluster.converge(vm_firmware="uefi")
    assert cluster.converge().of("web") == {"firmware": LIVE}
    assert cluster.xml("web").find("os").attrib == {}


def test_an_arm64_guest_starts(cluster):
    cluster.converge(vm_arch="arm64", vm_state="running", vm_memory="256M")
    xml = cluster.xml("web")
    assert xml.get("id") and xml.find("os/type").get("arch") == "aarch64" and "AAVMF" in xml.findtext("os/loader")


def test_an_installer_boots_after_the_blank_disk(cluster, tmp_path):
    (tmp_path / "installer.iso").write_bytes(build_iso({"readme": "x"}))
    cluster.converge(vm_image={"iso": "installer.iso"}, vm_state="running")
    disks = cluster.xml("web").findall("devices/disk[boot]")
    assert [(disk.get("device"), disk.find("boot").get("order")) for disk in disks] == [("disk", "1"), ("cdrom", "2")]
    assert disks[0].find("backingStore/source") is None


def test_a_volume_of_the_hypervisors_can_be_the_base_and_disks_can_live_in_other_pools(cluster):
    virsh = cluster.hypervisor.virsh
    virsh("pool-create-as", "fast", "dir", "--target", "/var/lib/libvirt/images/fast", "--build")
    virsh("vol-create-as", "fast", "golden.qcow2", "2G", "--format", "qcow2")
    cluster.converge(vm_image={"volume": "fast/golden.qcow2"}, vm_storage="fast")
    assert "/fast/web.root-0" in virsh("domblklist", "web")
    cluster.apply("destroy")
    assert virsh("vol-list", "fast").split()[::2] == ["golden.qcow2"]


def test_many_reservations_restart_a_network_only_while_it_is_idle(running):
    def bridge():
        return running.hypervisor.run("ip", "-oneline", "link", "show", "virbr0").partition(":")[0]

    def add(numbers):
        running.nodes |= {f"n{n}": {"vm_ip": f"192.168.150.{n}", "vm_state": "stopped"} for n in numbers}
        running.converge()

    first = bridge()
    add(range(10, 13))
    assert bridge() == first
    running.converge(vm_state="stopped")
    running.vars["vm_state"] = "stopped"
    add(range(13, 16))
    assert bridge() != first


def test_a_busy_network_takes_at_once_only_the_reservations_that_dhcp_needs(running):
    def reserved(*flags):
        network = running.hypervisor.virsh("net-dumpxml", "lab", *flags)
        return sorted(int(last) for last in re.findall(r"<host mac=.* ip='192.168.150.(\d+)'", network))

    running.nodes |= {f"n{n}": {"vm_ip": f"192.168.150.{n}", "vm_state": "stopped"} for n in (10, 11, 12, 200)}
    running.converge()
    assert (reserved(), reserved("--inactive")) == ([5, 200], [5, 10, 11, 12, 200])
    assert "n10.lab.internal" in running.hypervisor.virsh("net-dumpxml", "lab")
    running.nodes["n13"] = {"vm_ip": "192.168.150.13", "vm_state": "stopped"}
    running.converge()
    assert reserved() == [5, 13, 200]


def test_an_extra_address_goes_to_no_other_guest(cluster):
    cluster.nodes["web"]["vm_extra_ips"] = ["192.168.150.200"]
    cluster.converge()
    assert "<host mac='02:00:c0:a8:96:c8' ip='192.168.150.200'/>" in cluster.hypervisor.virsh("net-dumpxml", "lab")
    cluster.nodes = {"db": {"vm_ip": "192.168.150.200"}}
    with pytest.raises(KilnError, match=r"the VM of web still has 192\.168\.150\.200"):
        cluster.plan()


@pytest.mark.parametrize("newest", [0, 1])
def test_of_two_leases_of_one_mac_the_newest_comes_first(running, newest):
    mac = running.xml("web").find("devices/interface/mac").get("address")
    addresses = ["192.168.150.201", "192.168.150.202"]
    leases = [
        {"ip-address": address, "mac-address": mac, "expiry-time": 2**31 - 100 + (index == newest)}
        for index, address in enumerate(addresses)
    ]
    bridge = running.xml("web").find("devices/interface/source").get("bridge")
    running.hypervisor.path(f"/var/lib/libvirt/dnsmasq/{bridge}.status").write_text(json.dumps(leases))
    found = call(running.hypervisor, "libvirt_guest_info", guests=[{"name": "web", "mac": mac}])
    assert found["guests"]["web"]["addresses"][mac][0] == addresses[newest]

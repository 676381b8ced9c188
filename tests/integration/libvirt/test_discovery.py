"""What a survey says of VMs that are not the cluster's."""

import re

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from sandbox.hypervisor import Hypervisor

from .direct import Cluster, call
from .takeover import MARK, Takeover, unmarked
from .terraform import element, mac_of

GIB = 2**30


def by_hand(root):
    """A VM with much that no variable says."""
    root.find("vcpu").text = "4"
    root.append(element("currentMemory", 100, unit="MiB"))
    root.append(element("description", " made by hand "))
    root.append(element("cpu", element("topology", sockets=2, cores=1, threads=2), mode="host-model"))
    root.append(element("memoryBacking", element("nosharepages")))
    root.find("os").extend(element("boot", dev=device) for device in ("hd", "cdrom"))
    system, data, archive = root.findall("devices/disk")[:3]
    system.find("target").attrib = {"dev": "hda", "bus": "ide"}
    data.find("target").attrib = {"dev": "sda", "bus": "scsi"}
    data.find("driver").attrib |= {"cache": "writeback", "discard": "unmap"}
    data.extend([element("serial", "longhorn"), element("wwn", "05ABCD0123456789")])
    archive.append(element("readonly"))
    root.find("devices/graphics").attrib = {"type": "vnc", "listen": "192.168.160.1", "passwd": "sesame"}
    first, second = root.findall("devices/interface")
    first.find("model").set("type", "pcnet")
    second.attrib["type"], second.find("source").attrib = "direct", {"dev": "uplink", "mode": "bridge"}
    pci = element("source", element("address", domain="0x0", bus="0x1", slot="0x0", function="0x0"))
    usb = element("source", element("vendor", id="0x046d"), element("product", id="0xc52b"))
    root.find("devices").extend(
        [
            element("hostdev", pci, element("rom", bar="off"), mode="subsystem", type="pci"),
            element("hostdev", usb, mode="subsystem", type="usb"),
        ]
    )


@pytest.fixture(scope="module")
def lab(tmp_path_factory, idle_image):
    with Hypervisor() as hypervisor:
        yield Takeover(tmp_path_factory.mktemp("lab"), hypervisor, idle_image)


def test_a_vm_of_terraform_is_put_in_the_inventorys_words(lab):
    mac = lab.terraform.domain(
        "web", address="192.168.160.10", user_data="password: sesame", cpus=2, data_disks=[10**9], running=False
    )
    lab.terraform.domain("unasked", running=False)
    (vm,) = lab.others("we?").values()
    assert (vm.name, vm.id, vm.running, vm.refusal) == ("web", lab.hypervisor.virsh("domuuid", "web"), False, "")
    assert {key: value for key, value in vm.variables.items() if key != "vm_display"} == {
        "vm_memory": "128M",
        "vm_cpus": 2,
        "vm_cpu_type": "qemu64",
        "vm_firmware": "bios",
        "vm_guest_agent": True,
        "vm_autostart": False,
        "vm_image": {"volume": "terraform/base.qcow2"},
        "vm_disk": "1G",
        "vm_storage": "terraform",
        "vm_disk_options": {"discard": False},
        "vm_extra_disks": {"vdb": {"size": "954M", "discard": False}},
    }
    reserved = {"ip": "192.168.160.10/24", "gateway": "192.168.160.1", "dns": ["192.168.160.1"]}
    assert vm.nics == [{"network": "k8snet", "mac": mac, **reserved, "dns_search": ["k8snet.local"]}]
    assert re.search("web-init.iso in vm_user_data.*machine type pc-i440fx", " ".join(vm.unexpressed))
    assert "sesame" not in repr(vm)


def test_ignition_shows_and_an_installer_is_no_seed(lab):
    iso = lab.terraform.upload("cloudinit-tools.iso", bytes(2**16))
    lab.terraform.domain("flatcar", ignition={"ignition": {"version": "3.3.0"}}, seed=iso, running=False)
    vm = lab.others("flatcar")["flatcar"]
    assert vm.variables["vm_first_boot"] == "ignition"
    assert f"the cdrom {iso} stays attached; Kiln never changes or deletes it" in vm.unexpressed


def test_what_no_variable_says_is_listed_and_outlasts_a_change(lab):
    lab.terraform.domain("odd", data_disks=[GIB, GIB], networks=["k8snet"] * 2, running=False, xslt=by_hand)
    vm = lab.others("odd")["odd"]
    disk = {"size": "1G", "bus": "scsi", "cache": "writeback", "wwn": "0x05abcd0123456789"}
    assert vm.variables["vm_extra_disks"] == {"longhorn": disk}
    assert list(vm.variables["vm_devices"].values()) == [{"pci": "0000:01:00.0", "rombar": False}, {"usb": "046d:c52b"}]
    assert vm.nics[1] == {"bridge": "uplink", "mac": mac_of("odd", 1)}
    for oddity in ("on ide", "odd-data1.qcow2 stays", "pcnet", "macvtap", "vnc on 192.168.160.1", "<memoryBacking>"):
        assert oddity in " ".join(vm.unexpressed)

    def stored():
        xml = lab.hypervisor.virsh("dumpxml", "odd", "--security-info")
        return re.sub(
            r"\s*(<alias .*/>|<description>.*</description>|</?metadata>|<kiln-tuned.*)", "", MARK.sub("", xml)
        ).lower()

    before = stored().replace("<wwn>", "<wwn>0x")
    lab.take("odd")
    assert lab.plan().changes == {}
    lab.nodes["odd"]["vm_description"] = "Kiln's now"
    assert lab.converge().of("odd") == {"description": "live"}
    assert stored() == before and "sesame" in before


def test_a_template_a_transient_vm_and_another_clusters_are_refused(lab, tmp_path, idle_image):
    terraform, virsh = lab.terraform, lab.hypervisor.virsh
    terraform.domain("no-template", running=False)
    terraform.volume("linked.qcow2", GIB, base=f"{terraform.folder}/no-template.qcow2")
    terraform.domain("no-transient")
    virsh("undefine", "no-transient")
    theirs = Cluster(tmp_path, lab.hypervisor, idle_image, {"no-theirs": {}}, cluster_name="theirs")
    theirs.converge()
    copy = re.sub("<uuid>.*</uuid>|<mac .*/>", "", virsh("dumpxml", "no-theirs")).replace(">no-theirs<", ">clone<")
    (tmp_path / "clone.xml").write_text(copy)
    virsh("define", tmp_path / "clone.xml")

    refusals = {name: vm.refusal for name, vm in lab.others("no-*", "clone").items()}
    assert refusals.pop("clone") == ""
    assert re.fullmatch(
        r"it is a template: .*linked.qcow2.*\|.*another cluster \(theirs .*release.*\|it is transient.*",
        "|".join(refusals.values()),
    )
    assert list(theirs.others("no-theirs", "clone")) == ["clone"]

    before = unmarked(lab.hypervisor), virsh("dumpxml", "no-theirs")
    lab.discover("no-*")
    with pytest.raises(KilnError, match=r"(?s)template.*another cluster.*transient"):
        lab.apply("adopt")
    # The module looks again, since a VM may change after the survey.
    attempts = [("no-theirs", "no-theirs", "not this cluster's"), ("no-transient", "no-transient", "transient")]
    for name, known_as, message in (*attempts, ("no-template", "clone", "not the one with the UUID")):
        adopt = {"uuid": virsh("domuuid", known_as)}
        assert message in call(lab.hypervisor, "libvirt_domain", name=name, adopt=adopt)["msg"]
    assert not call(lab.hypervisor, "libvirt_domain", name="no-theirs", state="released")["changed"]
    assert (unmarked(lab.hypervisor), virsh("dumpxml", "no-theirs")) == before

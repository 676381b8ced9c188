"""What is said of someone's VMs, and that adopting them writes the mark alone."""

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent

from tests.integration.proxmox.direct import Cluster
from tests.integration.proxmox.terraform import BPG_DISK, cloud_init
from tests.integration.proxmox_modules.conftest import Runner
from tests.integration.proxmox_modules.test_faults import WRITE, die
from tests.unit.core.support import KEY

from .conftest import LOGIN, PASSWORD, state


def make_zoo(pve, terraform):
    """A VM of each shape that the providers make, and two that someone has edited."""
    template, shared = terraform.template(), terraform.template(9001, "shared", storage="nfs")
    pve.add_file("local:iso/talos.iso", b"installer")
    pve.pools.add("k8s")
    user = terraform.snippet("user.yaml", "#cloud-config\n")
    terraform.bpg_imported(101, "imported", **LOGIN, protection=1, balloon=1024, pool="k8s", startup="order=2")
    terraform.bpg_imported(102, "threaded", slot="scsi0", scsihw="virtio-scsi-single", cpu="cputype=host,flags=+aes")
    terraform.bpg_installer(103, "installed", "local:iso/talos.iso", tpmstate0="local-lvm:1,version=v2.0")
    terraform.bpg_clone(104, "linked", shared, full=False, **cloud_init(), cicustom=f"user={user}")
    terraform.telmate_clone(105, "full", template, **cloud_init("10.0.0.15/24", user="root"), scsihw="lsi")
    terraform.telmate_clone(106, "stopped", template, full=False, started=False, sockets=2, vga="qxl", onboot=0)
    threaded = pve.vms[102]
    pve.set(
        threaded, scsi0=threaded.config["scsi0"].replace("iothread=0", "iothread=1"), agent="1,fstrim_cloned_disks=1"
    )
    odd = {
        "scsi2": "nfs:1.0001,format=qcow2,backup=0,cache=writeback,mbps_rd=50,serial=wal,ssd=1,wwn=0x5000C50015EA71AD",
        "sata0": "local-lvm:2,serial=root",
        "net0": "virtio,bridge=vmbr0,firewall=1,mtu=1,queues=4,rate=12.5",
        "net3": "e1000,bridge=vmbr0,link_down=1,mtu=1400",
        "hostpci1": "mapping=gpu,rombar=0,x-vga=1",
        "usb0": "host=046d:c52b",
        "args": f"-fw_cfg name=opt/secret,string={PASSWORD}",
        "description": "x" * 2500,
    }
    pve.add_vm(107, "by-hand", running=True, ide0="local-lvm:8", boot="cdn", bootdisk="ide0", bios="ovmf", **odd)


@pytest.mark.parametrize("major", [pytest.param(8, marks=pytest.mark.slow), 9])
def test_every_shape_gets_only_its_mark_and_then_asks_for_nothing(pve, terraform, cluster):
    make_zoo(pve, terraform)
    before = {vmid: state(vm) for vmid, vm in pve.vms.items()}
    others = cluster.discover("*")
    assert (len(others), pve.writes()) == (7, [])
    assert PASSWORD not in repr(others)

    assert not any(cluster.apply(Intent.ADOPT).differences.values())
    written = sorted((path, sorted(parameters)) for _, path, parameters in pve.writes())
    assert written == [(f"/nodes/pve1/qemu/{n}/config", ["description", "digest", "tags"]) for n in range(101, 108)]
    planned = cluster.plan()
    assert (planned.batches, planned.changes, planned.notes) == ({}, {}, "")
    assert {vmid: state(vm) for vmid, vm in pve.vms.items()} == before
    assert cluster.others("imported") == ()


def test_a_vm_in_the_inventorys_words(pve, cluster, web):
    first, second = (net["macaddr"].lower() for net in web.nets().values())
    web.agent_addresses = {first: ["10.0.0.11"], "02:00:00:00:00:01": ["10.42.0.1"]}
    (vm,) = cluster.others("w*")
    assert vm.variables == {
        "vm_id": 101,
        "vm_description": "Ours.\n\n- since 2024",
        "vm_tags": ["k8s", "terraform"],
        "vm_cpus": 2,
        "vm_cpu_sockets": 1,
        "vm_cpu_type": "x86-64-v2-AES",
        "vm_memory": "2G",
        "vm_firmware": "bios",
        "vm_secure_boot": False,
        "vm_tpm": False,
        "vm_display": "vnc",
        "vm_autostart": True,
        "vm_guest_agent": True,
        "vm_user": "ops",
        "vm_ssh_keys": [KEY],
        "vm_disk": "20G",
        "vm_storage": "local-lvm",
        "vm_disk_options": {"bus": "virtio", "discard": False},
        "vm_extra_disks": {"scsi1": {"size": "5G", "storage": "ceph", "discard": False}},
        "proxmox_options": {"balloon": 0},
    }
    addressing = {"ip": "10.0.0.11/24", "gateway": "10.0.0.1", "dns": ["10.0.0.2"], "dns_search": ["lab.example"]}
    assert vm.nics == [
        {"bridge": "vmbr0", "mac": first, **addressing},
        {"bridge": "vmbr0", "mac": second, "vlan": 20, "ip": "10.20.0.11/24"},
    ]
    assert vm.addresses == {first: ["10.0.0.11"]}
    assert [line.split(";")[1] for line in vm.unexpressed] == [
        " set vm_image to what `replace` is to install",
        " set vm_password_hash",
    ]


def test_what_has_no_variable_is_passed_through_or_listed(pve, terraform, cluster):
    make_zoo(pve, terraform)
    others = cluster.discover("*")
    assert others["linked"].variables["vm_image"] == {"template": "shared"}
    assert others["imported"].variables["proxmox_options"] == {"balloon": 1024, "protection": 1, "startup": "order=2"}
    assert others["by-hand"].variables["vm_devices"] == {"hostpci1": {"pci": "gpu", "rombar": False}}
    assert list(others["by-hand"].variables["vm_extra_disks"]) == ["sata0", "wal"]
    for name, said in [
        ("linked", "the snippets local:snippets/user.yaml"),
        ("installed", "ide3 (local:iso/talos.iso) stays attached"),
        ("full", "its SCSI controller lsi"),
        ("by-hand", "it keeps the options args, usb0"),
        ("by-hand", "scsi2 keeps its mbps_rd"),
        ("by-hand", "net0 keeps its rate"),
        ("by-hand", "vm_description cannot hold"),
    ]:
        assert said in "\n".join(others[name].unexpressed)


def test_what_cannot_be_adopted_says_why(pve, terraform, cluster, tmp_path):
    terraform.template(name="base")
    theirs = Cluster(tmp_path / "theirs", pve, {"theirs": {}}, cluster_name="prod")
    theirs.converge()
    mark = pve.vm("theirs").config["description"]
    disk = {"scsi0": "local-lvm:1", "net0": "virtio,bridge=vmbr0"}
    pve.add_vm(201, "newer", description='<!-- kiln {"format":9,"owner":"x","subject":"201"} -->', **disk)
    pve.add_vm(202, "locked", lock="backup", **disk)
    pve.add_vm(203, "elsewhere", node="pve2", **disk)
    pve.add_vm(204, "diskless")
    terraform.bpg_imported(205, "doubtful", scsi0=f"file=ceph:5,{BPG_DISK}", boot="order=scsi0;virtio0;net0")
    pve.add_vm(206, "copy", description=f"A clone.\n\n{mark}", tags="kiln-prod", **disk)
    expected = {
        "base": "is a template",
        "theirs": "the mark of the cluster prod",
        "newer": "the mark of another owner",
        "locked": "is locked (backup)",
        "elsewhere": "is on pve2, which is not in the inventory",
        "diskless": "has no disk",
        "doubtful": "may boot from any of scsi0, virtio0",
    }
    refusals = {vm.name: vm.refusal for vm in cluster.others("*") if vm.refusal}
    assert refusals.keys() == expected.keys()
    pve.requests.clear()
    for name, said in expected.items():
        cluster.nodes = {name: {}}
        with pytest.raises(KilnError) as error:
            cluster.plan(Intent.ADOPT)
        assert said in str(error.value)
        if name != "elsewhere":
            assert said in Runner(pve).error({"name": name, "vmid": pve.vm(name).vmid, "state": "adopted"})
    assert "no VM 206 of that name" in Runner(pve).error({"name": "other", "vmid": 206, "state": "adopted"})
    assert pve.writes() == []

    cluster.adopt("copy")
    cluster.apply("release")
    assert (pve.vm("copy").config["description"], theirs.plan().batches) == ("A clone.", {})


def test_namesakes_are_all_listed_and_an_offline_node_hides_none(pve, terraform, cluster, web):
    terraform.bpg_imported(102, "web")
    terraform.bpg_imported(103, "db", node="pve2")
    pve.nodes["pve2"].online = False
    assert [(vm.name, vm.id) for vm in cluster.others("web")] == [("web", "101"), ("web", "102"), ("VM 103", "103")]
    cluster.nodes = {"db": {"vm_id": 103}}
    with pytest.raises(KilnError, match="VM 103 is on pve2, which is offline"):
        cluster.plan(Intent.ADOPT)


def test_an_inventory_written_by_hand_shows_its_differences_and_adopting_applies_none(pve, cluster, web):
    before = state(web)
    cluster.nodes = {"web": {"vm_ip": "10.0.0.11/24", "vm_memory": "4G", "vm_storage": "local-lvm", "vm_tags": ["new"]}}
    assert "scsi1 is none of the inventory's disks" in cluster.plan(Intent.ADOPT).notes
    with pytest.raises(KilnError, match="20G -> 10G is refused"):
        cluster.plan(Intent.ADOPT, vm_disk="10G")

    cluster.vars["vm_extra_disks"] = {"logs": "1G", "data": {"size": "5G", "storage": "ceph"}}
    adopted = cluster.apply(Intent.ADOPT)
    assert "the disk data is taken to be scsi1" in adopted.notes
    assert state(web) == before
    planned = cluster.plan()
    assert adopted.differences == planned.changes
    assert {"memory": "needs a restart", "tags": "live", "disk logs": "live"}.items() <= planned.of("web").items()
    cluster.converge()
    assert (sorted(web.drives()), len(web.nets())) == (["ide2", "scsi0", "scsi1", "virtio0"], 2)


def test_firmware_that_the_inventory_does_not_name_is_kept(pve, terraform, cluster):
    pve.add_file("local:iso/talos.iso", b"installer")
    vm = terraform.bpg_installer(101, "web", "local:iso/talos.iso", machine=None)
    cluster.nodes = {"web": {}}
    cluster.apply(Intent.ADOPT)
    cluster.converge()
    assert (vm.merged()["bios"], "machine" in vm.merged()) == ("ovmf", False)


def test_an_edit_that_comes_between_reading_and_marking_is_kept(pve, cluster, web):
    pve.faults.before(WRITE, lambda _: pve.set(web, description="Edited.", tags="late"))
    cluster.adopt("web")
    assert (web.config["tags"], web.config["description"][:18]) == ("kiln-lab;late", "Edited.\n\n<!-- kiln")


def test_adopting_and_releasing_take_one_privilege_besides_reading(pve, cluster, web):
    cluster.token = pve.add_token("kiln@pve!reader", {"/": {"VM.Audit"}})
    with pytest.raises(KilnError, match=r"the token lacks VM\.Config\.Options on /vms/101"):
        cluster.adopt("web")
    cluster.token.acl["/"].add("VM.Config.Options")
    cluster.adopt("web")
    cluster.apply("release")
    assert len(pve.writes()) == 2


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "reply lost"])
def test_an_interrupted_adoption_is_finished(pve, terraform, cluster, web, killed):
    terraform.bpg_imported(102, "db")
    before = state(web)
    cluster.discover("*")
    if killed:
        pve.faults.after(WRITE, die(pve))
        with pytest.raises(KilnError, match="killed"):
            cluster.apply(Intent.ADOPT)
        pve.faults.clear()
    else:
        pve.faults.lose_reply(WRITE, times=2)
    cluster.apply(Intent.ADOPT)
    assert (cluster.plan().batches, state(web), web.config["description"].count("<!--")) == ({}, before, 1)


def test_a_clash_suggests_adopting(cluster, web):
    for node in ({"web": {}}, {"other": {"vm_id": 101}}):
        cluster.nodes = node
        with pytest.raises(KilnError, match="take it over with the playbook adopt"):
            cluster.plan()

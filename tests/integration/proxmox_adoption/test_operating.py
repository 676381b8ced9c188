"""Every operation, on a VM that was adopted."""

import itertools

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.guests import wait_for_addresses
from ansible_collections.kiln.cluster.plugins.plugin_utils.providers.backend import Intent

from tests.integration.proxmox_modules.conftest import Runner, connect
from tests.integration.proxmox_modules.test_faults import WRITE, die

from .conftest import LOGIN

OTHER_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIE/Pjg7YXZ8Yau9heCc4YWxFlzhThnI+IhUx2hLJRxYE other"


@pytest.fixture
def node(cluster, web):
    cluster.adopt("web")
    return cluster.nodes["web"]


def test_changes_and_restarts_leave_the_first_boot_data_alone(pve, cluster, web, node):
    seed, data = dict(web.cloudinit), web.disk("scsi1")
    pve.set(web, ipconfig2="ip=10.30.0.11/24")  # Left behind by a NIC that is gone.
    node |= {"vm_cpus": 4, "vm_memory": "4G", "vm_disk": "30G", "vm_ssh_keys": [OTHER_KEY]}
    node["vm_extra_disks"] |= {"scsi1": {"size": "8G", "storage": "ceph", "cache": "writeback"}, "logs": "1G"}
    node["vm_nics"]["more"] = {"bridge": "vmbr0", "ip": "none"}
    cluster.converge()
    cluster.apply(Intent.RESTART, "web")
    assert (web.config["cores"], web.config["memory"], web.starts) == ("4", "4096", 2)
    assert (web.disk("virtio0").size, web.disk("scsi1"), data.size) == (30 << 30, data, 8 << 30)
    assert "serial" not in web.config["scsi1"] and "serial=logs" in web.config["scsi0"]
    assert list(web.nets()) == ["net0", "net1", "net3"]

    del node["vm_nics"]["more"], node["vm_extra_disks"]["scsi1"]
    node["vm_state"] = "stopped"
    cluster.converge(cluster_prune=["web/scsi1"])
    assert (web.running, list(web.nets()), data.volid in pve.volumes()) == (False, ["net0", "net1"], False)
    node["vm_state"] = "running"
    cluster.converge()
    assert (web.starts, web.cloudinit, web.boot_order()) == (3, seed, ["virtio0", "net0"])


def test_what_would_make_a_new_instance_waits_for_replace(pve, cluster, web, node):
    seed, mac = dict(web.cloudinit), web.nets()["net0"]["macaddr"].lower()
    del node["vm_nics"]["nic1"]
    node |= {"vm_name": "www", "proxmox_options": {"balloon": 0, "nameserver": "10.0.0.3"}}
    held = {"name", "NIC nic1", "nameserver"}
    assert {field for field, kind in cluster.converge().of("web").items() if kind == "needs a rebuild"} == held
    cluster.apply(Intent.RESTART, "web")
    assert (web.starts, web.cloudinit) == (2, seed)
    web.agent_addresses = {mac: ["10.0.0.11"]}
    guests = wait_for_addresses(connect(pve), cluster.plan().run.secrets.id, {"www": mac}, 0)
    assert guests["www"]["addresses"] == web.agent_addresses

    cluster.replace("web")
    assert (web.name, list(web.nets()), cluster.plan().changes) == ("www", ["net0"], {})


def test_a_vm_whose_snippets_fix_its_instance_is_renamed_at_once(terraform, cluster):
    meta = terraform.snippet("meta.yaml", "instance-id: one\n")
    vm = terraform.bpg_imported(101, "web", **LOGIN, cicustom=f"meta={meta}")
    cluster.adopt("web")
    cluster.converge(vm_name="www")
    assert vm.name == "www"


@pytest.mark.parametrize("delivery", ["iso", "snippets"])
def test_replace_gives_a_new_root_and_kilns_seed_and_keeps_the_rest(pve, terraform, cluster, web, delivery):
    vendor = terraform.snippet("vendor.yaml", "#cloud-config\n")
    pve.add_file("local:iso/theirs.iso", b"an ISO")
    pve.set(web, cicustom=f"vendor={vendor}", sata0="local:iso/theirs.iso,media=cdrom", scsihw="lsi")
    cluster.vars["proxmox_seed"] = delivery
    cluster.adopt("web")
    root, data, nets, config = web.disk("virtio0"), web.disk("scsi1"), web.nets(), dict(web.config)
    cluster.apply(Intent.STAGE, "web")
    assert web.config == config

    cluster.replace("web")
    assert web.disk("virtio0").identity != root.identity and web.disk("virtio0").size == 20 << 30
    assert (pve.vms[101], web.disk("scsi1"), web.nets(), web.running) == (web, data, nets, True)
    assert (sorted(web.drives()), web.boot_order()[0]) == (["scsi1", "scsi30", "virtio0"], "virtio0")
    assert (web.config["scsihw"], web.config["serial0"]) == ("virtio-scsi-pci", "socket")
    assert not web.config.keys() & {*LOGIN, "ipconfig1"} and vendor not in web.config.get("cicustom", "")
    assert "10.20.0.11/24" in pve.seed("web")["network-config"] and "name: ops" in pve.seed("web")["user-data"]

    cluster.apply("destroy")
    assert (pve.vms, pve.strays()) == ({}, {f"pve1/{vendor}", "pve1/local:iso/theirs.iso"})


def test_replace_puts_an_installer_where_the_cloud_init_drive_was(pve, cluster, web, node):
    pve.add_file("local:iso/os.iso", b"installer")
    cluster.replace("web", vm_image={"iso": "local:iso/os.iso"}, proxmox_seed="snippets")
    assert (web.drives()["ide2"]["file"], web.boot_order()[:2]) == ("local:iso/os.iso", ["virtio0", "ide2"])
    assert "name: ops" in pve.seed("web")["user-data"]


def test_replace_takes_no_disks_slot_for_the_seed(pve, cluster, web):
    pve.set(web, scsi30="ceph:1")
    cluster.adopt("web")
    with pytest.raises(KilnError, match="the seed needs scsi30, which holds a disk"):
        cluster.plan(Intent.STAGE, "web")


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "reply lost"])
def test_a_fault_after_each_write_of_the_first_replace(pve, terraform, cluster, killed):
    outcomes = []
    for writes in itertools.count():
        vm = terraform.bpg_imported(101, "web", **LOGIN, scsi1="ceph:5", net0="virtio=52:54:00:00:00:01,bridge=vmbr0")
        data = vm.disk("scsi1")
        cluster.nodes = {"nobody": {}}
        cluster.adopt("web")
        planned = cluster.plan(Intent.REBUILD, "web")
        fault = pve.faults.after(WRITE, die(pve), skip=writes) if killed else pve.faults.lose_reply(WRITE, skip=writes)
        try:
            cluster.send(planned)
        except KilnError:
            assert killed
            pve.faults.clear()
            cluster.send(planned)
        pve.faults.clear()
        assert (cluster.plan().batches, vm.disk("scsi1"), pve.strays()) == ({}, data, set())
        outcomes.append((vm.running, {k: v for k, v in vm.config.items() if k not in ("smbios1", "vmgenid")}))
        cluster.apply("destroy")
        if not fault.fired:
            break
    assert writes >= 6 and all(outcome == outcomes[-1] for outcome in outcomes)


def test_a_linked_clone_is_replaced_and_destroyed_without_harm_to_its_template(pve, terraform, cluster):
    template = terraform.template(storage="ceph")
    before = dict(template.config), pve.volumes()
    vm = terraform.bpg_clone(101, "web", template, full=False, **LOGIN)
    terraform.telmate_clone(102, "db", template, full=False)
    cluster.adopt("*")
    cluster.replace("web")
    assert vm.disk("scsi0").origin == "ceph:base-9000-disk-0"
    cluster.apply("destroy")
    assert (list(pve.vms), (template.config, pve.volumes())) == ([9000], before)


def test_a_disk_that_another_vm_shares_is_never_deleted(pve, cluster, web, node):
    destroying = cluster.plan("destroy")
    other = pve.add_vm(300, "other", node="pve2", scsi0=web.disk("scsi1").volid)
    pve.add_vm(301, "neighbour", scsi0=web.disk("virtio0").volid)
    pve.requests.clear()
    with pytest.raises(KilnError, match=r"virtio0 \(.*\) is also attached to VM 301"):
        cluster.plan(Intent.STAGE, "web")
    del pve.vms[301], node["vm_extra_disks"]
    for attempt in (
        lambda: cluster.plan("destroy"),
        lambda: cluster.plan(cluster_prune=["web/scsi1"]),
        lambda: cluster.send(destroying),
    ):
        with pytest.raises(KilnError, match=r"scsi1 \(.*\) is also attached to VM 300"):
            attempt()
    assert pve.writes() == []

    del other.config["scsi0"]
    pve.set(other, scsi1="ceph:1")
    pve.set(web, scsi2=other.disk("scsi1").volid)
    cluster.apply("destroy")
    assert (list(pve.vms), other.disk("scsi1").size) == ([300], 1 << 30)


def test_a_disk_that_was_not_adopted_keeps_the_vm_from_being_deleted(cluster, web):
    cluster.discover("web")
    del cluster.nodes["web"]["vm_extra_disks"]
    cluster.apply(Intent.ADOPT)
    with pytest.raises(KilnError, match="Proxmox would also delete scsi1"):
        cluster.plan("destroy")


def test_an_adopted_disk_is_followed_when_it_moves_and_never_mistaken(pve, cluster, web, node):
    volume = web.disk("scsi1").volid
    pve.detach(web, "scsi1")
    pve.set(web, scsi1="ceph:5")
    with pytest.raises(KilnError, match=f"attach it with `qm set 101 --scsi0 {volume}`"):
        cluster.plan()
    del web.config["unused0"], web.config["scsi1"]
    pve.set(web, scsi5=volume)
    assert cluster.converge().of("web") == {"mark": "live"}

    pve.set(web, scsi5="nfs:5")  # As `qm disk move` leaves it.
    node["vm_extra_disks"]["scsi1"]["storage"] = "nfs"
    assert cluster.converge().of("web") == {"mark": "live"}


def test_the_module_alone_adopts_and_releases(pve, web):
    run, before = Runner(pve), dict(web.config)
    vm = {"name": "web", "vmid": 101, "nics": [{"bridge": "vmbr0"}]}
    assert "lacks this cluster's mark" in run.error(vm)
    run(vm | {"state": "adopted"})
    assert '"format":2' in web.config["description"]
    assert run(vm) == {}
    run({"name": "web", "state": "released"})
    assert web.config == before

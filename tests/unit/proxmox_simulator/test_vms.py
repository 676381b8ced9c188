"""Disks, clones, config rewriting, pending values and cloud-init."""

import pytest

CONFIG = "qemu/100/config"


def test_a_disk_that_is_sent_again_is_allocated_anew(api):
    vm = api.create(scsi0="local-lvm:32")
    api("PUT", CONFIG, scsi0="local-lvm:32")
    assert (vm.config["scsi0"], vm.config["unused0"]) == ("local-lvm:vm-100-disk-1,size=32G", "local-lvm:vm-100-disk-0")


def test_sending_the_volume_changes_options_and_never_the_size(api):
    vm = api.create(scsi0="local-lvm:32")
    api("PUT", CONFIG, scsi0="ssd=1,size=64G,file=local-lvm:vm-100-disk-0,cache=none")
    assert vm.config["scsi0"] == "local-lvm:vm-100-disk-0,cache=none,size=32G,ssd=1"


def test_deleting_a_drive_detaches_and_deleting_the_unused_destroys(api, pve):
    api.create(scsi0="local-lvm:1")
    api("PUT", CONFIG, delete="scsi0")
    assert pve.volumes() == {"pve1/local-lvm:vm-100-disk-0"}
    api("PUT", CONFIG, delete="unused0")
    assert pve.volumes() == set()


def test_a_forced_deletion_destroys_at_once(api, pve):
    vm = api.create(scsi0="local-lvm:1")
    api("PUT", CONFIG, delete="scsi0", force=1)
    assert (pve.volumes(), "unused0" in vm.config) == (set(), False)


@pytest.mark.parametrize(
    ("drive", "error"),
    [
        ("local-lvm:8,import-from=local:import/a.raw", "requires special syntax"),
        ("local-lvm:0,import-from=local:iso/a.img", "has wrong type 'iso'"),
        ("local-lvm:0,import-from=/tmp/a.raw", "Only root"),
        ("local:8", "does not support vm images"),
    ],
)
def test_refused_allocations(api, drive, error):
    assert error in api.error("POST", "qemu", vmid=100, scsi0=drive)


def test_a_failed_create_leaves_nothing(api, pve):
    assert "does not exist" in api.task(
        "POST", "qemu", vmid=100, scsi0="local-lvm:1", scsi1="local-lvm:0,import-from=local:import/gone.raw"
    )
    assert (pve.vms, pve.volumes()) == ({}, set())


def test_a_vms_disk_is_imported_only_on_its_node(api, pve):
    pve.add_template(900, "t", storage="ceph")
    drive = "ceph:0,import-from=ceph:vm-900-disk-0"
    assert api.create(scsi0=drive).disk("scsi0").size == 3 << 30
    assert "not on local node" in api.task("POST", "/nodes/pve2/qemu", vmid=101, scsi0=drive)


@pytest.mark.parametrize(
    ("size", "outcome", "shown"),
    [
        ("1G", "OK", "1G"),
        ("+1023G", "OK", "1T"),
        ("2252M", "OK", "2252M"),
        ("2147483648", "OK", "2G"),
        ("20", "shrinking disks is not supported", "1G"),
    ],
)
def test_resize(api, size, outcome, shown):
    vm = api.create(scsi0="local-lvm:1")
    assert api.task("PUT", "qemu/100/resize", disk="scsi0", size=size) == outcome
    assert vm.drives()["scsi0"]["size"] == shown


def test_templates_clone_linked_which_refuses_storage_and_other_nodes(api, pve):
    pve.add_template(900, "t")
    assert "not allowed for linked" in api.error("POST", "qemu/900/clone", newid=100, storage="ceph")
    assert "VM uses local storage" in api.error("POST", "qemu/900/clone", newid=100, target="pve2")
    pve.add_template(901, "shared", storage="ceph")
    assert "non-shared" in api.error("POST", "qemu/901/clone", newid=100, target="pve2", full=1, storage="local-lvm")
    assert api.task("POST", "qemu/901/clone", newid=100, target="pve2") == "OK"
    assert (pve.vms[100].node.name, pve.vms[100].disk("scsi0").origin) == ("pve2", "linked:ceph:vm-901-disk-0")


def test_a_clone_has_new_macs_and_uuid_but_the_same_tags_and_description(api, pve):
    source = api.create(net0="virtio,bridge=vmbr0", tags="a", description="mine").config
    api.task("POST", "qemu/100/clone", newid=101)
    same = {key for key, value in pve.vms[101].config.items() if source.get(key) == value}
    assert same == {"tags", "description", "boot", "meta"}


def test_delete_refuses_running_protected_and_ha_vms(api):
    vm = api.create(start=1, protection=1)
    vm.ha = True
    assert "protection mode" in api.error("DELETE", "qemu/100")
    api("PUT", CONFIG, protection=0)
    assert "purge" in api.error("DELETE", "qemu/100")
    assert "is running" in api.error("DELETE", "qemu/100", purge=1)


def test_delete_takes_owned_disks_and_leaves_the_rest(api, pve):
    lvm = pve.nodes["pve1"].storage("local-lvm")
    foreign, unreferenced = lvm.allocate(9999, 1 << 30).volid, lvm.allocate(100, 1 << 30).volid
    pve.add_file("local:iso/a.iso", b"x")
    api.create(scsi0="local-lvm:1", scsi1=foreign, scsi2="local-lvm:1", ide2="local:iso/a.iso,media=cdrom")
    api("PUT", CONFIG, delete="scsi2")
    assert api.task("DELETE", "qemu/100") == "OK"
    assert pve.volumes() == {f"pve1/{volid}" for volid in (foreign, unreferenced, "local:iso/a.iso")}


def test_pending_values_wait_for_a_restart_and_are_merged_into_reads(api):
    vm = api.create(cores=1, start=1)
    api("PUT", CONFIG, cores=2, memory=1024, name="b", onboot=1, sata0="local-lvm:1", scsi1="local-lvm:1")
    assert set(vm.pending) == {"cores", "memory", "sata0"}
    assert (api("GET", CONFIG)["cores"], api("GET", CONFIG, current=1)["cores"]) == (2, 1)
    assert {"key": "cores", "value": 1, "pending": 2} in api("GET", "qemu/100/pending")
    api.task("POST", "qemu/100/status/reboot")
    assert (vm.pending, vm.config["cores"]) == ({}, "2")


def test_updates_are_not_atomic(api):
    vm = api.create()
    assert "does not exist" in api.error("PUT", CONFIG, cores=2, scsi0="local-lvm:vm-100-disk-9")
    assert vm.config["cores"] == "2"


def test_a_stale_digest_is_refused(api):
    api.create()
    digest = api("GET", CONFIG)["digest"]
    api("PUT", CONFIG, cores=2, digest=digest)
    assert "checksum mismatch (file change by other user?)" in api.error("PUT", CONFIG, cores=3, digest=digest)


def test_a_nic_is_rewritten_and_gets_a_new_mac_unless_it_is_sent(api):
    vm = api.create(net0="tag=5,macaddr=52:54:00:00:00:01,bridge=vmbr0,model=virtio")
    assert vm.config["net0"] == "virtio=52:54:00:00:00:01,bridge=vmbr0,tag=5"
    api("PUT", CONFIG, net0="virtio,bridge=vmbr0")
    assert vm.config["net0"].startswith("virtio=BC:24:11")


def test_tags_are_normalised_on_update_and_only_in_9_on_create(api, pve):
    vm = api.create(tags="b,A,a")
    assert vm.config["tags"] == {8: "b,A,a", 9: "a;b"}[pve.major]
    api("PUT", CONFIG, tags="C b c")
    assert vm.config["tags"] == "b;c"


def test_how_values_read_back(api):
    api.create(description="é\n\n", memory=2048, cipassword="secret", sshkeys="ssh-ed25519%20A%2F")
    config = api("GET", CONFIG)
    assert (config["description"], config["memory"], config["sshkeys"]) == ("é", "2048", "ssh-ed25519%20A%2F")
    assert set(config["cipassword"]) == {"*"}
    assert "cpu" not in config


def test_a_new_cd_drive_joins_the_boot_order_which_names_only_real_devices(api):
    vm = api.create(scsi0="local-lvm:1")
    api("PUT", CONFIG, ide2="none,media=cdrom")
    assert vm.config["boot"] == "order=scsi0;ide2"
    assert "does not exist" in api.error("PUT", CONFIG, boot="order=scsi5")


def test_there_is_one_cloudinit_drive(api):
    assert api.create(ide2="local-lvm:cloudinit").config["ide2"] == "local-lvm:vm-100-cloudinit,media=cdrom"
    assert "already attached" in api.error("PUT", CONFIG, scsi1="local-lvm:cloudinit")


def test_generated_cloudinit_upgrades_and_changes_its_instance_id_with_the_name(api):
    vm = api.create(name="a", ide2="local-lvm:cloudinit", start=1)
    before = vm.cloudinit
    api("PUT", CONFIG, name="b", ciupgrade=0)
    assert vm.cloudinit == before
    api("PUT", "qemu/100/cloudinit")
    assert vm.cloudinit["meta-data"] != before["meta-data"]
    assert [b"package_upgrade" in each["user-data"] for each in (before, vm.cloudinit)] == [True, False]


def test_snippets_replace_parts_and_are_read_at_start(api, pve):
    vm = api.create(name="a", ide2="local-lvm:cloudinit", cicustom="user=local:snippets/u,meta=local:snippets/u")
    assert "does not exist" in api.task("POST", "qemu/100/status/start")
    pve.add_file("local:snippets/u", bytes((1 << 20) + 1))
    assert "too long" in api.task("POST", "qemu/100/status/start")
    pve.add_file("local:snippets/u", b"mine")
    assert api.task("POST", "qemu/100/status/start") == "OK"
    assert vm.cloudinit["user-data"] == vm.cloudinit["meta-data"] == b"mine"

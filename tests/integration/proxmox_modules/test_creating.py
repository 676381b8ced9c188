import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox import names

from tests.standins.proxmox import access

from .conftest import IMAGE, QCOW2, web

SNIPPETS = {"delivery": "snippets", "user_data": "#cloud-config\n", "network_config": "version: 2\n", "vendor_data": ""}


@pytest.fixture(params=[8, 9], ids="pve{}".format)
def major(request):
    """These tests send every kind of option, so they always meet both schemas."""
    return request.param


def clone(**changes):
    return web(**{"image": None, "template": "base", **changes})


def test_every_setting_arrives(pve, run):
    pve.pools.add("lab")
    pve.add_bridge("vmbr1")
    text = 'é "quoted" <&> --> a,b=c  \n{{ x }}'
    run(
        web(
            vmid=321,
            description=text,
            tags=["Web", "a"],
            pool="lab",
            onboot=True,
            agent=True,
            bios="ovmf",
            secure_boot=True,
            tpm=True,
            machine="q35",
            cpu_type="x86-64-v2-AES",
            cpu_flags=["+aes", "-pcid"],
            sockets=2,
            cores=3,
            scsi_controller="virtio-scsi-single",
            display="serial0",
            root_disk={"storage": "nfs", "size": "10G", "format": "qcow2", "cache": "writeback", "ssd": True},
            disks=[
                {"name": "osd", "storage": "ceph", "size": "512M", "format": "raw", "backup": False, "discard": False},
                {"name": "a name that is far too long", "storage": "ceph", "size": "1", "bus": "virtio", "ssd": True},
            ],
            nics=[
                {"bridge": "vmbr0", "mac": "52:54:00:aa:bb:cc", "vlan": 20, "firewall": True, "ip": "10.0.0.2/24"},
                {"bridge": "vmbr1", "mac": "52:54:00:aa:bb:cd", "model": "e1000", "mtu": 1400, "ip6": "auto"},
            ],
            devices=[{"name": "gpu", "pci": "gpu0"}, {"name": "stick", "usb": "zigbee"}],
            options={"balloon": 0, "numa": True, "watchdog": {"model": "i6300esb", "action": "reset"}},
        )
    )
    vm = pve.vms[321]
    config = {key: value for key, value in vm.config.items() if key not in ("smbios1", "vmgenid", "meta", "scsi30")}
    assert config.pop("description").startswith('é "quoted" <&> --> a,b=c\n{{ x }}\n\n<!-- kiln {')
    assert config == {
        "name": "web",
        "tags": "a;kiln;web",
        "onboot": "1",
        "agent": "1",
        "ostype": "l26",
        "bios": "ovmf",
        "efidisk0": "nfs:321/vm-321-disk-0.raw,efitype=4m,pre-enrolled-keys=1,size=528K",
        "tpmstate0": "nfs:321/vm-321-disk-1.raw,size=4M,version=v2.0",
        "machine": "q35",
        "cpu": "x86-64-v2-AES,flags=+aes;-pcid",
        "sockets": "2",
        "cores": "3",
        "memory": "2048",
        "scsihw": "virtio-scsi-single",
        "serial0": "socket",
        "vga": "serial0",
        "boot": "order=scsi0;scsi30",
        "scsi0": "nfs:321/vm-321-disk-0.qcow2,cache=writeback,discard=on,size=10G,ssd=1",
        "scsi1": "ceph:vm-321-disk-0,backup=0,serial=osd,size=512M",
        "virtio0": f"ceph:vm-321-disk-1,discard=on,serial={vm.drives()['virtio0']['serial'][:20]},size=1G",
        "net0": "virtio=52:54:00:AA:BB:CC,bridge=vmbr0,firewall=1,tag=20",
        "net1": "e1000=52:54:00:AA:BB:CD,bridge=vmbr1,mtu=1400",
        "ipconfig0": "ip=10.0.0.2/24",
        "ipconfig1": "ip6=auto",
        "hostpci0": "mapping=gpu0",
        "usb0": "mapping=zigbee",
        "balloon": "0",
        "numa": "1",
        "watchdog": "action=reset,model=i6300esb",
    }
    assert (vm.running, vm.pool, vm.disk("scsi0").origin) == (True, "lab", IMAGE)


@pytest.mark.parametrize("delivery", ["iso", "snippets"])
def test_meta_data_names_the_vm_to_its_cloud_controller(pve, run, delivery):
    run(web(cores=2, seed={**SNIPPETS, "delivery": delivery, "region": "home", "meta_data": "instance-id: mine"}))
    seed = pve.seed("web")
    assert yaml.safe_load(seed.pop("meta-data")) == {
        "instance-id": "mine",
        "hostname": "web",
        "local-hostname": "web",
        "provider-id": "proxmox://home/100",
        "instance-type": "2VCPU-2GB",
        "zone": "pve1",
        "region": "home",
    }
    assert seed == {"user-data": "#cloud-config\n", "network-config": "version: 2\n", "vendor-data": ""}


@pytest.mark.parametrize("delivery", ["iso", "snippets"])
def test_a_seed_is_rewritten_when_it_changes_and_goes_with_the_vm(pve, run, delivery):
    run(web(seed={**SNIPPETS, "delivery": delivery}))
    assert set(run(web(seed={**SNIPPETS, "delivery": delivery, "user_data": "new"})).values()) == {"LIVE"}
    assert (pve.seed("web")["user-data"], pve.strays(), pve.vm("web").starts) == ("new", set(), 1)
    run(web(state="absent"))
    assert pve.volumes() == {f"pve1/{IMAGE}"}


def test_snippets_are_private(pve, run):
    run(web(seed=SNIPPETS))
    modes = [path.stat().st_mode & 0o777 for path in (pve.nodes["pve1"].storage("local").path / "snippets").iterdir()]
    assert modes == [0o600] * 4


def test_oversized_snippets_are_refused_before_the_vm_is_made(pve, run):
    with pytest.raises(KilnError, match="1 MiB"):
        run(web(seed={**SNIPPETS, "user_data": "x" * (2 << 20)}))
    assert not pve.vms


def test_without_a_seed_addresses_and_keys_go_to_proxmoxs_own_cloud_init(pve, run):
    options = {"sshkeys": "ssh-ed25519 AA+/ me@here", "ciuser": "me", "cipassword": "hunter2"}
    run(web(seed=None, nics=[{"bridge": "vmbr0", "ip": "10.0.0.2/24", "gateway": "10.0.0.1"}], options=options))
    assert "ssh-ed25519 AA+/ me@here" in pve.seed("web")["user-data"]
    assert "gateway: 10.0.0.1" in pve.seed("web")["network-config"]


def test_an_installer_comes_after_the_blank_disk(pve, run):
    pve.add_file("local:iso/talos.iso", b"installer")
    run(web(image=None, iso="local:iso/talos.iso", seed=None))
    vm = pve.vm("web")
    assert (vm.boot_order(), vm.disk("scsi0").origin, vm.disk("scsi0").size) == (["scsi0", "ide2"], None, 10 << 30)


def test_an_installer_that_was_deleted_is_swapped_for_the_restored_one_or_ejected(pve, run):
    stem, files = f"local:iso/{names.prefix('standalone')}talos", pve.nodes["pve1"].file
    pve.add_file(f"{stem}-1.iso", b"installer")
    run(web(image=None, iso=f"{stem}-*"))
    files(f"{stem}-1.iso").rename(files(f"{stem}-2.iso"))
    assert run(web(image=None, iso=f"{stem}-*")) == {"installer": "LIVE"}
    assert pve.vm("web").drives()["ide2"]["file"] == f"{stem}-2.iso"
    files(f"{stem}-2.iso").unlink()
    run(web(image=None, state="restarted"))
    assert (pve.vm("web").drives()["ide2"]["file"], pve.vm("web").running) == ("none", True)


def test_a_disk_is_never_smaller_than_its_image(pve, run):
    run(web(root_disk={"storage": "local-lvm", "size": "1G"}))
    assert pve.vm("web").disk("scsi0").size == 3 << 30


def test_a_wildcard_image_and_a_missing_one(pve, run):
    pve.add_file("local:import/rocky-9.qcow2", QCOW2)
    run(web(image="local:import/rocky-*"))
    assert pve.vm("web").disk("scsi0").origin == "local:import/rocky-9.qcow2"
    assert "there is no local:import/gone.qcow2 on pve1" in run.error(web(name="b", image="local:import/gone.qcow2"))


@pytest.mark.parametrize(
    ("where", "options", "origin"),
    [
        ({}, {}, "linked:local-lvm:vm-900-disk-0"),
        ({}, {"template": "900", "full_clone": True}, "local-lvm:vm-900-disk-0"),
        ({"node": "pve2", "storage": "ceph"}, {"seed": SNIPPETS}, "linked:ceph:vm-900-disk-0"),
    ],
)
def test_clones(pve, run, where, options, origin):
    storage = where.get("storage", "local-lvm")
    template = pve.add_template(900, "base", **where, scsi1=f"{storage}:1", ide2=f"{storage}:cloudinit", protection=1)
    before, volumes = dict(template.config), pve.volumes()
    run(clone(**options))
    vm = pve.vm("web")
    assert (vm.node.name, vm.disk("scsi0").origin, vm.disk("scsi0").size) == ("pve1", origin, 10 << 30)
    assert (list(vm.nets()), pve.seed("web")["user-data"]) == (["net0"], "#cloud-config\n")
    run(clone(state="absent"))
    assert (template.config, pve.volumes()) == (before, volumes)


def test_of_namesake_templates_the_nodes_own_is_taken(pve, run):
    pve.add_template(900, "base", node="pve2")
    pve.add_template(901, "base")
    run(clone())
    assert pve.vm("web").disk("scsi0").origin == "linked:local-lvm:vm-901-disk-0"
    assert "there is no template bass" in run.error(clone(name="b", template="bass"))


def test_a_token_that_is_confined_to_a_pool(pve, run):
    pve.pools.add("lab")
    everything = access.administrator(pve.major)
    token = pve.add_token("a@pve!b", {"/pool/lab": everything, "/storage": everything, "/sdn": everything})
    run(web(pool="lab", tags=["x"]), api_token=str(token))
    assert pve.vm("web").config["tags"] == "kiln;x"


def test_vms_are_made_at_once_within_each_storages_limit(pve, run):
    pve.workers.seconds["qmcreate"] = 0.25
    vms = [web(name=f"vm{n}", disks=[], root_disk={"storage": ("ceph", "nfs")[n % 2]}) for n in range(8)]
    assert [job.error for job in run.jobs(*vms, storage_concurrency=2, reserved_vmids=[101])] == [""] * 8
    assert pve.workers.peak_writers == {"ceph": 2, "nfs": 2}
    assert [pve.vm(f"vm{n}").vmid for n in range(8)] == [100, *range(102, 109)]


def test_one_vms_failure_does_not_stop_the_others(pve, run):
    broken, _ = run.jobs(web(name="broken", nics=[{"bridge": "nope"}]), web())
    assert "bridge 'nope' does not exist\n  | TASK ERROR" in broken.error
    assert pve.vm("web").running


@pytest.mark.parametrize(
    "option", [{"scsi5": "ceph:8"}, {"net1": "virtio"}, {"args": "-x"}, {"delete": "scsi0"}], ids=str
)
def test_options_that_would_do_harm_are_not_passed_through(pve, run, option):
    with pytest.raises(KilnError, match=f"web: the option {next(iter(option))}"):
        run(web(options=option))
    assert not pve.requests or not pve.writes()

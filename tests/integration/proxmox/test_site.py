"""site.yml and destroy against the simulator, with VMs that boot nothing."""

import json
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.marks import CLAIM_PREFIX

from tests.lab.files import FileServer
from tests.lab.lan import USER, Lan
from tests.lab.project import Project
from tests.standins.proxmox import Proxmox, access

from .conftest import documented_token

WRITE = "^(POST|PUT|DELETE) "


def vms(project):
    return project.hosts["vms"]["hosts"]


def written_vmids(pve):
    return {int(path.split("/")[4]) for _, path, _ in pve.writes() if "/qemu/" in path}


def command_lines():
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            yield path.read_bytes()


def check_with_cloud_init(seed, folder):
    """The real program's verdict on user-data, and what it makes of network-config."""
    for name, text in seed.items():
        (folder / name).write_text(text)
    subprocess.run(["cloud-init", "schema", "--config-file", folder / "user-data"], check=True)
    convert = ["cloud-init", "devel", "net-convert", "-k", "yaml", "-D", "debian", "-O", "netplan"]
    subprocess.run([*convert, "-p", folder / "network-config", "-d", folder], check=True)
    return (folder / "etc/netplan/50-cloud-init.yaml").read_text()


def test_the_life_of_a_cluster(pve, project, tmp_path):
    stranger = pve.add_vm(100, "stranger", scsi0="local-lvm:1")
    before = pve.volumes(), dict(stranger.config), dict(pve.nodes["pve1"].interfaces)
    project.vars |= {"proxmox_bridges": {"vmbr20": {"ports": "eno2.20"}, "eno2.20": {}}, "proxmox_region": "home"}
    vms(project).update(
        a={"vm_hypervisor": "pve1", "vm_ip": "10.0.0.11/24", "vm_extra_disks": {"data": "1G"}, "vm_tags": "web"},
        b={"vm_hypervisor": "pve2", "vm_ip": "10.0.0.12/24", "proxmox_seed": "snippets", "vm_bridge": "vmbr20"},
        c={"vm_hypervisor": "pve2", "vm_id": 101, "vm_firmware": "uefi", "vm_description": 'a "b" <&> é'},
    )

    predicted = project.run("site", "--check", "--diff")
    assert (pve.writes(), "+VM: running on pve2" in predicted.output) == ([], True)

    exposed = []
    pve.faults.before("", lambda _: exposed.extend(c for c in command_lines() if pve.token.secret.encode() in c), 999)
    output = project.run("site", "-vvv", "--diff").output
    pve.faults.clear()
    assert (pve.token.secret in output, "PRIVATE KEY" in output, exposed) == (False, False, [])
    a, b, c = map(pve.vm, "abc")
    assert [(vm.node.name, vm.running) for vm in (a, b, c)] == [("pve1", True), ("pve2", True), ("pve2", True)]
    assert (c.vmid, "efidisk0" in c.config, a.config["tags"], pve.strays()) == (101, True, "kiln-lab;web", set())
    for vm, address in ((a, "10.0.0.11/24"), (b, "10.0.0.12/24")):
        netplan = check_with_cloud_init(pve.seed(vm.name), tmp_path)
        assert address in netplan
        assert vm.nets()["net0"]["macaddr"].lower() in netplan
        assert yaml.safe_load(pve.seed(vm.name)["meta-data"])["provider-id"] == f"proxmox://home/{vm.vmid}"
    assert {path.stat().st_mode & 0o777 for path in b.node.storage("local").path.glob("snippets/*")} == {0o600}

    pve.requests.clear()
    assert (project.run().changed, pve.writes()) == (0, [])

    # Each kind of change at once, and things that others did: a deleted image and seed, a migration, a CSI disk.
    seed_of_b = pve.seed("b")
    for path in a.node.storage("local").files().values():
        path.unlink()
    claim = a.node.storage("ceph").allocate(9999, 1 << 30, name="vm-9999-pvc-1").volid
    pve.set(a, scsi2=claim)
    pve.migrate(c, "pve3")
    c.agent_addresses = {c.nets()["net0"]["macaddr"]: ["fe80::1", "10.0.0.99"]}
    vms(project)["a"] |= {"vm_disk": "30G", "vm_memory": "4G", "vm_extra_disks": {}}
    vms(project)["b"] |= {"vm_ip": "10.0.0.22/24", "vm_user_data": {"runcmd": ["true"]}}
    vms(project)["c"] |= {"vm_description": ""}
    text = project.run().text
    for expected in ("memory: 2G -> 4G", "replace", "cluster_prune=a/data", "10.0.0.99"):
        assert expected in text
    assert (a.disk("scsi0").size, a.pending, a.starts) == (30 << 30, {"memory": "4096"}, 1)
    assert (len(a.node.storage("local").files()), pve.seed("b"), len(pve.vms)) == (2, seed_of_b, 4)
    assert (c.node.name, c.config["description"][:4], "user-data" in pve.seed("c")) == ("pve3", "<!--", True)

    pve.requests.clear()
    vms(project)["b"]["vm_autostart"] = False
    project.run("site", "--limit", "a", cluster_allow_restart=True, cluster_prune="a/data")
    assert (a.config["memory"], a.starts, "scsi1" in a.config, written_vmids(pve)) == ("4096", 2, False, {a.vmid})

    old_root = b.disk("scsi0").identity
    pve.snapshot(b, "monday")
    pve.requests.clear()
    for mode in ("--check", "--diff"):
        assert "the snapshot monday holds the disk" in project.run("replace", mode, "--limit", "b", fails=True).text
    assert (pve.writes(), b.running) == ([], True)
    b.snapshots.clear()
    project.run("replace", "--limit", "b")
    assert (b.disk("scsi0").identity != old_root, "10.0.0.22" in pve.seed("b")["network-config"]) == (True, True)

    project.run("destroy", confirm="lab")
    assert list(pve.vms) == [100]
    assert (pve.volumes() - {claim}, stranger.config, pve.nodes["pve1"].interfaces) == before
    assert claim in pve.volumes()


def test_preflight_names_all_that_is_missing_before_anything_changes(pve, project):
    privileges = access.administrator(pve.major) - {"VM.Config.Memory", "Sys.Modify", "Mapping.Use"}
    token = pve.add_token("weak@pve!t", {"/": privileges, "/pool/hidden": privileges - {"Pool.Audit"}})
    project.hosts["proxmox_hosts"]["hosts"] = {
        "pve1": pve.host_vars("pve1", token) | {"proxmox_bridges": {"vmbr9": {"ports": "eno2", "mtu": 9000}}}
    }
    pve.nodes["pve1"].storage("local").content -= {"import", "snippets"}
    pve.add_template(900, "far", node="pve2")
    pve.add_storage("san", "lvm", {"images"}, shared=True)
    pve.add_template(901, "thick", storage="san")
    pve.pools.add("hidden")
    pve.add_vm(300, "taken")
    vms(project).update(
        a={"vm_bridge": "vmbr7", "vm_storage": "cepf", "proxmox_seed": "snippets"},
        b={"vm_image": {"template": "gone"}, "vm_devices": {"gpu": {"pci": "gpu0"}}},
        c={"vm_image": {"template": "far"}, "vm_id": 300},
        d={"vm_image": {"template": "thick"}, "proxmox_pool": "hidden"},
        e={"proxmox_pool": "gone"},
        taken={"vm_image": {"volume": "local:import/mine.qcow2"}},
    )
    text = project.run(fails=True).text
    for expected in (
        "the token lacks VM.Config.Memory on /vms;",
        "the token lacks Sys.Modify on /nodes/pve1",
        "the token lacks Mapping.Use on /mapping/pci/gpu0",
        "run `pvesm set local --content import,iso`",
        "does not take the content type snippets",
        "a: vm_bridge: pve1 has no bridge vmbr7",
        "a: vm_storage: pve1 has no storage cepf that the token may see (Datastore.Audit); did you mean ceph?",
        "b: vm_image: there is no template gone",
        "c: vm_image: the template far is on pve2, and cloning it to pve1 needs shared storage",
        "c: vm_id: the VMID 300 belongs to",
        "d: vm_image: the storage of the template thick has no linked clones; set full_clone: true",
        "the token lacks Pool.Audit on /pool/hidden",
        "e: proxmox_pool: there is no pool gone",
        "pve1: proxmox_bridges: interface vmbr9: as it is -> changed is refused: the MTU of vmbr9, 9000, exceeds",
        "taken: vm_name: VM 300 on pve1 is also named taken",
        "taken: vm_image: there is no local:import/mine.qcow2 on pve1",
    ):
        assert expected in text
    assert pve.writes() == []


@pytest.mark.slow
@pytest.mark.parametrize("major", [9])
def test_the_documented_token_confined_to_a_pool(pve, project):
    token = documented_token(pve)
    token.acl["/pool/lab"] = token.acl.pop("/vms")
    pve.pools.add("lab")
    project.hosts["proxmox_hosts"]["hosts"] = {"pve1": pve.host_vars("pve1", token) | {"proxmox_pool": "lab"}}
    vms(project)["a"] = {}
    project.run()
    assert (pve.vm("a").pool, project.run().changed) == ("lab", 0)


@pytest.mark.slow
@pytest.mark.parametrize("major", [9])
def test_a_local_seed_is_warned_of_and_what_other_vms_borrow_outlives_the_cluster(pve, project):
    project.vars |= {"proxmox_storage": "ceph", "proxmox_bridges": {"vmbr1": {}}}
    del project.hosts["proxmox_hosts"]["hosts"]["pve2"]
    vms(project)["a"] = {}
    assert "so they can neither migrate nor fail over; use nfs" in project.run().text
    pve.add_vm(300, "theirs", net0="virtio,bridge=vmbr1")
    image = next(path for volume, path in pve.nodes["pve1"].storage("local").files().items() if ":import/" in volume)
    pve.faults.before("DELETE .*import/", lambda _: image.unlink())
    text = project.run("destroy", confirm="lab").text
    assert ("kept for other VMs: vmbr1" in text, list(pve.vms), pve.volumes()) == (True, [300], set())
    assert "[WARNING]: pve1: Proxmox's task imgdel local on pve1: disk image" in text


def test_mistakes_in_the_inventory(pve, project):
    project.hosts["proxmox_hosts"]["hosts"] |= {
        "twin": pve.host_vars("pve1"),
        "bare": {"proxmox_api_token": pve.token.secret},
        "tokenless": {},
    }
    project.vars["vm_hypervisor"] = "pve1"
    vms(project).update(
        a={"vm_name": "a_1", "vm_network": "lab"},
        b={"proxmox_options": {"scsi3": "ceph:8"}},
        c={"vm_devices": {"gpu": {"pci": "0000:01:00.0"}}},
    )
    text = project.run(fails=True).text
    for expected in (
        "twin: proxmox_node: pve1 is the node pve1 too",
        "bare: proxmox_api_token: the API token is not of the form",
        "tokenless: proxmox_api_token: is required",
        "a: vm_name: Proxmox takes only DNS names",
        "a: vm_network: lab is a libvirt network",
        "b: proxmox_options: the option scsi3 would allocate a new disk on every run",
        "c: vm_devices: gpu: a token may pass a device only by its resource mapping",
    ):
        assert expected in text
    assert (pve.token.secret in text, pve.requests) == (False, [])


def test_each_failure_to_connect_is_one_line(pve, project):
    ways = {
        "expired": {"proxmox_api_token": f"{pve.token}0"},
        "untrusted": {"proxmox_ca_file": None},
        "closed": {"proxmox_api_url": "https://127.0.0.1:1"},
        "blind": {"proxmox_api_token": str(pve.add_token("root@pam!separated", {})), "proxmox_node": "pve1"},
    }
    project.hosts["proxmox_hosts"]["hosts"] = {
        name: pve.host_vars() | {"proxmox_node": name} | way for name, way in ways.items()
    }
    vms(project)["a"] = {}
    result = project.run("site", "-vvv", fails=True)
    for expected in (
        "refused the token kiln@pve!ci; check its secret",
        f"set proxmox_fingerprint: '{pve.fingerprint}'",
        "no answer from Proxmox at https://127.0.0.1:1 (Connection refused)",
        "the token lacks VM.Audit",
    ):
        assert expected in result.text.replace("''", "'")
    assert (pve.token.secret in result.output, "Traceback" in result.output, pve.writes()) == (False, False, [])


def test_a_pool_of_nodes_on_shared_storage_with_a_node_going_offline(pve, project, tmp_path, namespace):
    with FileServer(tmp_path / "site", namespace) as site:
        url = site.add("os.qcow2", project.vars["vm_image"]["url"])
        project.vars |= {"vm_image": {"url": url}, "proxmox_file_storage": "nfs", "proxmox_storage": "ceph"}
        pool = {"groups": "vms", "count": 4, "hypervisors": {"pve1": {"first_id": 200}, "pve2": {}}}
        project.write("inventory/pools.yml", {"plugin": "kiln.cluster.pools", "pools": {"web": pool}})
        pve.workers.seconds["qmcreate"] = 0.5
        assert "neither migrate" not in project.run().text
    assert [path.rpartition("/")[2] for _, path, _ in pve.writes()].count("download-url") == 1
    assert (len(pve.vms), pve.strays()) == (8, set())
    assert 2 <= pve.workers.peak_writers["ceph"] <= 4

    pve.nodes["pve2"].online = False
    project.vars |= {"vm_autostart": False}
    assert "pve2 is offline" in project.run(fails=True).text
    assert [pve.vm(name).config["onboot"] for name in ("web-pve1-4", "web-pve2-4")] == ["0", "1"]
    assert (len(pve.vms), pve.vm("web-pve1-4").vmid) == (8, 203)


@pytest.mark.slow
@pytest.mark.parametrize("major", [9])
def test_a_namesake_cluster_and_a_clone_survive_destroy(pve, project):
    vms(project)["theirs"] = {"vm_hypervisor": "pve1"}
    project.run(cluster_state_dir=project.folder / "theirs")
    project.hosts["vms"]["hosts"] = {"ours": {"vm_hypervisor": "pve1"}}
    project.run()
    ours = pve.vm("ours")
    pve.add_vm(500, "copy", **{key: ours.config[key] for key in ("description", "tags", "scsi30")})
    configs = {vm.vmid: dict(vm.config) for vm in pve.vms.values() if vm is not ours}
    project.run("destroy", confirm="lab")
    assert {vm.vmid: vm.config for vm in pve.vms.values()} == configs
    assert ("user-data" in pve.seed("copy"), "user-data" in pve.seed("theirs"), pve.strays()) == (True, True, set())


@pytest.mark.slow
@pytest.mark.parametrize("major", [9])
def test_ansible_is_killed_after_every_write(pve, project):
    """Each run gets one write further than the last, so together they make every write once."""
    project.vars["proxmox_bridges"] = {"vmbr1": {}}
    del project.hosts["proxmox_hosts"]["hosts"]["pve2"]
    vms(project)["a"] = {"vm_bridge": "vmbr1", "vm_extra_disks": {"data": "1G"}}

    def is_work(path, parameters):
        """Every run writes its claim anew."""
        return CLAIM_PREFIX not in f"{path} {parameters}"

    def kill_until_done(*playbook, **options):
        def kill(call):
            if is_work(call.path, call.parameters) and started.wait():
                run.kill()

        pve.faults.after(WRITE, kill, times=1000)
        for kills in range(20):
            started = threading.Event()
            run = project.start(*playbook, **options)
            started.set()
            if (result := run.wait()).rc != -signal.SIGKILL:
                pve.faults.clear()
                assert result.rc == 0, result.output
                return kills
        pytest.fail("it never runs out of writes")

    assert kill_until_done("site") == sum(is_work(*write[1:]) for write in pve.writes()) == 8
    assert (len(pve.vms), pve.vm("a").running, len(pve.volumes()), pve.strays()) == (1, True, 4, set())
    assert kill_until_done("destroy", confirm="lab") == 6
    assert (pve.vms, pve.volumes(), "vmbr1" in pve.nodes["pve1"].interfaces) == ({}, set(), False)


def test_the_modules_alone_in_someone_elses_playbook(pve, project):
    connection = {"api_url": pve.url, "api_token": str(pve.token), "fingerprint": pve.fingerprint}
    on_node = {**connection, "node": "pve2"}

    def vm(user_data, **keywords):
        seed = {"delivery": "snippets", "user_data": user_data}
        options = {"name": "web", "image": "{{ result_0.volume }}", "agent": True, "seed": seed}
        options |= {"root_disk": {"storage": "local-lvm", "size": 5}, "nics": [{"bridge": "vmbr1"}]}
        return {"kiln.cluster.proxmox_snippet_vm": on_node | options, "delegate_to": "pve2", **keywords}

    pve.faults.before(
        "/agent/", lambda _: setattr(pve.vm("web"), "agent_addresses", {"aa": ["fe80::1", "10.0.0.9"]}), skip=1
    )
    image, bridge, created, predicted, rewritten, guest, survey = project.results(
        [
            {"kiln.cluster.proxmox_image": on_node | {"name": "os", "source": project.vars["vm_image"]["url"]}},
            {"kiln.cluster.proxmox_bridge": on_node | {"name": "vmbr1"}, "diff": True},
            vm("#cloud-config\nfirst: secret\n"),
            vm("#cloud-config\nunused: secret\n", check_mode=True, diff=True),
            vm("#cloud-config\nsecond: secret\n"),
            {"kiln.cluster.proxmox_guest_info": connection | {"vms": [{"name": "web"}], "wait": 30}},
            {"kiln.cluster.proxmox_info": on_node},
        ]
    )
    assert [each["changed"] for each in (image, bridge, created, predicted, rewritten)] == [True] * 5
    assert (created["vmid"], created["node"], bridge["diff"][0]["before"]) == (100, "pve2", "interface vmbr1: absent\n")
    assert (predicted["changes"], "secret" in json.dumps(predicted)) == (rewritten["changes"], False)
    assert pve.seed("web")["user-data"] == "#cloud-config\nsecond: secret\n"
    assert guest["guests"]["web"]["addresses"] == {"aa": ["10.0.0.9"]}
    assert [(each["name"], each["config"]["agent"]) for each in survey["vms"]] == [("web", "1")]


@pytest.mark.slow
def test_snippets_over_real_ssh_with_sudo(tmp_path):
    with Lan() as lan, Proxmox(tmp_path / "pve", namespace=lan.controller) as pve:
        node, storage = lan.add_hypervisor(2), pve.nodes["pve1"].storage("local")
        node.run("mkdir", "-p", "/tmp/vz/template/iso")
        storage.configured_path, storage.path = Path("/tmp/vz"), node.path("/tmp/vz")
        pve.add_template(900, "base")
        api = {key: value for key, value in pve.host_vars().items() if key.startswith("proxmox_")}
        host = {**api, "ansible_host": f"{lan.subnet}.2", "ansible_user": USER, "proxmox_seed": "snippets"}
        vm = {"vm_image": {"template": "base"}, "vm_boot_timeout": 0}
        hosts = {"proxmox_hosts": {"hosts": {"pve1": host}}, "vms": {"hosts": {"a": vm}}}
        project = Project(tmp_path, lan.controller, hosts, cluster_name="lab", cluster_distribution="none")
        assert "PRIVATE KEY" not in project.run("site", "-vvv").output
        assert "PRIVATE KEY" in pve.seed("a")["user-data"]
        assert node.run("sh", "-c", "stat -c '%U %a' /tmp/vz/snippets/*").splitlines() == ["root 600"] * 3
        project.run("destroy", confirm="lab")
        assert node.run("ls", "-A", "/tmp/vz/snippets") == ""

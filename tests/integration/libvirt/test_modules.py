"""Each module alone, against a real libvirtd: check mode, the real run, and an unchanged repeat."""

import gzip
import hashlib
import json
import lzma

import pytest
import yaml
from ansible_collections.kiln.cluster.plugins.module_utils.firstboot.iso import read_iso

from tests.lab.files import FileServer
from tests.lab.images import blank_image
from tests.lab.project import Project

from .direct import call, contents

FOLDER = "/var/lib/libvirt/images/default"


@pytest.fixture(scope="module")
def pool(hypervisor):
    call(hypervisor, "libvirt_pool", name="default")
    return hypervisor.path(FOLDER)


@pytest.fixture
def server(tmp_path, hypervisor):
    with FileServer(tmp_path / "www", hypervisor) as server, hypervisor.entered():
        yield server


def change(hypervisor, module, **arguments):
    before = contents(hypervisor)
    predicted = call(hypervisor, module, check=True, **arguments)
    assert predicted["changed"] and predicted["diff"], predicted
    assert contents(hypervisor) == before
    result = call(hypervisor, module, **arguments)
    assert result["changed"] and not result.get("failed"), result
    assert result["changes"] == predicted["changes"]
    assert not call(hypervisor, module, **arguments)["changed"]
    return result


def refusal(hypervisor, module, **arguments):
    before = contents(hypervisor)
    result = call(hypervisor, module, **arguments)
    assert result.get("failed") and contents(hypervisor) == before, result
    return result["msg"]


def image_info(hypervisor, path):
    return json.loads(hypervisor.run("qemu-img", "info", "--output=json", "-U", path))


def test_pool(hypervisor):
    before = contents(hypervisor)
    assert change(hypervisor, "libvirt_pool", name="one")["path"] == "/var/lib/libvirt/images/one"
    hypervisor.virsh("pool-destroy", "one")
    hypervisor.virsh("pool-autostart", "one", "--disable")
    assert len(change(hypervisor, "libvirt_pool", name="one")["changes"]) == 2
    assert "cannot move" in refusal(hypervisor, "libvirt_pool", name="one", path="/srv/one")
    assert "not made by Kiln" in refusal(hypervisor, "libvirt_pool", name="one", state="absent", owner="other")
    hypervisor.virsh("vol-create-as", "one", "theirs", "1M")
    assert "still holds theirs" in refusal(hypervisor, "libvirt_pool", name="one", state="absent")
    hypervisor.virsh("vol-delete", "theirs", "--pool", "one")
    change(hypervisor, "libvirt_pool", name="one", state="absent")
    assert contents(hypervisor) == before


def test_a_folder_that_was_there_outlives_its_pool_as_it_was(hypervisor):
    folder = hypervisor.path("/var/lib/libvirt/images/mine")
    folder.mkdir(mode=0o750)
    change(hypervisor, "libvirt_pool", name="mine")
    change(hypervisor, "libvirt_pool", name="mine", state="absent")
    assert folder.stat().st_mode & 0o777 == 0o750


def test_network(hypervisor):
    web = {"name": "web", "ip": "10.7.0.5", "mac": "52:54:00:00:00:05"}
    network = {
        "name": "net",
        "cidr": "10.7.0.0/24",
        "cidr6": "fd07::/64",
        "hosts": [web, {"name": "web", "ip": "fd07::5"}],
    }
    change(hypervisor, "libvirt_network", **network)
    assert "Autostart:      yes" in hypervisor.virsh("net-info", "net")
    change(hypervisor, "libvirt_network", **network | {"hosts": [web | {"ip": "10.7.0.6"}]})
    for flags in ((), ("--inactive",)):
        xml = hypervisor.virsh("net-dumpxml", "net", *flags)
        assert "name='web' ip='10.7.0.6'" in xml and "10.7.0.5" not in xml and "fd07::5" not in xml
    change(hypervisor, "libvirt_network", **network | {"dhcp": False, "domain": "example.test"})
    xml = hypervisor.virsh("net-dumpxml", "net")
    assert "<dhcp>" not in xml and "web.example.test" in xml
    assert "the network net" in refusal(hypervisor, "libvirt_network", name="second", cidr="10.7.0.128/25")
    assert "not this cluster's" in refusal(hypervisor, "libvirt_network", **network, owner="other")
    assert "not made by Kiln" in refusal(hypervisor, "libvirt_network", name="net", state="absent", owner="other")
    change(hypervisor, "libvirt_network", name="net", state="absent")


def test_a_subnet_that_clashes_with_a_route_is_refused(hypervisor):
    hypervisor.add_bridge("office", "10.8.0.1/16")
    message = refusal(hypervisor, "libvirt_network", name="clash", cidr="10.8.5.0/24")
    assert "10.8.5.0/24 clashes with 10.8.0.0/16, the host's route on office" in message


def test_base_image_is_fetched_once_and_a_new_latest_changes_nothing(hypervisor, pool, server, tmp_path):
    packed = gzip.compress(blank_image(tmp_path / "one").read_bytes())
    source = server.add("latest.img.gz", packed)
    checksum = server.add("SUMS", f"{hashlib.sha256(packed).hexdigest()}  latest.img.gz\n")
    staged = change(hypervisor, "libvirt_base_image", name="os", src=source, checksum=checksum)
    assert hypervisor.path(staged["path"]).read_bytes() == (tmp_path / "one").read_bytes()
    assert sorted(server.requests) == ["/SUMS", "/latest.img.gz"]
    assert change(hypervisor, "libvirt_base_image", name="same", src=source)["path"] == staged["path"]
    server.add("latest.img.gz", b"newer")
    assert call(hypervisor, "libvirt_base_image", name="os", src=source)["path"] == staged["path"]
    change(hypervisor, "libvirt_base_image", name="same", state="absent")
    change(hypervisor, "libvirt_overlay_volume", name="child.qcow2", base=staged["volume"])
    assert "used by volume child.qcow2" in refusal(hypervisor, "libvirt_base_image", name="os", state="absent")
    change(hypervisor, "libvirt_overlay_volume", name="child.qcow2", state="absent")
    change(hypervisor, "libvirt_base_image", name="os", state="absent")
    assert not hypervisor.path(staged["path"]).exists()


def test_a_sparse_image_stays_sparse(hypervisor, pool, server):
    content = b"start" + bytes(32 << 20) + b"middle" + bytes((32 << 20) - 11)
    staged = change(
        hypervisor, "libvirt_base_image", name="raw", src=server.add("raw.xz", lzma.compress(content, preset=0))
    )
    volume = hypervisor.path(staged["path"])
    assert volume.read_bytes() == content and volume.stat().st_blocks * 512 < 1 << 20
    overlay = change(hypervisor, "libvirt_overlay_volume", name="on-raw.qcow2", base=staged["path"])
    assert image_info(hypervisor, overlay["path"])["backing-filename-format"] == "raw"


def test_a_bad_source_leaves_nothing_behind(hypervisor, pool, server, idle_image):
    good = server.add("good.qcow2", idle_image)
    for source, checksum, words in (
        (good, "sha256:" + "0" * 64, "checksum"),
        (server.add("page.qcow2", "<!DOCTYPE html><html>Sign in</html>"), None, "HTML"),
        (server.url("missing.qcow2"), None, "404"),
        ("http://127.0.0.1:1/image.qcow2", None, "refused"),
    ):
        assert words in refusal(hypervisor, "libvirt_base_image", name="bad", src=source, checksum=checksum)
    change(hypervisor, "libvirt_base_image", name="bad", src=good)


def test_overlay_grows_never_shrinks_and_is_never_smaller_than_its_base(hypervisor, pool, tmp_path):
    base = change(hypervisor, "libvirt_base_image", name="big", src=str(blank_image(tmp_path / "big", size="2G")))[
        "path"
    ]
    disk = {"name": "disk.qcow2", "base": base}
    path = change(hypervisor, "libvirt_overlay_volume", **disk, size="1G")["path"]
    info = image_info(hypervisor, path)
    assert (info["virtual-size"], info["backing-filename"], info["format-specific"]["data"]["compat"]) == (
        2 << 30,
        base,
        "1.1",
    )
    assert hypervisor.path(path).stat().st_mode & 0o777 == 0o600
    change(hypervisor, "libvirt_overlay_volume", **disk, size=3)
    assert "cannot shrink" in refusal(hypervisor, "libvirt_overlay_volume", **disk, size="2G")
    assert image_info(hypervisor, path)["virtual-size"] == 3 << 30
    other = call(hypervisor, "libvirt_overlay_volume", name="disk.qcow2", base="/elsewhere")
    assert not other["changed"] and "needs a rebuild" in other["changes"][0]


def test_one_failure_in_a_list_does_not_stop_the_rest(hypervisor, pool):
    volumes = [{"name": "a.qcow2", "base": "nothing"}, {"name": "b.raw", "size": "1G", "format": "raw"}]
    result = call(hypervisor, "libvirt_overlay_volume", volumes=volumes)
    assert result["msg"] == "a.qcow2: there is no base volume nothing; stage it first"
    assert (pool / "b.raw").stat().st_size == 1 << 30 and (pool / "b.raw").stat().st_blocks < 100


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("in_pool", [True, False])
def test_seed(hypervisor, pool, version, in_pool):
    file = pool / f"seed-{version}-{in_pool}.iso"
    mac = "52:54:00:12:34:56"
    network = {"version": 1, "config": [{"type": "physical", "name": "lan", "mac_address": mac}]}
    network = network if version == 1 else {"version": 2, "ethernets": {"lan": {"match": {"macaddress": mac}}}}
    seed = {"pool": "default", "name": file.name} if in_pool else {"path": str(file)}
    seed |= {"network_config": network, "meta_data": {"instance-id": "one"}}
    change(hypervisor, "cloudinit_seed", **seed, user_data="#cloud-config\n" + "# long\n" * 9000)
    result = change(hypervisor, "cloudinit_seed", **seed, user_data="#cloud-config\npassword: sécret\n")
    assert "cret" not in json.dumps(result)
    files = read_iso(file.read_bytes())
    assert (
        files["user-data"] == "#cloud-config\npassword: sécret\n" and yaml.safe_load(files["network-config"]) == network
    )
    assert file.stat().st_mode & 0o777 == 0o600
    assert (
        hypervisor.run("blkid", "-p", "-o", "value", "-s", "LABEL", f"{FOLDER}/{file.name}").strip().lower() == "cidata"
    )
    file.write_bytes(file.read_bytes()[:40000])
    change(hypervisor, "cloudinit_seed", **seed, user_data="#cloud-config\npassword: sécret\n")
    change(hypervisor, "cloudinit_seed", **seed, state="absent")
    assert not file.exists()


def test_domain_leaves_alone_what_is_left_out(hypervisor, pool):
    disk = change(hypervisor, "libvirt_overlay_volume", name="vm.qcow2", size="1G")["path"]
    change(hypervisor, "libvirt_domain", name="vm", memory="256M", cpus=2, disks=[{"name": "root", "path": disk}])
    assert change(hypervisor, "libvirt_domain", name="vm", cpus=4)["changes"] == ["cpus: 2 -> 4 (live)"]
    assert "used by VM vm" in refusal(hypervisor, "libvirt_overlay_volume", name="vm.qcow2", state="absent")
    for state in ("running", "absent"):
        assert "not this cluster's" in refusal(hypervisor, "libvirt_domain", name="vm", state=state, owner="other")
    change(hypervisor, "libvirt_domain", name="vm", state="absent")
    assert hypervisor.path(disk).exists()


def test_the_modules_compose_in_a_playbook_of_ones_own(tmp_path, fresh_hypervisor, idle_image):
    project = Project(tmp_path, fresh_hypervisor)
    disks = [{"name": "root", "path": "{{ disk.path | default('') }}"}]
    tasks = [
        {"kiln.cluster.libvirt_pool": {"name": "default"}},
        {"kiln.cluster.libvirt_base_image": {"name": "os", "src": str(idle_image)}, "register": "image"},
        {
            "kiln.cluster.libvirt_overlay_volume": {"name": "a.qcow2", "base": "{{ image.path | default('os') }}"},
            "register": "disk",
        },
        {"kiln.cluster.libvirt_file_volume": {"name": "a.ign", "content": "top secret"}},
        {"kiln.cluster.libvirt_domain": {"name": "a", "state": "running", "memory": "128M", "disks": disks}},
    ]
    assert project.tasks(tasks, "--check").changed == 5
    result = project.tasks(tasks, "--diff", "-vvv")
    assert "+VM: 1 CPUs, 128M, bios, running" in result.output and "top secret" not in result.output
    assert fresh_hypervisor.virsh("domstate", "a") == "running"

import gzip
import hashlib
import lzma

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.firstboot.iso import build_iso
from ansible_collections.kiln.cluster.plugins.module_utils.proxmox.images import IMAGE_OPTIONS, Stager

from tests.lab.files import FileServer
from tests.lab.images import blank_image
from tests.standins.proxmox import access

from .conftest import connect

ISO = build_iso({"installer": "x"})


@pytest.fixture(scope="module")
def qcow2(tmp_path_factory):
    return blank_image(tmp_path_factory.mktemp("image") / "a.qcow2").read_bytes()


@pytest.fixture
def site(tmp_path):
    with FileServer(tmp_path / "site") as server:
        yield server


def stage(pve, source=None, owner="me", connection=(), **options):
    item = dict.fromkeys(IMAGE_OPTIONS) | {"name": "os", "source": source, "storage": "nfs"} | options
    step = Stager(connect(pve, **dict(connection)), "pve1", owner).plan(item)
    if step.acts:
        step.apply()
    return step


def stored(pve):
    return {volid: path.read_bytes() for volid, path in pve.nodes["pve1"].storage("nfs").files().items()}


def carriers(pve):
    return [path.rpartition("/")[2] for _, path, _ in pve.writes()]


@pytest.mark.parametrize(
    ("name", "pack", "carrier"),
    [
        ("a.qcow2", bytes, "download-url"),
        ("a.iso", bytes, "download-url"),
        ("a.iso.gz", gzip.compress, "download-url"),
        ("a.img", bytes, "upload"),
        ("a.qcow2.gz", gzip.compress, "upload"),
        ("a.iso.xz", lzma.compress, "upload"),
    ],
)
def test_the_node_fetches_what_it_can_and_a_second_run_needs_no_network(pve, site, qcow2, name, pack, carrier):
    content, image, extension = ("iso", ISO, "iso") if ".iso" in name else ("import", qcow2, "qcow2")
    packed = pack(image)
    url, sums = site.add(name, packed), site.add("SHA512SUMS", f"{hashlib.sha512(packed).hexdigest()}  {name}\n")
    volume = stage(pve, url, checksum=sums, content=content).values["volume"]
    assert (stored(pve), carriers(pve), volume.rpartition(".")[2]) == ({volume: image}, [carrier], extension)
    site.requests.clear()
    again = stage(pve, url, checksum=sums, content=content)
    assert (again.acts, again.values["volume"], site.requests) == (False, volume, [])


def test_the_controller_steps_in_for_a_node_without_route_or_privilege(pve, site, qcow2):
    url = site.add("a.qcow2", qcow2)
    token = pve.add_token("a@pve!b", {"/storage": access.administrator(pve.major)})
    stage(pve, url, connection={"api_token": str(token)})
    pve.nodes_can_download = False
    stage(pve, url, name="other")
    assert carriers(pve) == ["upload", "upload"]
    with pytest.raises(KilnError, match="Network is unreachable"):
        stage(pve, url, name="third", download="node")


def test_a_signed_url_is_not_shown_to_the_node(pve, site, qcow2):
    stage(pve, site.add("a.qcow2", qcow2) + "?signature=secret")
    assert "secret" not in repr(pve.requests)


def test_a_large_local_file_is_streamed_and_staged_again_when_it_changes(pve, tmp_path):
    path = tmp_path / "disk.img"
    for size in (11 << 20, 12 << 20):
        path.write_bytes(b"\1" * size)
        volume = stage(pve, str(path)).values["volume"]
        assert (len(stored(pve)[volume]), volume[-4:]) == (size, ".raw")


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.qcow2", None, {"checksum": "0" * 64}, "checksum mismatch"),
        ("a.img", None, {"checksum": "0" * 64}, "Wrong checksum"),
        ("a.qcow2", b"<html>Sign in</html>", {}, "not in qcow2 format"),
        ("a.img", ISO, {}, "was given as a disk image"),
    ],
    ids=["node", "controller", "page", "iso"],
)
def test_a_bad_image_leaves_nothing(pve, site, qcow2, name, content, options, message):
    with pytest.raises(KilnError, match=message):
        stage(pve, site.add(name, content or qcow2), **options)
    assert stored(pve) == {}


def test_a_redirect_to_a_page_is_not_taken_for_an_iso(pve, site):
    site.add("a.iso/index.html", "<html>Sign in</html>")
    with pytest.raises(KilnError, match="is an HTML page"):
        stage(pve, site.url("a.iso"), content="iso")
    assert pve.writes() == []


@pytest.mark.parametrize("name", ["a.qcow2", "a.img"])
def test_a_lost_reply_stages_once(pve, site, qcow2, name):
    pve.faults.lose_reply("^POST ")
    stage(pve, site.add(name, qcow2))
    assert (len(stored(pve)), len(pve.writes())) == (1, 1)


def test_only_the_owners_files_are_deleted_and_only_while_no_vm_needs_them(pve, site):
    url = site.add("a.iso", ISO)
    ours, theirs = (stage(pve, url, owner, content="iso").values["volume"] for owner in ("me", "them"))
    vm = pve.add_vm(300, "borrower", node="pve2", ide2=f"{ours},media=cdrom")
    assert stage(pve, state="absent").values["kept"] == [ours]
    del vm.config["ide2"]
    assert not stage(pve, state="absent", name=theirs.rpartition("/")[2]).acts
    assert stage(pve, state="absent").acts
    assert list(stored(pve)) == [theirs]

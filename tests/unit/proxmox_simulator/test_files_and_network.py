"""Uploads, downloads and the host's network."""

import gzip
import hashlib

import pytest

from tests.lab.files import FileServer

DOWNLOAD = "storage/local/download-url"
QCOW2 = b"QFI\xfb\0\0\0\3" + bytes(16) + (3 << 30).to_bytes(8, "big")


def checksum(data):
    return {"checksum-algorithm": "sha256", "checksum": hashlib.sha256(data).hexdigest()}


@pytest.fixture
def web(tmp_path):
    with FileServer(tmp_path / "web") as server:
        yield server


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.yaml", {"content": "snippets"}),
        ("a.qcow2", {"content": "iso"}),
        ("a.img", {"content": "import"}),
        ("a.iso", {"storage": "local-lvm"}),
        ("a.tar.gz", {"content": "vztmpl"}),
    ],
)
def test_refused_uploads(api, pve, name, options):
    assert not api.upload(name, b"x", **options).ok
    assert pve.volumes() == set()


def test_upload_renames_overwrites_and_runs_on_the_node_contacted(api, pve):
    for data in (b"old", b"new"):
        upid = api.upload("a b+é.iso", data, node="pve2").json()["data"]
        assert (upid.split(":")[1], api.outcome(upid)) == ("pve1", "OK")
    assert pve.nodes["pve2"].file("local:iso/a_b__.iso").read_bytes() == b"new"


def test_upload_checks_the_checksum_and_drops_misplaced_parts(api, pve):
    assert "checksum mismatch" in api.outcome(api.upload("a.iso", b"x", **checksum(b"y")).json()["data"])
    parts = [("content", (None, "iso")), ("filename", ("a.iso", b"x"))]
    parts += [(key, (None, value)) for key, value in checksum(b"y").items()]
    assert api.outcome(api.raw("POST", "storage/local/upload", files=parts).json()["data"]) == "OK"


def test_the_extension_decides_the_format_and_backing_files_are_refused(api, pve):
    for vmid, name, size in ((100, "a.qcow2", 3 << 30), (101, "a.raw", len(QCOW2))):
        pve.add_file(f"local:import/{name}", QCOW2)
        assert api.create(vmid, scsi0=f"local-lvm:0,import-from=local:import/{name}").disk("scsi0").size == size
    backed = QCOW2[:15] + b"\1" + QCOW2[16:]
    assert "backing file" in api.outcome(api.upload("b.qcow2", backed, content="import").json()["data"])


def test_download_onto_an_existing_file(api, web):
    same = {"url": web.add("a", b"x"), "content": "iso", "filename": "a.iso"}
    assert api.task("POST", DOWNLOAD, **same) == api.task("POST", DOWNLOAD, **same, **checksum(b"x")) == "OK"
    assert "checksum mismatch" in api.task("POST", DOWNLOAD, **same, **checksum(b"y"))
    assert "refusing to override" in api.task("POST", DOWNLOAD, **same)


def test_only_isos_are_unpacked_and_the_checksum_covers_the_packed_bytes(api, pve, web):
    packed = gzip.compress(b"x")
    iso = {"url": web.add("a", packed), "content": "iso", "filename": "a.iso", "compression": "gz", **checksum(packed)}
    assert api.task("POST", DOWNLOAD, **iso) == "OK"
    assert pve.nodes["pve1"].file("local:iso/a.iso").read_bytes() == b"x"
    assert "checksum mismatch" in api.task("POST", DOWNLOAD, **iso)
    for other in ({"compression": "xz"}, {"content": "import", "filename": "a.raw"}):
        assert "decompression" in api.task("POST", DOWNLOAD, **(iso | other))


def test_deleting_an_iso_needs_more_than_uploading_it(client_with):
    api = client_with({"/storage/local": {"Datastore.AllocateTemplate"}})
    assert api.upload("a.iso", b"x").ok
    assert "Datastore.Allocate)" in api.error("DELETE", "storage/local/content/local:iso/a.iso")


@pytest.mark.parametrize(("method", "applied"), [("PUT", True), ("DELETE", False)])
def test_staged_edits_are_everyones(api, pve, client_with, method, applied):
    client_with({"/": {"Sys.Modify"}})("POST", "network", iface="vmbr7", type="bridge")
    reply = api.send("GET", "network").json()
    assert "vmbr7" in [entry["iface"] for entry in reply["data"]]
    assert "+iface vmbr7 inet manual" in reply["changes"]
    api(method, "network")
    pve.settle()
    assert ("vmbr7" in pve.nodes["pve1"].interfaces) == applied
    assert "changes" not in api.send("GET", "network").json()


def test_bridges_are_hidden_without_an_sdn_privilege(client_with):
    assert [entry["iface"] for entry in client_with({})("GET", "network")] == ["eno1", "eno2"]


@pytest.mark.parametrize(
    ("interface", "answer"),
    [
        ({"iface": "eno2.20", "type": "vlan"}, "200"),
        ({"iface": "vlan20", "type": "vlan"}, "vlan-raw-device"),
        ({"iface": "vlan20", "type": "vlan", "vlan-raw-device": "eno2"}, "200"),
        ({"iface": "storage", "type": "vlan", "vlan-raw-device": "eno2"}, "vlan-id"),
        ({"iface": "vmbr1", "type": "bridge", "bridge_ports": "eno1"}, "already used"),
    ],
)
def test_rules_for_vlans_and_ports(api, interface, answer):
    assert answer in api.error("POST", "network", **interface)

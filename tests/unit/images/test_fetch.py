import bz2
import gzip
import hashlib
import lzma
import os
import random
import socket
import ssl
import subprocess
import tracemalloc
from pathlib import Path

import pytest
import zstandard
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.module_utils.firstboot.iso import build_iso
from ansible_collections.kiln.cluster.plugins.module_utils.images import fetch
from ansible_collections.kiln.cluster.plugins.module_utils.images.fetch import download, fetch_image

DISK = random.Random(1).randbytes(100_000) + bytes(3 << 20) + b"end" + bytes(70_000)
PACKERS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zstd": zstandard.compress,
}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def content(source, checksum=None, **options):
    with fetch_image(str(source), checksum, **options) as image:
        return Path(image.path).read_bytes()


def qemu_img(*arguments):
    subprocess.run(["qemu-img", *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture(params=PACKERS)
def pack(request):
    return PACKERS[request.param]


def test_a_packed_image_is_sniffed_verified_and_sparse(server, pack, tmp_path):
    packed = server.files["/disk.img"] = pack(DISK[:5000]) + pack(DISK[5000:])
    server.files["/SUMS"] = f"{hashlib.sha512(packed).hexdigest()}  disk.img\n".encode()
    with fetch_image(f"{server.url}/disk.img", f"{server.url}/SUMS", scratch_dir=str(tmp_path)) as image:
        assert Path(image.path).read_bytes() == DISK
        assert (image.format, image.size, image.virtual_size) == ("raw", len(DISK), len(DISK))
        assert image.digest == sha256(packed)
        assert os.stat(image.path).st_blocks * 512 < 400_000
        assert list(tmp_path.iterdir()) == [], "a kill now would leave this behind"


def test_without_the_zstd_program_the_error_names_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    (tmp_path / "disk").write_bytes(zstandard.compress(DISK * 20))
    with pytest.raises(KilnError, match="Install the package zstd on"):
        content(tmp_path / "disk")


def test_a_truncated_archive_is_refused(pack, tmp_path):
    (tmp_path / "disk").write_bytes(pack(DISK)[:-20])
    with pytest.raises(KilnError, match="damaged or truncated"):
        content(tmp_path / "disk")


def test_memory_does_not_grow_with_the_image(pack, tmp_path):
    (tmp_path / "disk").write_bytes(pack(bytes(8 << 20)) * 12)
    tracemalloc.start()
    with fetch_image(str(tmp_path / "disk"), None) as image:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert image.size == 96 << 20
    assert peak < 48 << 20


def test_unpacking_stops_at_the_limit(pack, tmp_path, monkeypatch):
    monkeypatch.setattr(fetch, "MAX_IMAGE_SIZE", 1 << 20)
    (tmp_path / "disk").write_bytes(pack(DISK) * 40)
    with pytest.raises(KilnError, match="which is the limit"):
        content(tmp_path / "disk")


def test_an_oversize_local_file_is_refused_unread(tmp_path):
    qemu_img("create", "-f", "raw", tmp_path / "disk", "129G")
    with pytest.raises(KilnError, match="larger than 128 GiB"):
        content(tmp_path / "disk")


@pytest.mark.parametrize("options", [[], ["-c"], ["-o", "compat=0.10"], ["-o", "extended_l2=on"]])
def test_a_local_qcow2_is_used_in_place_unless_truncated(tmp_path, options):
    raw, qcow2 = tmp_path / "raw", tmp_path / "disk.img"
    raw.write_bytes(random.Random(2).randbytes(1 << 18).hex().encode())
    qemu_img("convert", "-O", "qcow2", *options, raw, qcow2)
    with fetch_image(str(qcow2), sha256(qcow2.read_bytes())) as image:
        assert (image.path, image.format, image.virtual_size) == (str(qcow2), "qcow2", 1 << 19)
    os.truncate(qcow2, qcow2.stat().st_size - 150_000)
    with pytest.raises(KilnError, match="is truncated"):
        content(qcow2)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("-f qcow2 -F raw -b {other}", "names a backing file"),
        ("-f qcow2 -o data_file={other}", "names a data file"),
        ("-f vmdk", "VMDK"),
        ("-f vdi", "VDI"),
        ("-f vpc", "Hyper-V"),
    ],
)
def test_an_unsafe_or_foreign_disk_is_refused(tmp_path, options, complaint):
    (tmp_path / "other").write_bytes(bytes(1 << 20))
    qemu_img("create", *options.format(other=tmp_path / "other").split(), tmp_path / "disk", "1M")
    with pytest.raises(KilnError, match=complaint):
        content(tmp_path / "disk")


def test_an_iso_is_recognised_unless_truncated(tmp_path):
    iso = tmp_path / "installer"
    iso.write_bytes(build_iso({"readme": "hello"}))
    with fetch_image(str(iso), None) as image:
        assert image.format == "iso"
    os.truncate(iso, iso.stat().st_size - 1)
    with pytest.raises(KilnError, match="is truncated"):
        content(iso)


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"\n<!DOCTYPE html><p>Log in", "an HTML or XML page"),
        (gzip.compress(b"<html>", mtime=0), "an HTML or XML page"),
        (b'{"error": "no"}', "JSON"),
        (b"", "is empty"),
    ],
)
def test_a_page_in_place_of_an_image_is_named_before_the_checksum(server, body, complaint):
    server.files["/disk"] = body
    with pytest.raises(KilnError, match=complaint):
        content(f"{server.url}/disk", sha256(DISK))


def test_a_wrong_checksum_shows_both_digests(server):
    server.files["/disk"] = DISK
    with pytest.raises(KilnError, match=f"expected sha256:{'0' * 64}, got {sha256(DISK)}"):
        content(f"{server.url}/disk", "0" * 64)


@pytest.mark.parametrize(("etag", "last_range"), [(None, None), ('"v1"', "bytes=1100-")])
def test_a_broken_download_carries_on(server, etag, last_range):
    server.files["/disk"], server.etag = DISK, etag
    server.faults = [{"cut": 1000}, {"status": 503}, {"cut": 100}]
    assert content(f"{server.url}/disk") == DISK
    assert server.requests[-1] == ("/disk", last_range)


def test_a_file_that_changes_between_attempts_is_not_spliced(server):
    server.files["/disk"] = DISK
    server.faults = [{"cut": 1000, "body": b"x" * 5000}]
    with pytest.raises(KilnError, match="changed while"):
        content(f"{server.url}/disk")


@pytest.mark.parametrize("body", [DISK, gzip.compress(DISK)], ids=["plain", "packed"])
def test_a_download_that_always_breaks_off_fails(server, body):
    server.files["/disk"] = body
    server.faults = [{"cut": 2000}] * 3
    with pytest.raises(KilnError, match=r"3 attempts.*closed \d+ bytes before the end"):
        content(f"{server.url}/disk", retries=2)


def test_a_missing_file_is_not_retried_and_credentials_are_not_shown(server):
    url = server.url.replace("//", "//user:hunter2@")
    with pytest.raises(KilnError, match="answered 404") as raised:
        content(f"{url}/disk?signature=hunter2")
    assert len(server.requests) == 1
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("listening", "complaint"), [(False, "refused"), (True, "timed out")])
def test_a_dead_server_is_reported(server, listening, complaint):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        if listening:
            dead.listen()
        with pytest.raises(KilnError, match=f"Cannot download.*{complaint}"):
            content(f"http://127.0.0.1:{dead.getsockname()[1]}/disk", timeout=0.1, retries=1)


def test_certificates_are_verified_by_default(server, tmp_path):
    pem = tmp_path / "server.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    subprocess.run([*request.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.files["/disk"] = DISK
    url = f"{server.url.replace('http', 'https')}/disk"
    with pytest.raises(KilnError, match="certificate is not trusted"):
        content(url)
    assert content(url, validate_certs=False) == DISK


def test_the_environments_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    url = f"{server.url}/disk"
    server.files[url] = DISK  # Only a request to a proxy names the whole URL.
    assert content(url) == DISK


def test_bad_places_are_named(server, tmp_path):
    server.files["/disk"] = DISK
    with pytest.raises(KilnError, match=r"Cannot read .*missing: No such file"):
        content(tmp_path / "missing")
    with pytest.raises(KilnError, match=r"Cannot store .* in .*missing"):
        content(f"{server.url}/disk", scratch_dir=str(tmp_path / "missing"))
    with pytest.raises(KilnError, match="not a valid URL"):
        content(f"{server.url}/my disk")


def test_download_keeps_the_bytes_and_replaces_only_with_a_verified_file(server, tmp_path):
    packed = server.files["/tool.gz"] = gzip.compress(DISK)
    dest = tmp_path / "bin" / "tool"
    assert download(f"{server.url}/tool.gz", dest, sha256(packed), mode=0o755) == sha256(packed)
    server.files["/tool.gz"] = b"tampered"
    with pytest.raises(KilnError, match="Wrong checksum"):
        download(f"{server.url}/tool.gz", dest, sha256(packed))
    assert (dest.read_bytes(), dest.stat().st_mode & 0o777) == (packed, 0o755)
    assert list(dest.parent.iterdir()) == [dest]

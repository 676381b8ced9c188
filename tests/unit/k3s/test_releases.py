"""Versions and binaries, from a release server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s import releases

from tests.standins.k3s import binary
from tests.unit.k3s.runs import run_of

VERSION = "v1.36.3+k3s1"
RELEASE = "/download/v1.36.3%2Bk3s1"


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_response(302 if self.path == "/stable" else 200 if self.path in server.files else 404)
            self.send_header("Location", f"/releases/tag/{VERSION}")
            self.end_headers()
            self.wfile.write(server.files.get(self.path, b""))

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        server.run = run_of(tmp_path, k3s_release_url=f"{url}/download", k3s_channel_url=f"{url}/stable")
        sums = f"{'0' * 64}  k3s-airgap-images-arm64.tar\n{hashlib.sha256(b'arm').hexdigest()}  k3s-arm64\n"
        server.files = {f"{RELEASE}/k3s-arm64": b"arm", f"{RELEASE}/sha256sum-arm64.txt": sums.encode()}
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_channels_binary_is_downloaded_once(server):
    for _ in range(2):
        file = releases.release_binary(server.run, releases.founding_version(server.run), "aarch64")
    assert file.read_bytes() == b"arm"
    assert sorted(server.requests) == [f"{RELEASE}/k3s-arm64", f"{RELEASE}/sha256sum-arm64.txt", "/stable"]


def test_a_wrong_checksum_keeps_nothing(server, tmp_path):
    server.files[f"{RELEASE}/k3s-arm64"] = b"tampered"
    with pytest.raises(KilnError, match="checksum"):
        releases.release_binary(server.run, VERSION, "aarch64")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_a_missing_release_says_how_to_do_without(server):
    with pytest.raises(KilnError, match=r"404.*k3s_binary"):
        releases.release_binary(server.run, VERSION, "x86_64")


def test_a_given_binary_tells_its_version_and_must_agree_with_k3s_version(tmp_path):
    file = binary.write(tmp_path / "downloaded", VERSION)
    file.chmod(0o644)
    assert releases.inventory_version(run_of(tmp_path, k3s_binary=str(file))) == VERSION
    with pytest.raises(KilnError, match="make it and k3s_version agree"):
        releases.inventory_version(run_of(tmp_path, k3s_binary=str(file), k3s_version="v1.35.0"))


def test_a_binary_for_another_machine_needs_k3s_version(tmp_path):
    (tmp_path / "foreign").write_bytes(b"\x7fELF")
    with pytest.raises(KilnError, match="or set k3s_version"):
        releases.inventory_version(run_of(tmp_path, k3s_binary="foreign"))
    assert releases.inventory_version(run_of(tmp_path, k3s_binary="foreign", k3s_version=VERSION)) == VERSION

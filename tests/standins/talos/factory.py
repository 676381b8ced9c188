"""A stand-in for the Image Factory. Like the real one, it serves a schematic's images only once that is registered."""

import hashlib
import json
import re
import threading
import time
from contextlib import ExitStack, nullcontext, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

IMAGE = re.compile(
    r"/image/(?P<schematic>\w{64})/(?P<version>v[\d.]+)/nocloud-(amd64|arm64)(-secureboot)?\.(?P<format>qcow2|iso)"
)
INSTALLER = re.compile(r"/v2/(nocloud|metal)-installer(-secureboot)?/(?P<schematic>\w{64})/manifests/v[\d.]+")
EXTENSIONS = re.compile(r"/version/v[\d.]+/extensions/official")
OFFICIAL = "btrfs i915 intel-ucode iscsi-tools qemu-guest-agent util-linux-tools"


def schematic_id(schematic):
    """The SHA-256 of the schematic as Go's YAML library writes it: with four spaces, and lists indented."""

    class GoDumper(yaml.SafeDumper):
        def increase_indent(self, flow=False, indentless=False):
            return super().increase_indent(flow, False)

    return hashlib.sha256(
        yaml.dump(schematic, Dumper=GoDumper, indent=4, sort_keys=False).replace("-   ", "- ").encode()
    ).hexdigest()


class ImageFactory(ExitStack):
    """`images` holds the content to serve, by format. `downloads` lists the schematic, version and format of each."""

    def __init__(self, images, namespace=None):
        super().__init__()
        self.images = images
        self.schematics = {schematic_id({"customization": {}})}
        self.downloads = []
        self.requests = 0
        self.build_seconds = 0
        self._builds = {}
        self._port = 0
        self.mirror(namespace)
        self.url = f"http://127.0.0.1:{self._port}"

    def build(self, path):
        """The first request starts the build, which goes on without it. Each request waits for its end."""
        time.sleep(max(self._builds.setdefault(path, time.monotonic() + self.build_seconds) - time.monotonic(), 0))

    @property
    def built(self):
        return [path for path, end in self._builds.items() if end <= time.monotonic()]

    def mirror(self, namespace):
        """Also answer at the same URL on that namespace's loopback."""
        with namespace.entered() if namespace else nullcontext():
            server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", self._port), _Handler))
        server.factory, self._port = self, server.server_port
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        self.callback(server.shutdown)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        identity = schematic_id(yaml.safe_load(self.rfile.read(int(self.headers["Content-Length"]))))
        if self.path != "/schematics":
            self.send_error(404)
            return
        self.server.factory.schematics.add(identity)
        self._send(201, json.dumps({"id": identity}).encode())

    def do_HEAD(self):
        asset = IMAGE.fullmatch(self.path) or INSTALLER.fullmatch(self.path)
        if not asset or asset["schematic"] not in self.server.factory.schematics:
            self.send_error(404)
            return
        self.server.factory.build(self.path)
        with suppress(ConnectionError):
            self._send(200, b"")

    def do_GET(self):
        factory, image = self.server.factory, IMAGE.fullmatch(self.path)
        if EXTENSIONS.fullmatch(self.path):
            self._send(200, json.dumps([{"name": f"siderolabs/{name}"} for name in OFFICIAL.split()]).encode())
            return
        if self.path.removeprefix("/schematics/") in factory.schematics:
            self._send(200, b"")
            return
        if not image or image["schematic"] not in factory.schematics:
            self.send_error(402 if self.path.endswith(".sha256") else 404)
            return
        factory.build(self.path)
        factory.downloads.append(image.group("schematic", "version", "format"))
        self._send(200, factory.images[image["format"]])

    def _send(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        self.server.factory.requests += 1

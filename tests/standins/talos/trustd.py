"""A worker has no CA keys: its API stays shut until a control-plane node has signed its certificates."""

import json
import threading
import time
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.standins.kubernetes.client import ApiError, Client
from tests.standins.kubernetes.pki import Credential
from tests.standins.talos import network

PORT = 50001


def serve_trustd(node):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            # Without the discovery service, a worker finds the control plane only once there is a cluster.
            if request["token"] != node.config.machine["token"] or not (node.services and node.services.etcd.has_data):
                self.send_error(403)
                return
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(_issue(node.config, request)).encode())

        def log_message(self, *_):
            pass

    threading.Thread(target=ThreadingHTTPServer(("", PORT), Handler).serve_forever, daemon=True).start()


def request_credentials(node):
    config = node.config
    hosts = [*network.addresses(), node.hostname, *config.get("machine.certSANs", [])]
    request = {"token": config.machine["token"], "hostname": node.hostname, "hosts": hosts}
    issued = _issue(config, request) if config.control_plane else _ask_control_plane(node, request)
    return {purpose: Credential(**credential) for purpose, credential in issued.items()}


def _ask_control_plane(node, request):
    while True:
        for peer in node.peers():
            try:
                if peer["control_plane"]:
                    return Client(f"http://{peer['etcd']}:{PORT}", timeout=2).post("/", request)
            except ApiError:
                continue
        time.sleep(1)


def _issue(config, request):
    return {
        "api": asdict(config.authority("machine").issue("apid", hosts=request["hosts"])),
        "kubelet": asdict(config.authority("cluster").issue(f"system:node:{request['hostname']}", ["system:masters"])),
    }

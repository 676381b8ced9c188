"""Port 6443: k3s's own endpoints, and behind them the real kube-apiserver."""

import base64
import hashlib
import http.client
import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from tests.standins.kubernetes.client import ApiError
from tests.standins.kubernetes.kubelet import NODES
from tests.standins.kubernetes.pki import trusting

SECRETS = "/api/v1/namespaces/kube-system/secrets"
ROTATIONS = [f"/v1-k3s/{name}" for name in ("token", "cert/cacerts", "encrypt/status", "encrypt/config")]
RELAYED = ("Accept", "Content-Type", "Retry-After", "User-Agent")


class Supervisor(ThreadingHTTPServer):
    address_family = socket.AF_INET6
    request_queue_size = 64

    def __init__(self, k3s):
        super().__init__(("::", int(k3s.config.text("https-listen-port", "6443"))), Handler)
        self.k3s = k3s
        hosts = ["127.0.0.1", "localhost", k3s.config.node_name, *k3s.config.addresses, *k3s.config.items("tls-san")]
        self.tls = k3s.server_ca.issue("k3s", hosts=hosts).load_into(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        self.tls.load_verify_locations(cadata=k3s.client_ca.cert)
        self.tls.verify_mode = ssl.CERT_OPTIONAL
        self.upstream_tls = trusting(k3s.server_ca.cert, k3s.client_ca.issue("system:k3s", ["system:masters"]))
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def server_bind(self):
        """Both families, and without the look-up of this host's name."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        self.socket.bind(self.server_address)

    def finish_request(self, request, client_address):
        try:
            with self.tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        except (OSError, http.client.HTTPException):
            return


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def log_message(self, *_):
        pass

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            answer = self.answer(self.server.k3s, urlsplit(self.path).path)
        except ApiError as error:
            answer = 503, str(error)
        if answer is None:
            self.relay()
            return
        status, content = answer
        is_text = isinstance(content, str)
        data = (content if is_text else json.dumps(content)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if is_text else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def answer(self, k3s, path):
        """k3s's own answer, or None for a request that is the apiserver's."""
        if path in ("/ping", "/cacerts"):
            return 200, "pong" if path == "/ping" else k3s.server_ca.cert
        role = self.token_role(k3s)
        if path in ("/db/info", "/v1-k3s/server-bootstrap", *ROTATIONS) and role != "server":
            return 401, "not authorized"
        if path == "/v1-k3s/config" and role != "node":
            return 403, "forbidden"
        if not role and not self.connection.getpeercert():
            return 401, "not authorized"
        if path in ROTATIONS:
            return k3s.rotations.answer(path, self.body)
        if path == "/db/info":
            return (200, {"members": k3s.etcd.members()}) if k3s.member else (404, "no managed etcd")
        if path == "/v1-k3s/server-bootstrap":
            return 200, k3s.bootstrap
        if path == "/v1-k3s/config":
            return 200, k3s.config.served
        if path == "/v1-k3s/apiservers":
            servers = k3s.api.admin.get(f"{NODES}?labelSelector=node-role.kubernetes.io/control-plane")["items"]
            addresses = [address for node in servers for address in node["status"].get("addresses", [])[:1]]
            return 200, [f"{address['address']}:{self.server.server_address[1]}" for address in addresses]
        if path == "/v1-k3s/client-kubelet.crt":
            return self.enrol(k3s, self.headers["k3s-Node-Name"], self.headers["k3s-Node-Password"])
        return None if self.connection.getpeercert() else (403, "forbidden")

    def token_role(self, k3s):
        given = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        server, agent = k3s.token.password, k3s.agent_token.password
        return {f"node:{agent}": "node", f"node:{server}": "node", f"server:{server}": "server"}.get(given)

    @staticmethod
    def enrol(k3s, name, password):
        secret = f"{name}.node-password.k3s"
        data = {"hash": base64.b64encode(hashlib.sha256(password.encode()).digest()).decode()}
        k3s.api.admin.create(SECRETS, {"metadata": {"name": secret}, "data": data})
        if k3s.api.admin.get(f"{SECRETS}/{secret}")["data"] != data:
            return 403, "Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' differ"
        # In system:masters, since the node authorizer and its admission plugin do not run here.
        return 200, vars(k3s.client_ca.issue(f"system:node:{name}", ["system:masters"]))

    def relay(self):
        if self.upstream is None:
            address = urlsplit(self.server.k3s.api.url).netloc
            self.upstream = http.client.HTTPSConnection(address, context=self.server.upstream_tls)
        subject = [pair for name in self.connection.getpeercert()["subject"] for pair in name]
        identity = {"commonName": "Impersonate-User", "organizationName": "Impersonate-Group"}
        self.upstream.putrequest(self.command, self.path)
        for header, value in [*_relayed(self.headers), *((identity[key], value) for key, value in subject)]:
            self.upstream.putheader(header, value)
        self.upstream.putheader("Content-Length", len(self.body))
        self.upstream.endheaders(self.body)
        with self.upstream.getresponse() as response:
            self.send_response(response.status)
            for header, value in [*_relayed(response.headers), ("Transfer-Encoding", "chunked")]:
                self.send_header(header, value)
            self.end_headers()
            while chunk := response.read1(65536):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")


def _relayed(headers):
    return [(name, headers[name]) for name in RELAYED if name in headers]

"""The HTTPS front: certificates, request bodies and the shape of replies."""

import contextlib
import datetime
import hashlib
import ipaddress
import json
import re
import socket
import socketserver
import ssl
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from .errors import ApiError

UPLOAD_ORDER = ("content", "checksum-algorithm", "checksum", "filename")


def make_certificates(folder, address):
    """Write a private CA and a certificate signed by it, as a node has. Return the certificate's fingerprint.

    Like most nodes' CAs, this one has no keyUsage, so it fails strict X.509 checks.
    """
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)

    def certificate(subject, subject_key, extension):
        return (
            x509.CertificateBuilder(
                issuer_name=x509.Name.from_rfc4514_string("CN=Proxmox Virtual Environment"),
                subject_name=x509.Name.from_rfc4514_string(f"CN={subject}"),
                public_key=subject_key.public_key(),
                serial_number=x509.random_serial_number(),
                not_valid_before=now - datetime.timedelta(days=1),
                not_valid_after=now + datetime.timedelta(days=30),
            )
            .add_extension(extension, critical=False)
            .sign(ca_key, hashes.SHA256())
        )

    pem = serialization.Encoding.PEM
    ca = certificate("Proxmox Virtual Environment", ca_key, x509.BasicConstraints(ca=True, path_length=None))
    leaf = certificate("pve", key, x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "pve-root-ca.pem").write_bytes(ca.public_bytes(pem))
    (folder / "pve-ssl.pem").write_bytes(leaf.public_bytes(pem) + private)
    return hashlib.sha256(leaf.public_bytes(serialization.Encoding.DER)).digest().hex(":").upper()


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128
    #: A reverse proxy writes its own status line.
    keeps_reasons = True

    def __init__(self, address, certificate, dispatch):
        self.dispatch = dispatch
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate)
        super().__init__(address, Handler)

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Clients that distrust the certificate, or are killed, hang up at any point.
        with contextlib.suppress(OSError), self.tls.wrap_socket(request, server_side=True) as connection:
            Handler(connection, client_address, self)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        url = urlsplit(self.path)
        try:
            parameters, upload = self.read_body()
            parameters.update(parse_qsl(url.query, keep_blank_values=True))
            path = url.path.removeprefix("/api2/json")
            reply = self.server.dispatch(self.command, path, self.headers.get("Authorization", ""), parameters, upload)
            self.answer(200, "OK", reply)
        except ApiError as error:
            reply = {
                "data": None,
                "message": error.message + "\n",
                **({"errors": error.errors} if error.errors else {}),
            }
            self.answer(error.status, error.message.splitlines()[0], reply)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def read_body(self):
        if "chunked" in self.headers.get("Transfer-Encoding", ""):
            while self.rfile.readline() not in (b"\r\n", b""):
                pass
            raise ApiError("chunked transfer encoding not supported", 501)
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        if body and self.command not in ("POST", "PUT"):
            raise ApiError(f"Unexpected content for method '{self.command}'", 501)
        if boundary := re.search(r"multipart/form-data; boundary=(.+)", self.headers.get("Content-Type", "")):
            return _read_upload(body, boundary[1].encode())
        return dict(parse_qsl(body.decode(), keep_blank_values=True)), None

    def answer(self, status, reason, reply):
        body = json.dumps(reply).encode()
        self.send_response(status, reason.encode("ascii", "replace").decode() if self.server.keeps_reasons else None)
        self.send_header("Content-Type", "application/json;charset=UTF-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        """Requests are recorded by the cluster instead."""


def _read_upload(body, boundary):
    """Proxmox reads the parts in one fixed order, and drops any that comes out of turn."""
    parameters, upload, expected = {}, None, list(UPLOAD_ORDER)
    for part in body.split(b"--" + boundary)[1:-1]:
        head, _, content = part[:-2].partition(b"\r\n\r\n")
        name = re.search(rb' name="([^"]*)"', head)[1].decode()
        if name not in expected:
            continue
        expected = expected[expected.index(name) + 1 :]
        if name == "filename":
            parameters[name], upload = re.search(rb'filename="([^"]*)"', head)[1].decode(), content
        else:
            parameters[name] = content.decode()
    return parameters, upload

"""A small client of the Kubernetes API that turns to whichever server answers."""

from __future__ import annotations

import http.client
import json
import socket
import ssl
import tempfile
import threading
from collections.abc import Mapping
from contextlib import ExitStack, closing
from http import HTTPStatus
from typing import Any

from ...module_utils.errors import KilnError
from ..model.machine import Machine
from ..model.run import Run
from ..nodes.ssh import tunnel
from ..nodes.waiting import GaveUp, NotYet, for_each, wait_for
from .credentials import Credentials
from .kubeconfig import API_PORT, api_url

Json = dict[str, Any]

_CONNECT_TIMEOUT = 3
_REPLY_TIMEOUT = 10
# Long enough for etcd to elect a leader.
_PATIENCE = 30


class Unavailable(NotYet):
    """No server gave an answer."""


class Refused(KilnError):
    """A server said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Api(ExitStack):
    """Talks to the servers themselves, so it needs no VIP or load balancer. Closing it ends its tunnels."""

    def __init__(self, run: Run, credentials: Credentials, port: int = API_PORT) -> None:
        super().__init__()
        # Those that are about to leave are asked last.
        running = [server for server in run.control_plane if server.running and server.address]
        self.servers = sorted(running, key=lambda server: server.leaving)
        self.credentials = credentials
        self.port = port
        self._routes: dict[str, tuple[str, int]] = {}
        self._lock = threading.Lock()
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(cadata=credentials.server_ca)
        self._anonymous_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._anonymous_tls.load_verify_locations(cadata=credentials.server_ca)
        with tempfile.NamedTemporaryFile("w", dir=run.scratch_dir) as file:
            print(credentials.cert, credentials.key, sep="\n", file=file, flush=True)
            self._tls.load_cert_chain(file.name)

    def get(self, path: str) -> Json:
        return self.request("GET", path)

    def find(self, path: str) -> Json | None:
        return self.request_unless(HTTPStatus.NOT_FOUND, "GET", path)

    def items(self, path: str) -> list[Json]:
        return list(self.get(path)["items"])

    def request_unless(self, status: int, method: str, path: str, body: Json | None = None) -> Json | None:
        """None where the answer is `status`."""
        try:
            return self.request(method, path, body)
        except Refused as refusal:
            if refusal.status != status:
                raise
        return None

    def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        headers: Mapping[str, str] | None = None,
        patience: float = _PATIENCE,
    ) -> Json:
        """A PATCH is a JSON merge patch, unless `headers` differ. An Authorization replaces the certificate."""

        def ask_any() -> Json:
            errors = []
            for server in self.servers:
                try:
                    text = self._exchange(server, server.address or "", method, path, body, headers or {})
                except Unavailable as error:
                    errors.append(f"{server.name}: {error}")
                    continue
                self.servers = sorted(self.servers, key=lambda other: other is not server)
                return dict(json.loads(text))
            raise Unavailable("; ".join(errors) or "no control-plane node is running")

        try:
            return wait_for("the Kubernetes API", ask_any, timeout=patience)
        except Refused:
            raise
        except KilnError as error:
            if isinstance(error, GaveUp) and not patience:
                raise error.last from None
            raise Unavailable(str(error)) from None

    def ask(self, server: Machine, path: str, authorization: str, *, put: Json | None = None) -> Json:
        """One server's own answer, with no second try."""
        method, headers = "PUT" if put else "GET", {"Authorization": authorization}
        return dict(json.loads(self._exchange(server, server.address or "", method, path, put, headers) or "{}"))

    def way_in(self) -> tuple[str, str]:
        """For another program: the URL of the server that answered last, and the name in its certificate."""
        address = self.servers[0].address or ""
        return api_url(*self._route(self.servers[0], address)), address

    def check_ready(self, server: Machine, address: str | None = None) -> None:
        """Raise Unavailable unless the server, or `address` on its network, is ready. That includes its etcd."""
        try:
            self._exchange(server, address or server.address or "", "GET", "/readyz", None, {})
        except Refused as refusal:
            raise Unavailable(str(refusal)) from None

    def health(self) -> tuple[list[Machine], dict[str, str]]:
        """The servers that are ready now, and by name why the other running ones are not."""
        ready, errors = for_each("the API servers", self.servers, self.check_ready)
        self.servers = sorted(self.servers, key=lambda server: server.name not in ready)
        return [server for server in self.servers if server.name in ready], errors

    def wait_until_ready(self, timeout: float) -> list[Machine]:
        """The servers that are ready, once there is one."""

        def some_ready() -> list[Machine]:
            ready, errors = self.health()
            if not ready:
                raise NotYet(describe_errors(errors))
            return ready

        if not self.servers:
            raise KilnError("no control-plane node is running; start one with vm_state: running")
        return wait_for("the Kubernetes API", some_ready, timeout=timeout)

    def _route(self, server: Machine, address: str) -> tuple[str, int]:
        with self._lock:
            if address not in self._routes:
                self._routes[address] = self.enter_context(tunnel(server.jump, address, self.port))
            return self._routes[address]

    def _exchange(
        self, server: Machine, address: str, method: str, path: str, body: Json | None, given: Mapping[str, str]
    ) -> str:
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        headers |= {name: value for name, value in given.items() if value}
        tls = self._anonymous_tls if "Authorization" in headers else self._tls
        try:
            with (
                socket.create_connection(self._route(server, address), _CONNECT_TIMEOUT) as stream,
                closing(http.client.HTTPConnection(address, self.port)) as connection,
            ):
                stream.settimeout(_REPLY_TIMEOUT)
                connection.sock = tls.wrap_socket(stream, server_hostname=address)
                connection.request(method, path, None if body is None else json.dumps(body), headers)
                response = connection.getresponse()
                text = response.read().decode(errors="replace")
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"{address}, port {self.port}: {error}") from None
        if response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise Unavailable(_reason(text))
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise Refused(response.status, _reason(text))
        return text


def describe_errors(errors: Mapping[str, str], separator: str = "; ") -> str:
    return separator.join(f"{name}: {error}" for name, error in errors.items())


def _reason(text: str) -> str:
    """The gist of a Status object, or of a health check's report."""
    try:
        status = json.loads(text)
        return " ".join([status["message"], *(c["message"] for c in status.get("details", {}).get("causes", []))])
    except (ValueError, KeyError, TypeError):
        return ", ".join(line for line in text.splitlines() if not line.startswith("[+]"))

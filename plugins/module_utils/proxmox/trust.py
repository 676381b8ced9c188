"""TLS towards Proxmox: a CA, the system's store, or a pinned certificate."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import ssl
import warnings
from collections.abc import Mapping
from typing import Any
from urllib.parse import SplitResult

from requests.adapters import HTTPAdapter
from urllib3.exceptions import InsecureRequestWarning
from urllib3.util.ssl_ import create_urllib3_context

from ..errors import KilnError


def verification(options: Mapping[str, Any]) -> bool | str:
    """What `requests` should verify the chain against. A pinned certificate needs no chain."""
    if options["fingerprint"]:
        if not re.fullmatch(r"[0-9a-fA-F]{64}", options["fingerprint"].replace(":", "")):
            raise KilnError("the fingerprint is not a SHA-256; give the 32 hex pairs that `pvenode cert info` prints")
        return False
    if not options["validate_certs"]:
        warnings.filterwarnings("ignore", category=InsecureRequestWarning)
        return False
    if options["ca_file"] and not os.path.isfile(options["ca_file"]):
        raise KilnError(f"there is no CA file {options['ca_file']}; copy /etc/pve/pve-root-ca.pem from a node")
    return options["ca_file"] or ssl.get_default_verify_paths().cafile or True


class Adapter(HTTPAdapter):
    """Checks the pinned fingerprint in the handshake, so the token never goes to another server."""

    def __init__(self, options: Mapping[str, Any], connections: int) -> None:
        self._tls: dict[str, Any] = {}
        if options["fingerprint"]:
            self._tls = {"assert_fingerprint": options["fingerprint"]}
        elif options["validate_certs"]:
            self._tls = {"ssl_context": _context_for_proxmoxs_ca()}
        super().__init__(pool_maxsize=connections)

    def init_poolmanager(self, connections: int, maxsize: int, block: bool = False, **options: Any) -> None:
        super().init_poolmanager(connections, maxsize, block, **options, **self._tls)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options, **self._tls)


def _context_for_proxmoxs_ca() -> ssl.SSLContext:
    """Verifies the chain and the name. Python 3.13 would also demand a keyUsage, which pve-root-ca.pem often lacks."""
    context = create_urllib3_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "verify_message", None) or getattr(error, "strerror", None) or str(error)


def explain(error: Exception, url: SplitResult) -> str | None:
    """The advice for a certificate that was refused, or None for any other failure."""
    shown = f"the certificate of {url.geturl()}"
    if "Fingerprints did not match" in str(error):
        return (
            f"{shown} is not the pinned one: its fingerprint is {_fingerprint(url)}; "
            "if `pvenode cert info` on the node shows the same, update proxmox_fingerprint"
        )
    if re.search("CERTIFICATE_VERIFY_FAILED|CertificateError|doesn't match", str(error)):
        return (
            f"{shown} is not trusted ({root_cause(error)}); if `pvenode cert info` on the node shows the same "
            f"fingerprint, set proxmox_fingerprint: '{_fingerprint(url)}', or give its CA as proxmox_ca_file"
        )
    return None


def _fingerprint(url: SplitResult) -> str:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    try:
        plain = socket.create_connection((url.hostname, url.port or 443), timeout=10)
        with plain, context.wrap_socket(plain, server_hostname=url.hostname) as connection:
            certificate = connection.getpeercert(binary_form=True) or b""
    except OSError:
        return "FINGERPRINT"
    return hashlib.sha256(certificate).digest().hex(":").upper()

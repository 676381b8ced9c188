"""Stream the bytes of a URL or a local file, carrying on after a broken connection."""

from __future__ import annotations

import http.client
import posixpath
import re
import ssl
import time
import urllib.error
import urllib.parse
import zlib
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from ..errors import KilnError

CHUNK_SIZE = 1 << 20
FIRST_RETRY_DELAY = 0.5
_PASSING_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
NETWORK_ERRORS = (OSError, http.client.HTTPException, ValueError)


@dataclass(frozen=True)
class Transport:
    """How to download. Proxies come from the environment: http_proxy, https_proxy and no_proxy."""

    validate_certs: bool = True
    timeout: float = 30
    retries: int = 3


def is_url(source: str) -> bool:
    return source.lower().startswith(("http://", "https://"))


def is_volume_id(source: str) -> bool:
    """Whether it names a file that is on a hypervisor's storage already, such as `local:iso/talos.iso`."""
    return re.match(r"[\w.-]+:\w+/", source) is not None


def file_name(source: str) -> str:
    """The name under which a checksum list knows `source`."""
    path = urllib.parse.unquote(urllib.parse.urlsplit(source).path) if is_url(source) else source
    return posixpath.basename(path)


def printable(source: str) -> str:
    """`source` without the password or signed query that a URL may carry."""
    if not is_url(source):
        return source
    parts = urllib.parse.urlsplit(source)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def read_chunks(source: str, transport: Transport) -> Generator[bytes, None, None]:
    """Yield all of `source`, in chunks of CHUNK_SIZE unless the end or a broken connection cuts one short."""
    if is_url(source):
        return _Download(source, transport).chunks()
    if "://" in source:
        raise KilnError(f"Cannot read {source.partition('://')[0]}:// sources. Give an http(s) URL or a file's path.")
    return _read_file(source)


def request(url: str, transport: Transport, **options: Any) -> Any:
    """The response to one request. A failure is one of NETWORK_ERRORS."""
    # Slow to import, and most runs download nothing.
    from ansible.module_utils.urls import ConnectionError as UrlConnectionError
    from ansible.module_utils.urls import open_url

    try:
        return open_url(
            url,
            http_agent="kiln",
            timeout=transport.timeout,
            validate_certs=transport.validate_certs,
            decompress=False,  # Checksums cover the bytes as served.
            unredirected_headers=["Authorization"],
            **options,
        )
    except UrlConnectionError as error:
        raise ConnectionError(str(error)) from error


def _read_file(path: str) -> Generator[bytes, None, None]:
    try:
        with open(path, "rb") as file:
            while chunk := file.read(CHUNK_SIZE):
                yield chunk
    except OSError as error:
        raise KilnError(f"Cannot read {path}: {error.strerror}.") from error


class _Download:
    """One download. It remembers what it has handed on, so a retry continues where the last attempt broke off."""

    def __init__(self, url: str, transport: Transport) -> None:
        self._url = url
        self._transport = transport
        self._received = 0
        self._received_crc = 0
        self._etag: str | None = None

    def chunks(self) -> Generator[bytes, None, None]:
        attempts = 0
        while True:
            attempts += 1
            try:
                yield from self._attempt()
                return
            except NETWORK_ERRORS as error:
                if attempts > self._transport.retries or not _may_pass(error):
                    tried = f" ({attempts} attempts)" if attempts > 1 else ""
                    raise KilnError(f"Cannot download {printable(self._url)}{tried}: {_explain(error)}") from error
            time.sleep(FIRST_RETRY_DELAY * 2 ** (attempts - 1))

    def _attempt(self) -> Generator[bytes, None, None]:
        with closing(self._request()) as response:
            if not self._is_continuation(response):
                self._skip_received(response)
                etag = response.headers.get("ETag", "W/")
                self._etag = None if etag.startswith("W/") else etag
            while chunk := response.read(CHUNK_SIZE):
                self._received += len(chunk)
                self._received_crc = zlib.crc32(chunk, self._received_crc)
                yield chunk
            _require_complete(response)

    def _request(self) -> Any:
        resume = {"Range": f"bytes={self._received}-", "If-Range": self._etag} if self._received and self._etag else {}
        return request(self._url, self._transport, headers=resume)

    def _is_continuation(self, response: Any) -> bool:
        if response.status != http.client.PARTIAL_CONTENT:
            return False
        if not response.headers.get("Content-Range", "").startswith(f"bytes {self._received}-"):
            raise KilnError(f"Cannot download {printable(self._url)}: the server sent a part that was not asked for.")
        return True

    def _skip_received(self, response: Any) -> None:
        """Pass over what an earlier attempt delivered, making sure that this is still the same file."""
        remaining, crc = self._received, 0
        while remaining and (chunk := response.read(min(remaining, CHUNK_SIZE))):
            remaining -= len(chunk)
            crc = zlib.crc32(chunk, crc)
        if remaining:
            _require_complete(response)
        if remaining or crc != self._received_crc:
            raise KilnError(f"{printable(self._url)} changed while it was being downloaded. Run again.")


def _require_complete(response: Any) -> None:
    # http.client reports an early close as an ordinary end, and leaves the shortfall in `length`.
    if response.length:
        raise http.client.HTTPException(f"the connection closed {response.length} bytes before the end")


def _cause(error: Exception) -> object:
    return error.reason if isinstance(error, urllib.error.URLError) else error


def _may_pass(error: Exception) -> bool:
    if isinstance(error, urllib.error.HTTPError):
        return error.code in _PASSING_STATUSES
    # A refused certificate and a malformed URL are both ValueErrors.
    return not isinstance(_cause(error), (ValueError, http.client.InvalidURL))


def _explain(error: Exception) -> str:
    if isinstance(error, urllib.error.HTTPError):
        return f"the server answered {error.code} {error.reason}. Check the URL."
    cause = _cause(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({cause.verify_message}). Add the issuer to the system's trust store."
    if isinstance(cause, (ValueError, http.client.InvalidURL)):
        return "this is not a valid URL. Write a space as %20, and percent-encode other special characters."
    return f"{cause}. Check the URL and the network; behind a proxy, set https_proxy."

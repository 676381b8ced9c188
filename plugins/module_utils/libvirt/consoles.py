"""Serial console logs. libvirt has no call for them, but a transient pool on their folder serves them as volumes."""

from __future__ import annotations

import posixpath
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .connection import find, libvirt
from .domain_xml import CONSOLE_FOLDER
from .pools import passing_pool
from .storage import describe_volume, download
from .xml import Element, attribute

CONSOLE_POOL = "kiln-consoles"

_TAIL_BYTES = 8192
_TAIL_LINES = 15
_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|.)|[\x00-\x08\x0b-\x1f\x7f]")


class Consoles:
    """A log is a convenience, so failing to reach one is never an error."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def tail(self, domain: Element) -> str:
        with suppress(libvirt.libvirtError), self._log(domain) as log:
            offset = max(describe_volume(CONSOLE_POOL, log).physical - _TAIL_BYTES, 0) if log else 0
            text = download(self._connection, log, offset=offset).decode(errors="replace") if log else ""
            lines = [line for line in _ESCAPES.sub("", text).splitlines() if line.strip()]
            return "\n".join(lines[-_TAIL_LINES:])
        return ""

    def delete(self, domain: Element) -> None:
        with suppress(libvirt.libvirtError), self._log(domain) as log:
            if log:
                log.delete()

    @contextmanager
    def _log(self, domain: Element) -> Iterator[Any]:
        folder, name = posixpath.split(attribute(domain, "devices/serial/log", "file"))
        with self._lock, passing_pool(self._connection, CONSOLE_POOL, CONSOLE_FOLDER) as pool:
            yield find(pool.storageVolLookupByName, name) if folder == CONSOLE_FOLDER else None

"""The connection to libvirt, and the options of the modules that use it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from ansible.module_utils.basic import missing_required_lib

from ..changes import Change, Kind
from ..errors import KilnError
from ..frame import Options, ResourcePlan
from ..marks import STANDALONE

try:
    import libvirt
except ImportError:
    libvirt = None

__all__ = ["libvirt"]

DEFAULT_URI = "qemu:///system"
URI_OPTION: Options = {"uri": {"type": "str", "default": DEFAULT_URI}}
OWNER_OPTION: Options = {"owner": {"type": "str", "default": STANDALONE}}
IN_USE_OPTION: Options = {"in_use": {"type": "str", "default": "fail", "choices": ["fail", "keep"]}}


def is_remote(uri: str) -> bool:
    return bool(urlsplit(uri).hostname)


def without_prompts(uri: str) -> str:
    """One for a password would hang the run."""
    parts = urlsplit(uri)
    if parts.scheme.endswith("+ssh") and "no_tty=" not in parts.query:
        return f"{uri}{'&' if parts.query else '?'}no_tty=1"
    return uri


def connect(uri: str) -> Any:
    if libvirt is None:
        raise KilnError(missing_required_lib("libvirt-python"))
    libvirt.registerErrorHandler(lambda context, error: None, None)  # Errors are raised; do not print them too.
    try:
        return libvirt.open(without_prompts(uri))
    except libvirt.libvirtError as error:
        raise KilnError(f"cannot connect to libvirt at {uri.partition('?')[0]}: {error}") from None


def libvirt_errors() -> tuple[type[Exception], ...]:
    return (libvirt.libvirtError,) if libvirt else ()


def find(lookup: Callable[[str], Any], name: str) -> Any:
    """The object that `lookup` knows by this name, or None."""
    missing = (
        libvirt.VIR_ERR_NO_DOMAIN,
        libvirt.VIR_ERR_NO_NETWORK,
        libvirt.VIR_ERR_NO_STORAGE_POOL,
        libvirt.VIR_ERR_NO_STORAGE_VOL,
    )
    try:
        return lookup(name)
    except libvirt.libvirtError as error:
        if error.get_error_code() in missing:
            return None
        raise


def still_needed(what: str, reason: str, in_use: str) -> ResourcePlan:
    """The plan for something that was to be deleted, but that something else depends on."""
    if in_use == "keep":
        return ResourcePlan(values={"kept": reason})
    return ResourcePlan([Change(what, "present", "absent", Kind.REFUSED, advice=reason)])

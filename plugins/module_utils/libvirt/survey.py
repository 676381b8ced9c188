"""Everything that a plan needs to know of a hypervisor, in one call."""

from __future__ import annotations

import os
import socket
from collections.abc import Collection
from dataclasses import asdict
from fnmatch import fnmatchcase
from importlib.util import find_spec
from typing import Any

from ..errors import KilnError
from ..marks import CLAIM_PREFIX
from .connection import connect, is_remote, libvirt
from .domains import read_domain
from .firewall import cut_off
from .host import available_memory, read_host, read_neighbours, read_routes, room_for
from .inspection import inspect
from .networks import read_networks
from .pools import describe_pool
from .storage import FILE_POOLS, files_of, list_volumes, refresh
from .xml import Element, parse, read_mark


def survey(
    uri: str, pools_to_refresh: Collection[str], folders: Collection[str] = (), others: Collection[str] = ()
) -> dict[str, Any]:
    """Never fails: a hypervisor that does not answer is an answer."""
    try:
        connection = connect(uri)
    except KilnError as error:
        return {"answered": False, "reason": str(error), "installed": _may_have_vms(uri)}
    try:
        found = _read(connection, uri, pools_to_refresh, folders, others)
        return {"answered": True, "has_pycdlib": bool(find_spec("pycdlib")), **found}
    except libvirt.libvirtError as error:
        return {"answered": False, "reason": str(error), "installed": True}


def _may_have_vms(uri: str) -> bool:
    """Client packages alone make /etc/libvirt. These folders come with the daemon, and outlast it while VMs do."""
    if is_remote(uri) or "socket=" in uri:
        return True
    hidden = os.path.isdir("/etc/libvirt") and not os.access("/etc/libvirt", os.X_OK)
    return hidden or os.path.isdir("/etc/libvirt/qemu") or os.path.isdir("/run/libvirt")


def _claims(connection: Any) -> list[str]:
    try:
        names = [handle.usageID() or "" for handle in connection.listAllSecrets()]
    except libvirt.libvirtError:  # Its daemon for secrets may be off.
        return []
    return [name for name in names if name.startswith(CLAIM_PREFIX)]


def _read(
    connection: Any, uri: str, pools_to_refresh: Collection[str], folders: Collection[str], others: Collection[str]
) -> dict[str, Any]:
    claims = _claims(connection)  # First: a run that ends during the survey must show in it.
    domains, definitions, asked = [], {}, []
    for handle in connection.listAllDomains():
        try:
            domain = read_domain(handle)
        except libvirt.libvirtError as error:
            if error.get_error_code() == libvirt.VIR_ERR_NO_DOMAIN:
                continue  # Deleted since it was listed.
            raise
        roots: list[Element] = [parse(document) for document in (domain.live, domain.config) if document]
        definitions[domain.name] = roots
        marked = roots[-1].find("metadata/{*}mark") is not None
        mark = read_mark(roots[-1])
        matches = any(fnmatchcase(domain.name, pattern) for pattern in others)
        domains.append(
            {
                "name": domain.name,
                "uuid": roots[-1].findtext("uuid"),
                "macs": sorted({mac.get("address", "") for root in roots for mac in root.iterfind("devices/*/mac")}),
                "owner": mark.owner if mark else None,
                "files": sorted(set().union(*map(files_of, roots))),
                "definition": asdict(domain) if marked or matches else None,
            }
        )
        if matches:
            asked.append((handle, domain))
    pools, volumes = [], []
    room = {} if is_remote(uri) else {folder: room_for(folder) for folder in folders}
    for handle in connection.listAllStoragePools():
        pools.append(pool := describe_pool(handle))
        if pool.active and pool.type in FILE_POOLS:
            if others or pool.name in pools_to_refresh:
                refresh(handle)
            volumes += list_volumes(handle)
            room[pool.path] = handle.info()[1::2]  # Its capacity, and what is available.
    networks = read_networks(connection, definitions).values()
    return {
        "host": asdict(read_host(connection, uri)),
        "free_memory": available_memory(connection),
        "routes": read_routes(uri),
        "interfaces": None if is_remote(uri) else sorted(name for _, name in socket.if_nameindex()),
        "pools": [asdict(pool) for pool in pools],
        "room": room,
        "inactive": [pool.name for pool in pools if pool.name in pools_to_refresh and not pool.active],
        "volumes": [vars(volume) for volume in volumes],
        "networks": [asdict(network) for network in networks],
        "cut_off": cut_off(uri, networks),
        "domains": domains,
        "claims": claims,
        "others": {domain.name: inspect(handle, domain, read_neighbours(uri)) for handle, domain in asked},
    }

"""Deletes the copies of a VM that a move left. Nothing goes that may be the very file which the VM uses."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ....module_utils.errors import KilnError
from ....module_utils.libvirt.adopted import with_paths
from ....module_utils.libvirt.base_images import Shelf, plan_base_image
from ....module_utils.libvirt.connection import find, libvirt
from ....module_utils.libvirt.domains import Domains
from ....module_utils.libvirt.host import Host
from ....module_utils.libvirt.storage import Storage, files_of, pool_folders
from ....module_utils.libvirt.xml import parse, read_mark
from ...output import warn
from .transfer import is_same_folder, is_state_shared, state_files

_KEEP_TPM_SINCE = 8_009_000


def domains_on(connection: Any, owner: str, shutdown_timeout: int = 0) -> Domains:
    """For a domain that exists, of whose host only the version matters."""
    return Domains(connection, Host("", False, [], connection.getLibVersion()), owner, shutdown_timeout, warn)


class LeftoverCopies:
    def __init__(self, move: Mapping[str, Any], connections: Mapping[str, Any], owner: str) -> None:
        self._move, self._connections, self._owner = move, connections, owner
        self._paths: dict[str, set[str]] = defaultdict(set)
        for leftover in move["leftovers"]:
            self.add(leftover["host"], [leftover["path"]])

    def add(self, host: str, paths: Iterable[str]) -> None:
        self._paths[host].update(paths)

    def clear_target(self, vm: Any) -> None:
        """Of what an earlier attempt, or an earlier stay, has left of the domain."""
        if self._move["source"] != self._move["target"] and (copy := self._copy_on(self._move["target"])):
            self._undefine(copy, vm)

    def delete(self, vm: Any) -> None:
        """A definition goes last, since only its mark knows adopted volumes."""
        for host, connection in self._connections.items():
            copy = None if host == self._move["target"] else self._copy_on(host)
            storage = Storage(connection)
            for path in sorted(self._paths[host]):
                volume = find(connection.storageVolLookupByPath, path)
                if volume and not self._may_be_used(volume, vm, is_home=host == self._move["target"]):
                    pool, despite = volume.storagePoolLookupByVolume().name(), [self._move["name"]] if copy else []
                    storage.plan_deletion(pool, volume.name(), "keep", despite).apply()
            if copy:
                self._undefine(copy, vm)
                self._drop_bases(Storage(connection), self._move["image_pools"].get(host))

    def _copy_on(self, host: str) -> Any:
        """Powered off. One that is paused was left by a migration; one that runs is not for Kiln to judge."""
        copy = find(self._connections[host].lookupByUUIDString, self._move["uuid"])
        if copy is None:
            return None
        mark = read_mark(parse(copy.XMLDesc()))
        if mark is None or mark.owner != self._owner or copy.state()[0] == libvirt.VIR_DOMAIN_RUNNING:
            raise KilnError(f"its copy on {host} runs, or is not this cluster's; delete the wrong one by hand")
        if copy.isActive():
            copy.destroy()
        return find(self._connections[host].lookupByUUIDString, self._move["uuid"])

    def _may_be_used(self, volume: Any, vm: Any, *, is_home: bool) -> bool:
        document = vm.XMLDesc()
        for path in files_of(with_paths(document, pool_folders(vm.connect(), document))):
            if posixpath.basename(path) != volume.name():
                continue
            if is_home:
                if path == volume.path():
                    return True
                continue
            used = find(vm.connect().storageVolLookupByPath, path)
            if not used or is_same_folder(
                volume.storagePoolLookupByVolume(), used.storagePoolLookupByVolume(), self._owner
            ):
                return True
        return False

    def _undefine(self, copy: Any, vm: Any) -> None:
        here, files = copy.connect(), state_files(parse(copy.XMLDesc()))
        shared = {kind for kind, path in files.items() if is_state_shared(path, here, vm.connect(), self._owner)}
        flags = libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM if "nvram" in shared else libvirt.VIR_DOMAIN_UNDEFINE_NVRAM
        if "tpm" in shared and here.getLibVersion() >= _KEEP_TPM_SINCE:
            flags |= libvirt.VIR_DOMAIN_UNDEFINE_KEEP_TPM
        domains_on(here, self._owner).delete(copy, flags)

    def _drop_bases(self, storage: Storage, pool: str | None) -> None:
        """Those that nothing on the host uses any more."""
        handle = pool and storage.pool(pool, required=False)
        for name in {proof.subject for proof in Shelf.of(handle.listVolumes() if handle else (), self._owner).proofs}:
            plan_base_image(storage, {"name": name, "pool": pool, "state": "absent"}, self._owner, "keep").apply()

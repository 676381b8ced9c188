"""Copies files between two libvirt daemons, or within one, through the controller."""

from __future__ import annotations

import hashlib
import posixpath
import secrets
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from ....module_utils.errors import KilnError
from ....module_utils.libvirt.base_images import Shelf, new_base, prove
from ....module_utils.libvirt.connection import find, libvirt
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.pools import passing_pool
from ....module_utils.libvirt.storage import Storage, describe_volume, download, open_stream, refresh, upload_bytes
from ....module_utils.libvirt.xml import Element, attribute, render, tag

_STATE_POOL = "kiln-vm-state"
_CHUNK = 1 << 20


def is_same_folder(pool: Any, other: Any, owner: str) -> bool:
    """Creating a file twice fails even where a network file system caches its listings."""
    name = str(VolumeName("probe", f"base-{secrets.token_hex(6)}", owner, "raw"))  # A later run sweeps it up.
    probe = _create(pool, name)
    try:
        try:
            _create(other, name).delete()
        except libvirt.libvirtError as error:
            if "exists" not in str(error):
                raise
            return True
        return False
    finally:
        probe.delete()


def copy_volume(volume: Any, pool: Any, name: str) -> Any:
    """Byte for byte, and holes as holes."""
    copy = _create(pool, name)
    with open_stream(volume.connect()) as incoming, open_stream(pool.connect()) as outgoing:
        volume.download(incoming, 0, 0, libvirt.VIR_STORAGE_VOL_DOWNLOAD_SPARSE_STREAM)
        copy.upload(outgoing, 0, 0, libvirt.VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM)
        incoming.sparseRecvAll(
            lambda stream, data, _: outgoing.send(data), lambda stream, n, _: outgoing.sendHole(n), None
        )
    refresh(pool)
    if describe_volume("", copy).physical != describe_volume("", volume).physical:
        raise KilnError(f"the copy of {volume.path()} was cut short; check that {pool.name()} has room")
    return copy


def rebase(volume: Any, base: str) -> None:
    """Name another copy of the same base in a qcow2 file's header, which has room for any path."""
    (offset,) = struct.unpack(">Q", download(volume.connect(), volume, offset=8, length=8))
    upload_bytes(volume.connect(), volume, base.encode(), offset)
    upload_bytes(volume.connect(), volume, struct.pack(">I", len(base.encode())), 16)


def provide_base(base: Any, storage: Storage, pool: str, owner: str) -> Any:
    """The base in that pool with the same content, copied there if need be."""
    name = VolumeName.parse(base.name(), owner)
    digest = name.subject if name and name.kind == "base" else _digest(base)
    shelf = Shelf.of(storage.pool(pool).listVolumes(), owner)
    twin = next((each for each in map(shelf.base_of, shelf.proofs) if each.subject == digest[:20]), None)
    if twin is None:
        twin = new_base(digest, owner, {"qcow2": "qcow2", "iso": "iso"}.get(describe_volume("", base).format, "raw"))
        copy_volume(base, storage.pool(pool), str(twin))
        prove(storage, pool, twin)
    return storage.volume(pool, str(twin))


def state_files(config: Element) -> dict[str, str]:
    """Where libvirt keeps the domain's UEFI variables and its TPM, as far as it has those."""
    files = {}
    if attribute(config, "os", "firmware") == "efi" or attribute(config, "os/loader", "type") == "pflash":
        usual = f"/var/lib/libvirt/qemu/nvram/{config.findtext('name')}_VARS.fd"
        files["nvram"] = config.findtext("os/nvram") or usual
    if config.find("devices/tpm/backend[@type='emulator']") is not None:
        state = "tpm1.2/tpm-00" if attribute(config, "devices/tpm/backend", "version") == "1.2" else "tpm2/tpm2-00"
        files["tpm"] = f"/var/lib/libvirt/swtpm/{config.findtext('uuid')}/{state}.permall"
    return files


def copy_state(path: str, source: Any, target: Any, owner: str) -> None:
    folder, name = posixpath.split(path)
    with _pool_on(source, folder) as old, _pool_on(target, folder) as new:
        if (volume := find(old.storageVolLookupByName, name)) and not is_same_folder(old, new, owner):
            if stale := find(new.storageVolLookupByName, name):
                stale.delete()
            copy_volume(volume, new, name)


def is_state_shared(path: str, one: Any, other: Any, owner: str) -> bool:
    with _pool_on(one, posixpath.dirname(path)) as ours, _pool_on(other, posixpath.dirname(path)) as theirs:
        return is_same_folder(ours, theirs, owner)


@contextmanager
def _pool_on(connection: Any, folder: str) -> Iterator[Any]:
    pool = None
    with suppress(libvirt.libvirtError):
        pool = connection.storagePoolLookupByTargetPath(folder)
    if pool and pool.name() != _STATE_POOL:
        refresh(pool)
        yield pool
    else:
        with passing_pool(connection, _STATE_POOL, folder, libvirt.VIR_STORAGE_POOL_CREATE_WITH_BUILD) as pool:
            yield pool


def _create(pool: Any, name: str) -> Any:
    target = tag("target", tag("format", type="raw"), tag("permissions", tag("mode", "0600")))
    return pool.createXML(render(tag("volume", tag("name", name), tag("capacity", 0), target)))


def _digest(volume: Any) -> str:
    digest = hashlib.sha256()
    with open_stream(volume.connect()) as stream:
        volume.download(stream, 0, 0)
        while chunk := stream.recv(_CHUNK):
            digest.update(chunk)
    return digest.hexdigest()

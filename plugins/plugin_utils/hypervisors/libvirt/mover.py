"""Carries out one VM's move. It may be killed anywhere: until the target defines the VM, the old one is whole.

The old copy's mark names the target first. So whoever finds both knows which is the VM.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from ....module_utils.errors import KilnError
from ....module_utils.libvirt.adopted import FOUND_DEVICES, with_paths
from ....module_utils.libvirt.connection import find, libvirt
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.storage import Storage, describe_volume, files_of, pool_folders
from ....module_utils.libvirt.xml import Element, attribute, parse, put, read_mark, render, tag, write_mark
from ...output import say, warn
from .leftover_copies import LeftoverCopies, domains_on
from .observed import FOUND_VOLUMES, SPARE
from .transfer import copy_state, copy_volume, is_same_folder, provide_base, rebase, state_files

_PROGRESS_EVERY = 15
_FIRMWARE_FILES = (("sysinfo/entry", "file"), ("{*}commandline/{*}arg", "value"))


@dataclass(frozen=True)
class Transfer:
    volume: Any
    pool: str
    name: str
    is_shared: bool  # The target has this very file.


class Mover:
    """`move` is what MovePlan made, and `connections` are by hypervisor."""

    def __init__(self, move: Mapping[str, Any], connections: Mapping[str, Any], owner: str) -> None:
        self._move, self._connections, self._owner = move, connections, owner
        self._source, self._target = connections[move["source"]], connections[move["target"]]
        self._travels = move["source"] != move["target"]
        self._storage = Storage(self._target)
        self._domain = self._source.lookupByUUIDString(move["uuid"])
        self._paths: dict[str, str] = {}  # New by old.

    def run(self) -> None:
        move, leftovers = self._move, LeftoverCopies(self._move, self._connections, self._owner)
        if self._travels or move["volumes"]:
            self._refuse_saved_states()
        for path in move["bases"]:
            base = self._source.storageVolLookupByPath(path)
            self._paths[path] = self._watched(
                "copying its base", provide_base, base, self._storage, move["base_pool"], self._owner
            ).path()
        if move["only_stage"]:
            return
        self._abort_mirrors()
        if self._travels or move["volumes"]:
            leftovers.clear_target(self._domain)
            transfers = list(map(self._transfer, move["volumes"]))
            self._carry(transfers)
            leftovers.add(move["source"], [each.volume.path() for each in transfers if not each.is_shared])
        self._set(self._target, autostart=move["autostart"], state="running" if move["running"] else "present")
        leftovers.delete(self._target.lookupByUUIDString(move["uuid"]))

    def _refuse_saved_states(self) -> None:
        if self._domain.snapshotNum() or self._domain.hasManagedSaveImage():
            raise KilnError("it has snapshots or a saved state, which cannot come along; delete them first")

    def _abort_mirrors(self) -> None:
        for disk in parse(self._domain.XMLDesc()).iterfind("devices/disk[mirror]"):
            if VolumeName.parse(attribute(disk, "mirror/source", "file").rpartition("/")[2], self._owner):
                self._domain.blockJobAbort(attribute(disk, "target", "dev"))

    def _transfer(self, item: Mapping[str, str]) -> Transfer:
        volume, pool = self._source.storageVolLookupByPath(item["path"]), self._storage.pool(item["pool"])
        may_be = self._travels and volume.name() == item["name"]
        is_shared = may_be and is_same_folder(volume.storagePoolLookupByVolume(), pool, self._owner)
        if not is_shared and (stale := self._storage.volume(item["pool"], item["name"])):
            if not VolumeName.parse(item["name"], self._owner) or self._storage.dependants(item["pool"], stale):
                raise KilnError(f"{stale.path()} is in the way on {self._move['target']}; rename or delete it")
            stale.delete()
        self._paths[item["path"]] = f"{parse(pool.XMLDesc()).findtext('target/path')}/{item['name']}"
        return Transfer(volume, item["pool"], item["name"], is_shared)

    def _carry(self, transfers: list[Transfer]) -> None:
        is_live, was = self._move["live"] and self._domain.isActive(), self._domain.isActive()
        copies = [each for each in transfers if not each.is_shared]
        if is_live and not self._travels:
            for each in copies:
                self._mirror(each)
            return
        original, autostart = self._definition(libvirt.VIR_DOMAIN_XML_INACTIVE), bool(self._domain.autostart())
        mark = read_mark(original)
        notes = {key: value for key, value in (mark.details if mark else {}).items() if key != "moving_to"}
        if self._travels:
            self._set(self._source, notes={**notes, "moving_to": self._move["target"]}, autostart=False)
        try:
            if is_live:
                self._migrate(transfers, notes)
            else:
                self._copy_stopped(copies, notes)
        except (libvirt.libvirtError, KilnError) as error:
            with suppress(libvirt.libvirtError, KilnError):
                self._go_back(original, copies, notes, autostart=autostart, running=was)
            advice = ". To move it with downtime, set libvirt_live_migration: false" if is_live else ""
            raise KilnError(f"it could not be moved: {error}{advice}") from None

    def _copy_stopped(self, copies: list[Transfer], notes: dict[str, Any]) -> None:
        self._set(self._source, state="stopped")
        for each in copies:
            self._copy(each)
        config = self._moved(libvirt.VIR_DOMAIN_XML_INACTIVE, notes)
        for path in state_files(config).values() if self._travels else ():
            copy_state(path, self._source, self._target, self._owner)
        self._target.defineXML(render(config))
        self._set(self._target, state="running" if self._move["running"] else "present")

    def _copy(self, transfer: Transfer) -> None:
        pool = self._storage.pool(transfer.pool)
        copy = self._watched(f"copying {transfer.name}", copy_volume, transfer.volume, pool, transfer.name)
        if base := self._paths.get(describe_volume("", transfer.volume).backing):
            rebase(copy, base)

    def _migrate(self, transfers: list[Transfer], notes: dict[str, Any]) -> None:
        disks = {each.name: self._disk_of(each) for each in transfers}
        mirrored = []
        for each in (each for each in transfers if not each.is_shared):
            if (disk := disks[each.name]) is None:
                self._copy(each)
            else:
                self._make_empty(each, disk)
                mirrored.append(attribute(disk, "target", "dev"))
        flags = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PERSIST_DEST | libvirt.VIR_MIGRATE_AUTO_CONVERGE
        flags |= libvirt.VIR_MIGRATE_NON_SHARED_INC if mirrored else 0
        # libvirt knows only some file systems to be shared, and the probe has proven these.
        flags |= libvirt.VIR_MIGRATE_UNSAFE if any(each.is_shared for each in transfers) else 0
        address = self._move.get("address")
        parameters = {
            libvirt.VIR_MIGRATE_PARAM_DEST_XML: render(self._moved(libvirt.VIR_DOMAIN_XML_MIGRATABLE, notes)),
            libvirt.VIR_MIGRATE_PARAM_PERSIST_XML: render(self._moved(libvirt.VIR_DOMAIN_XML_INACTIVE, notes)),
            libvirt.VIR_MIGRATE_PARAM_MIGRATE_DISKS: mirrored,
            libvirt.VIR_MIGRATE_PARAM_URI: address and f"tcp://{f'[{address}]' if ':' in address else address}",
        }
        given = {key: value for key, value in parameters.items() if value}
        self._watched("migrating", self._domain.migrate3, self._target, given, flags, abort=self._domain.abortJob)

    def _mirror(self, transfer: Transfer) -> None:
        """Within a host. libvirt switches the stored definition along with the running one."""
        if (disk := self._disk_of(transfer)) is None:
            return
        device, path = attribute(disk, "target", "dev"), self._make_empty(transfer, disk)
        mirror = tag(
            "disk", tag("driver", type=attribute(disk, "driver", "type")), tag("source", file=path), type="file"
        )
        reuse = libvirt.VIR_DOMAIN_BLOCK_COPY_REUSE_EXT | libvirt.VIR_DOMAIN_BLOCK_COPY_TRANSIENT_JOB
        self._domain.blockCopy(device, render(mirror), {}, reuse | libvirt.VIR_DOMAIN_BLOCK_COPY_SHALLOW)

        def catch_up() -> None:
            while (job := parse(self._domain.XMLDesc()).find(f"devices/disk/mirror[@file='{path}']")) is not None:
                if job.get("ready") == "yes":
                    self._domain.blockJobAbort(device, libvirt.VIR_DOMAIN_BLOCK_JOB_ABORT_PIVOT)
                    return
                time.sleep(0.2)
            raise KilnError(f"the copy to {path} failed or took too long; check that {transfer.pool} has room")

        self._watched(f"copying {transfer.name}", catch_up, abort=lambda: self._domain.blockJobAbort(device))

    def _disk_of(self, transfer: Transfer) -> Element | None:
        """The running domain's, if it can write to it."""
        disks = self._definition(0).iterfind("devices/disk[@device='disk']")
        return next((disk for disk in disks if attribute(disk, "source", "file") == transfer.volume.path()), None)

    def _make_empty(self, transfer: Transfer, disk: Element) -> str:
        backing = None
        if base := describe_volume("", transfer.volume).backing:
            base_format = attribute(disk, "backingStore/format", "type")
            backing = tag("backingStore", tag("path", self._paths.get(base, base)), tag("format", type=base_format))
        capacity = self._domain.blockInfo(attribute(disk, "target", "dev"))[0]
        volume = self._storage.create(
            transfer.pool, transfer.name, capacity, attribute(disk, "driver", "type"), backing
        )
        return str(volume.path())

    def _go_back(
        self, original: Element, copies: list[Transfer], notes: dict[str, Any], *, autostart: bool, running: bool
    ) -> None:
        arrived = find(self._target.lookupByUUIDString, self._move["uuid"])
        if arrived and arrived.isActive() and arrived.isPersistent() and (self._travels or self._uses_copies(arrived)):
            return  # It has run from the copies, so those are its data now.
        if self._travels:
            LeftoverCopies(self._move, self._connections, self._owner).clear_target(self._domain)
        else:
            self._source.defineXML(render(original))
        for each in copies:
            if partial := self._storage.volume(each.pool, each.name):
                partial.delete()
        self._set(self._source, notes=notes, autostart=autostart, state="running" if running else "present")

    def _uses_copies(self, domain: Any) -> bool:
        return not files_of(parse(domain.XMLDesc())).isdisjoint(self._paths.values())

    def _definition(self, flags: int) -> Element:
        document = self._domain.XMLDesc(flags | libvirt.VIR_DOMAIN_XML_SECURE)
        return with_paths(document, pool_folders(self._source, document))

    def _moved(self, flags: int, notes: Mapping[str, Any]) -> Element:
        """The definition with the new paths, also in its mark."""
        root, paths = self._definition(flags), self._paths
        for disk in root.iterfind("devices/disk"):
            if path := paths.get(attribute(disk, "source", "file")):
                disk.set("type", "file")
                put(disk, "source", tag("source", file=path))
                put(disk, "backingStore")
        for element, key in ((e, k) for pattern, k in _FIRMWARE_FILES for e in root.iterfind(pattern) if e.get(k)):
            start, separator, path = element.get(key, "").rpartition("file=")
            element.set(key, start + separator + paths.get(path, path))
        details = dict(notes)
        for key in (FOUND_DEVICES, FOUND_VOLUMES) & details.keys():
            details[key] = {name: paths.get(value, value) for name, value in notes[key].items()}
        if FOUND_VOLUMES in details and not self._travels:  # Only the mark knows these, until they are deleted.
            details[FOUND_VOLUMES] |= {
                SPARE + part: path for part, path in notes[FOUND_VOLUMES].items() if path in paths
            }
        mark = read_mark(root)
        write_mark(root, mark and replace(mark, details=details))
        return root

    def _set(self, connection: Any, **options: Any) -> None:
        domains = domains_on(connection, self._owner, self._move["shutdown_timeout"])
        plan = domains.plan({"name": self._move["name"], **options})
        if plan.acts:
            plan.apply()

    def _watched(
        self, stage: str, work: Callable[..., Any], *arguments: Any, abort: Callable[[], Any] | None = None
    ) -> Any:
        """Show progress. Only a copy from a running VM may never catch up, so only that has a deadline."""
        started = time.monotonic()
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(work, *arguments)
            while wait([future], min(_PROGRESS_EVERY, self._move["timeout"])).not_done:
                say(f"  {self._move['name']}: {stage} ({(spent := time.monotonic() - started):.0f} s)")
                if abort and spent > self._move["timeout"]:
                    warn(f"{self._move['name']}: libvirt_move_timeout: {stage} did not end in time, and is given up")
                    abort()
            return future.result()

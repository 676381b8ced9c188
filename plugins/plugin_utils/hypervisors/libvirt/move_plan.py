"""Plans one VM's move: what stands in its way, whether it can keep running, and which file goes where."""

from __future__ import annotations

import posixpath
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from urllib.parse import urlsplit

from ....module_utils.changes import Change
from ....module_utils.errors import KilnError
from ....module_utils.libvirt.adopted import with_paths
from ....module_utils.libvirt.domain_devices import read_nic
from ....module_utils.libvirt.domain_plan import Domain
from ....module_utils.libvirt.ignition import firmware_files
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.storage import FILE_POOLS, Volume
from ....module_utils.libvirt.xml import attribute
from ...providers.backend import Intent, Order, Passage, Request
from .access import way_to
from .observed import SPARE
from .steps import LibvirtStep
from .strays import Strays
from .variables import pool_of
from .workload import Workload

_WHERE = "vm_hypervisor"


class MovePlan:
    def __init__(self, request: Request, order: Order) -> None:
        if not (order.found and order.spec):
            raise KilnError("it has no VM to move")
        self._request, self._order, self._vm, self._spec = request, order, order.found, order.spec
        self._strays = Strays(request)
        self._from, self._to = request.inventory.hypervisors[self._vm.hypervisor], request.hypervisor
        self._source, self._target = self._strays.hosts[self._from.name], self._strays.hosts[self._to.name]
        self._travels = self._from.name != self._to.name
        self._pool = pool_of(request.inventory, self._to)
        domain: Domain = self._vm.detail
        self._roots = [with_paths(text, domain.folders or {}) for text in (domain.config, domain.live) if text]
        self._used = {
            attribute(disk, "source", "file") for root in self._roots for disk in root.iterfind("devices/disk")
        }
        self._used |= {path for root in self._roots for path in firmware_files(root).values()}
        parts = self._strays.volumes[self._from.name].get(self._vm.name, {})
        self._own = {name: volume for name, volume in parts.items() if not name.part.startswith(SPARE)}

    def passage(self) -> Passage:
        needs: Counter[str] = Counter()
        for name, (pool, _) in self._homes.items():
            volume = self._own[name]
            if not self._travels or self._twin(volume) != pool:
                needs[pool] += volume.allocation
        staged = {volume.name.partition(".")[0] for volume in self._target.volumes.values()}
        needs[self._pool] += sum(v.allocation for v in self._bases if v.name.partition(".")[0] not in staged)
        return Passage(list(self._obstacles()), self._why_cold(), needs, self._travels or bool(self._homes))

    def add_to(self, work: Workload) -> list[Change]:
        order, spec = self._order, self._spec
        strays = self._strays.of(self._vm)
        hosts = {name: self._request.inventory.hypervisors[name] for name in (self._from.name, self._to.name, *strays)}
        pools = {name: pool_of(self._request.inventory, host) for name, host in hosts.items()}
        item = {
            "name": self._vm.name,
            "uuid": self._vm.id,
            "only_stage": order.intent is Intent.STAGE_MOVE,
            "hosts": [way_to(host) for host in hosts.values()],
            "source": self._from.name,
            "target": self._to.name,
            "volumes": [
                {"path": self._own[n].path, "pool": pool, "name": name} for n, (pool, name) in self._homes.items()
            ],
            "bases": [volume.path for volume in self._bases],
            "base_pool": self._pool,
            "pools": sorted({pool for pool, _ in self._homes.values()} | ({self._pool} if self._bases else set())),
            "leftovers": [
                *({"host": host, "path": volume.path} for host in strays for _, volume in strays[host].volumes),
                *({"host": self._from.name, "path": volume.path} for volume in self._staged if self._travels),
            ],
            "image_pools": {name: pool for name, pool in pools.items() if not self._strays.is_shared(name, pool)},
            "live": order.live,
            "address": self._address,
            "running": spec.state == "running",
            "autostart": spec.autostart,
            "shutdown_timeout": self._from.settings["libvirt_shutdown_timeout"],
            "timeout": self._to.settings["libvirt_move_timeout"],
        }
        work.items[LibvirtStep.MOVES].append(item)
        if item["only_stage"]:
            return []
        if self._travels:
            return [Change(_WHERE, self._from.name, self._to.name)]
        moved = [Change(f"disk {name.disk}", self._own[name].pool, pool) for name, (pool, _) in self._homes.items()]
        return moved or [Change("leftovers", f"on {', '.join(strays)}", "absent")]

    @property
    def _address(self) -> str | None:
        settings = self._to.settings
        reached_at = urlsplit(settings["libvirt_uri"]).hostname or (None if self._to.local else self._to.ssh[-1])
        return settings["libvirt_migration_address"] or reached_at or None

    @property
    def _staged(self) -> list[Volume]:
        """Seeds that an unfinished `replace` made, and will make again."""
        return [volume for name, volume in self._own.items() if name.kind == "seed" and volume.path not in self._used]

    @cached_property
    def _homes(self) -> dict[VolumeName, tuple[str, str]]:
        """The pool and the name that each volume gets, of those that do not stay as they are."""
        wanted = {disk.name: disk for disk in (self._spec.root_disk, *self._spec.extra_disks)}
        homes = {}
        for name, volume in self._own.items():
            is_kilns = VolumeName.parse(volume.name, self._request.owner) is not None and name.suffix != ""
            twin = self._twin(volume) if self._travels else volume.pool
            disk = wanted.get(name.disk or "")
            pool = (disk and disk.storage) or (self._pool if disk and is_kilns else twin or self._pool)
            if volume.path in self._used and (self._travels or pool != volume.pool):
                suffix = _suffix(name, volume)
                own = (
                    volume.name if is_kilns or pool == twin else VolumeName(name.subject, name.part, name.owner, suffix)
                )
                homes[name] = pool, str(own)
        return homes

    def _twin(self, volume: Volume) -> str | None:
        return self._strays.twin(self._from.name, volume.pool, self._to.name)

    @cached_property
    def _bases(self) -> list[Volume]:
        """The images that its disks are built on, and Kiln's installer."""
        installers = (path for path in self._used if _is_base(posixpath.basename(path), self._request.owner))
        copied = (self._own[name] for name, (pool, _) in self._homes.items() if self._twin(self._own[name]) != pool)
        paths = {*installers, *(volume.backing for volume in copied)} if self._travels else set()
        return [self._source.volumes[path] for path in sorted(paths) if path in self._source.volumes]

    def _obstacles(self) -> Iterator[tuple[str, str]]:
        usable = {name for name, pool in self._target.pools.items() if pool.active and pool.type in FILE_POOLS}
        for pool in sorted({pool for pool, _ in self._homes.values()} - usable - {self._pool}):
            yield "vm_storage", f"it has no active pool of files named {pool}; make it, or name another"
        for name, volume in self._own.items():
            if name.disk and volume.path not in self._used and self._travels:
                yield _WHERE, f"{volume.path} is not attached; run site.yml first, and merge any external snapshot"
        if self._travels:
            yield from self._host_obstacles()
            yield from self._file_obstacles()
            yield from self._network_obstacles()

    def _host_obstacles(self) -> Iterator[tuple[str, str]]:
        config, host = self._roots[0], self._target.host
        if any(root.find("devices/hostdev") is not None for root in self._roots):
            yield "vm_devices", "it has devices of its host passed through; remove them, and restart it first"
        if config.get("type") == "kvm" and not host.accelerates(attribute(config, "os/type", "arch")):
            yield _WHERE, "it has no KVM for this VM's architecture; choose another"
        elif host.machines and (machine := attribute(config, "os/type", "machine")) not in host.machines:
            yield _WHERE, f"its QEMU lacks the machine type {machine}; upgrade that, or choose another"
        if any(vm.name == self._vm.name and vm.id != self._vm.id for vm in self._request.survey.vms) or (
            self._vm.name in self._target.files and self._vm.name not in self._target.attached and self._is_taken
        ):
            yield "vm_name", "another VM there has this name; rename or delete that"

    @property
    def _is_taken(self) -> bool:
        """Unless by what a killed migration began."""
        return self._vm.provenance.moving_to != self._to.name

    def _file_obstacles(self) -> Iterator[tuple[str, str]]:
        ours = {volume.path for volume in (*self._own.values(), *self._bases)}
        remote = {
            attribute(d, "source", "file") for r in self._roots for d in r.iterfind("devices/disk[@type='network']")
        }
        for path in sorted(self._used - ours - remote - {""}):
            volume = self._source.volumes.get(path)
            if not (volume and path in self._target.volumes and self._twin(volume)):
                yield _WHERE, f"{path} is not Kiln's to copy, and not shared with it; detach that first"
        for name in self._homes:
            base = self._source.volumes.get(backing := self._own[name].backing)
            if backing and (base is None or base.backing):
                yield (
                    "vm_image",
                    f"its base {backing} is in no pool, or has a base itself; flatten the disk, or use replace",
                )

    def _network_obstacles(self) -> Iterator[tuple[str, str]]:
        interfaces = self._target.interfaces
        for element in (element for root in self._roots for element in root.iterfind("devices/interface")):
            nic, device = read_nic("", element), attribute(element, "source", "dev")
            network = self._source.networks.get(nic.network or "")
            if network and (network.is_nat or network.name in self._from.settings["libvirt_networks"]):
                yield (
                    "vm_network",
                    f"its address is behind {self._from.name}'s NAT network {nic.network}; use a vm_bridge",
                )
            elif nic.network and nic.network not in self._target.networks:
                yield "vm_network", f"it has no network {nic.network}; create it"
            elif not nic.network and interfaces is not None and (link := nic.bridge or device) not in ("", *interfaces):
                yield "vm_bridge", f"it has no bridge {link}; create it"

    def _why_cold(self) -> str:
        config, old, new = self._roots[0], self._source.host, self._target.host
        if not self._travels:
            return "its disks were adopted" if self._vm.provenance.adopted else ""
        if not all(host.settings["libvirt_live_migration"] for host in (self._from, self._to)):
            return "libvirt_live_migration is off"
        if attribute(config, "cpu", "mode") in ("host-passthrough", "host-model") and old.cpu_model != new.cpu_model:
            return "the hosts' CPUs differ"
        return f"{self._to.name} has an older QEMU" if new.qemu < old.qemu else ""


def _is_base(name: str, owner: str) -> bool:
    return bool((parsed := VolumeName.parse(name, owner)) and parsed.kind == "base")


def _suffix(name: VolumeName, volume: Volume) -> str:
    if name.kind == "seed":
        return "iso" if volume.format == "iso" else "ign"
    return "qcow2" if volume.format == "qcow2" else "raw"

"""A survey's result, typed and indexed."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from ....module_utils.libvirt.domain_plan import Domain
from ....module_utils.libvirt.host import Host
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.network_xml import Network
from ....module_utils.libvirt.pools import Pool
from ....module_utils.libvirt.storage import Volume, files_of
from ....module_utils.libvirt.xml import Element, parse, read_mark
from ....module_utils.sizes import KIB
from ...inventory.specs import HypervisorSpec, Inventory, Role
from ...model.provenance import Provenance
from ...model.survey import Footprint, FoundVm, MacHolder, Room, StoredDisk, Survey
from .variables import folder_of, pool_of

T = TypeVar("T")

FOUND_VOLUMES = "found_volumes"  # In the mark's details: the path of each adopted volume, by the part that it plays.
SPARE = "spare-"  # Before the part of a volume that an unfinished move has copied, or was copying to.

# A host that libvirt is not yet installed on, as check mode sees it.
_UNKNOWN_HOST = Host("x86_64", kvm=True, guests=["x86_64", "aarch64"], version=2**31)


@dataclass(frozen=True)
class Observed:
    host: Host = field(default=_UNKNOWN_HOST)
    routes: Mapping[str, str] = field(default_factory=dict)
    interfaces: list[str] | None = None
    pools: Mapping[str, Pool] = field(default_factory=dict)
    networks: Mapping[str, Network] = field(default_factory=dict)
    cut_off: Sequence[str] = ()  # The networks whose traffic the host's firewall drops.
    volumes: Mapping[str, Volume] = field(default_factory=dict)  # By path.
    files: Mapping[str, list[str]] = field(default_factory=dict)  # What each domain uses, by its name.
    adopted: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # The `FOUND_VOLUMES` of the cluster's VMs.
    attached: Mapping[str, set[str]] = field(default_factory=dict)  # The files in their stored definitions.

    @cached_property
    def users(self) -> dict[str, list[str]]:
        """The domains that use each file."""
        return _grouped((path, domain) for domain, paths in self.files.items() for path in paths)

    @cached_property
    def overlays(self) -> dict[str, list[str]]:
        """The paths of the volumes that each file backs."""
        return _grouped((volume.backing, path) for path, volume in self.volumes.items() if volume.backing)

    def volumes_of(self, owner: str) -> dict[str, dict[VolumeName, Volume]]:
        """The owner's volumes that belong to a VM, by the VM's name. Of two for one part, the unused is a spare."""
        grouped: dict[str, dict[VolumeName, Volume]] = defaultdict(dict)
        for vm, listed in self.adopted.items():
            for part, path in listed.items():
                if path in self.volumes:
                    grouped[vm][VolumeName(vm, part, owner, "")] = self.volumes[path]
        adopted = {path for listed in self.adopted.values() for path in listed.values()}
        for path, volume in self.volumes.items():
            if (name := VolumeName.parse(volume.name, owner)) and name.kind != "base" and path not in adopted:
                parts = grouped[name.subject]
                rival = next((other for other in parts if other.part == name.part and name.disk), None)
                if rival and path in self.attached.get(name.subject, ()):
                    spare = parts.pop(rival)
                    parts[_spare(rival, spare)] = spare
                    rival = None
                parts[_spare(name, volume) if rival else name] = volume
        return grouped

    def shares_folder(self, pool: str, other: Observed) -> str | None:
        """The other host's pool that seems to be the same folder. Only a probe can be sure."""
        path, ours = self.pools[pool].path, {(v.name, v.changed) for v in self.volumes.values() if v.pool == pool}
        mounted = (each.name for each in other.pools.values() if each.type == "netfs" and each.path == path)
        return next(
            (v.pool for v in other.volumes.values() if v.changed and (v.name, v.changed) in ours), next(mounted, None)
        )


def _spare(name: VolumeName, volume: Volume) -> VolumeName:
    return VolumeName(name.subject, SPARE + name.part, name.owner, volume.pool)


def read_survey(
    result: Mapping[str, Any], inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec
) -> Survey:
    pools = {pool["name"]: Pool(**pool) for pool in result["pools"]}
    domains = [Domain(**domain["definition"]) for domain in result["domains"] if domain["definition"]]
    # One that is still arriving by migration is no VM yet.
    domains = [domain for domain in domains if domain.persistent or not domain.paused]
    configs = {domain.name: parse(domain.config) for domain in domains}
    marks = {name: mark for name, config in configs.items() if (mark := read_mark(config, owner))}
    observed = Observed(
        host=Host(**result["host"]),
        routes=result["routes"],
        interfaces=result["interfaces"],
        pools=pools,
        networks={network["name"]: Network(**network) for network in result["networks"]},
        cut_off=result["cut_off"],
        volumes={volume["path"]: Volume(**volume) for volume in result["volumes"]},
        files={domain["name"]: [_path(file, pools) for file in domain["files"]] for domain in result["domains"]},
        adopted={name: mark.details.get(FOUND_VOLUMES, {}) for name, mark in marks.items() if mark.owner == owner},
        attached={name: {_path(file, pools) for file in files_of(configs[name])} for name in marks},
    )
    vms, volumes = [], observed.volumes_of(owner or "")
    for domain in domains:
        config, mark = configs[domain.name], marks.get(domain.name)
        if mark and mark.details.get("cluster") == inventory.cluster.name and mark.details.get("role") in list(Role):
            provenance, running = Provenance.from_details(mark.details), bool(domain.live)
            footprint = _footprint(config, volumes.get(domain.name, {}), running=running)
            identity = (domain.name, mark.subject, mark.owner, provenance)
            vms.append(FoundVm(*identity, running, hypervisor.name, domain, footprint, domain.paused))
    whole = {vm.name for vm in vms if vm.owner == owner}
    remnants = {
        vm_name: max((int(name.detail) for name in parts if name.kind == "root"), default=0)
        for vm_name, parts in volumes.items()
        if vm_name not in whole
    }
    holders = ((MacHolder(vm["uuid"], f"{vm['name']} on {hypervisor.name}"), vm["macs"]) for vm in result["domains"])
    pool, host = pool_of(inventory, hypervisor), observed.host
    folders = {pool: folder_of(inventory, hypervisor), **{name: each.path for name, each in observed.pools.items()}}
    return Survey(
        vms=tuple(vms),
        remnants=remnants,
        free_memory=result["free_memory"],
        arch=host.arch,
        detail=observed,
        software=host.software,
        cpus=host.cpus,
        memory=host.memory,
        room={name: Room(*result["room"][path]) for name, path in folders.items() if path in result["room"]},
        default_storage=pool,
        macs=_grouped((mac, holder) for holder, macs in holders for mac in macs),
    )


def _path(file: str, pools: Mapping[str, Pool]) -> str:
    """A disk may name its file as POOL/VOLUME."""
    pool, _, volume = file.partition("/")
    return posixpath.join(pools[pool].path, volume) if pool in pools else file


def _footprint(config: Element, volumes: Mapping[VolumeName, Volume], *, running: bool) -> Footprint:
    disks = {name.disk: StoredDisk(volume.pool, volume.capacity) for name, volume in volumes.items() if name.disk}
    cpus, memory = int(config.findtext("vcpu", "1")), int(config.findtext("memory", "0")) * KIB
    return Footprint(cpus, memory, disks) if running else Footprint(disks=disks)


def _grouped(pairs: Iterable[tuple[str, T]]) -> dict[str, list[T]]:
    grouped: dict[str, list[T]] = {}
    for key, value in pairs:
        grouped.setdefault(key, []).append(value)
    return grouped

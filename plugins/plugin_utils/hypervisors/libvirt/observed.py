"""A survey's result, typed and indexed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ....module_utils.libvirt.domain_plan import Domain
from ....module_utils.libvirt.host import Host
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.network_xml import Network
from ....module_utils.libvirt.pools import Pool
from ....module_utils.libvirt.storage import Volume
from ....module_utils.libvirt.xml import parse, read_mark
from ...inventory.specs import Role
from ...model.provenance import Provenance
from ...model.survey import FoundVm, Survey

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

    @cached_property
    def users(self) -> dict[str, list[str]]:
        """The domains that use each file."""
        return _grouped((path, domain) for domain, paths in self.files.items() for path in paths)

    @cached_property
    def overlays(self) -> dict[str, list[str]]:
        """The paths of the volumes that each file backs."""
        return _grouped((volume.backing, path) for path, volume in self.volumes.items() if volume.backing)

    def volumes_of(self, owner: str) -> dict[str, dict[VolumeName, Volume]]:
        """The owner's volumes that belong to a VM, by the VM's name."""
        grouped: dict[str, dict[VolumeName, Volume]] = defaultdict(dict)
        for volume in self.volumes.values():
            if (name := VolumeName.parse(volume.name, owner)) and name.kind != "base":
                grouped[name.subject][name] = volume
        return grouped


def read_survey(result: Mapping[str, Any], cluster: str, owner: str | None, hypervisor: str) -> Survey:
    observed = Observed(
        host=Host(**result["host"]),
        routes=result["routes"],
        interfaces=result["interfaces"],
        pools={pool["name"]: Pool(**pool) for pool in result["pools"]},
        networks={network["name"]: Network(**network) for network in result["networks"]},
        cut_off=result["cut_off"],
        volumes={volume["path"]: Volume(**volume) for volume in result["volumes"]},
        files={domain["name"]: domain["files"] for domain in result["domains"]},
    )
    vms = []
    for domain in (Domain(**domain["definition"]) for domain in result["domains"] if domain["definition"]):
        mark = read_mark(parse(domain.config), owner)
        if mark and mark.details.get("cluster") == cluster and mark.details.get("role") in list(Role):
            provenance = Provenance.from_details(mark.details)
            vms.append(
                FoundVm(domain.name, mark.subject, mark.owner, provenance, bool(domain.live), hypervisor, domain)
            )
    whole = {vm.name for vm in vms if vm.owner == owner}
    remnants = {
        vm_name: max((int(name.detail) for name in volumes if name.kind == "root"), default=0)
        for vm_name, volumes in observed.volumes_of(owner or "").items()
        if vm_name not in whole
    }
    return Survey(tuple(vms), remnants, result["free_memory"], observed.host.arch, observed, observed.host.software)


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for key, value in pairs:
        grouped.setdefault(key, []).append(value)
    return grouped

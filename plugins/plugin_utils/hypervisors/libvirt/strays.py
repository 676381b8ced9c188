"""What moves have left of the cluster's VMs where those no longer are, or were going to be."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from ....module_utils.changes import Change, Kind
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.storage import Volume
from ...model.survey import FoundVm
from ...providers.backend import Intent, Order, Request
from .observed import SPARE, Observed


@dataclass
class Stray:
    """Of one VM, on one hypervisor."""

    has_domain: bool = False
    volumes: list[tuple[str, Volume]] = field(default_factory=list)  # Each with the part that it is a copy of.


class Strays:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.hosts = {name: s.detail for name, s in request.surveys.items() if isinstance(s.detail, Observed)}
        self._shared: dict[tuple[str, str, str], str | None] = {}

    @cached_property
    def volumes(self) -> dict[str, dict[str, dict[VolumeName, Volume]]]:
        """By hypervisor and VM name."""
        return {name: observed.volumes_of(self._request.owner) for name, observed in self.hosts.items()}

    def twin(self, host: str, pool: str, other: str) -> str | None:
        """The pool of `other` that seems to be the same folder."""
        if (host, pool, other) not in self._shared:
            self._shared[host, pool, other] = self.hosts[host].shares_folder(pool, self.hosts[other])
        return self._shared[host, pool, other]

    def is_shared(self, host: str, pool: str) -> bool:
        """Then VMs that this host cannot see may need its images."""
        return pool in self.hosts[host].pools and any(
            self.twin(host, pool, other) for other in self.hosts.keys() - {host}
        )

    def of(self, vm: FoundVm) -> dict[str, Stray]:
        """By hypervisor. A disk counts only if the VM has another in its place."""
        own = self.volumes[vm.hypervisor].get(vm.name, {})
        parts = {
            name.disk for name, volume in own.items() if volume.path in self.hosts[vm.hypervisor].attached[vm.name]
        }
        found = {}
        for host, observed in self.hosts.items():
            stray, is_home = Stray(), host == vm.hypervisor
            if not is_home and vm.name in observed.files:
                stray.has_domain = any(other.id == vm.id for other in self._request.surveys[host].vms)
                if not stray.has_domain and vm.name in observed.attached:
                    continue  # Another VM of that name.
            for name, volume in self.volumes[host].get(vm.name, {}).items():
                part = VolumeName(vm.name, name.part.removeprefix(SPARE), "", "")
                is_left = name.part.startswith(SPARE) if is_home else not self.twin(host, volume.pool, vm.hypervisor)
                if is_left and (part.disk is None or part.disk in parts):
                    stray.volumes.append((part.part, volume))
            if stray.has_domain or stray.volumes:
                found[host] = stray
        return found

    def changes(self, order: Order) -> list[Change]:
        places = self.of(order.found) if order.found and order.intent is Intent.CONVERGE else {}
        return [Change("leftovers", f"on {', '.join(places)}", "absent", Kind.MOVE)] if places else []

    def used_elsewhere(self) -> dict[str, str]:
        """The files here that may be the very ones of a VM on another hypervisor, which this plan must not delete."""
        request, here = self._request, self._request.hypervisor.name
        going = {order.vm_name for order in request.orders if order.intent is Intent.DELETE and not request.destroy}
        holders = {}
        for vm in (vm for host in self.hosts.keys() - {here} for vm in request.surveys[host].vms if vm.name in going):
            # What is left of a VM that moved here has no claim.
            is_own = any(order.found and order.found.id == vm.id for order in request.orders)
            for volume in () if is_own else self.volumes[here].get(vm.name, {}).values():
                if self.twin(here, volume.pool, vm.hypervisor):
                    holders[volume.path] = f"{vm.name} on {vm.hypervisor}"
        return holders

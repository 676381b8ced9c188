"""A cluster's guests, indexed so that no question about one VM goes through them all. Pure."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from ..errors import KilnError
from .vm import Vm


class Census:
    def __init__(self, vms: Iterable[Vm], used_ids: Iterable[int], online: Collection[str]) -> None:
        self.vms = {vm.vmid: vm for vm in vms}
        self.used_ids = set(used_ids)  # Of containers too.
        self._templates = [vm for vm in self.vms.values() if vm.template]
        self._by_name: dict[str, list[Vm]] = {}
        self.offline = [vm for vm in self.vms.values() if vm.node not in online]
        for vm in self.vms.values():
            self._by_name.setdefault(vm.name.lower(), []).append(vm)

    def candidates(self, name: str, *vmids: int | None) -> list[Vm]:
        """The VMs with that name, or with one of those ids."""
        found = [*self._by_name.get(name.lower(), ()), *(self.vms[n] for n in vmids if n and n in self.vms)]
        return list({vm.vmid: vm for vm in found}.values())

    def template(self, wanted: str, node: str) -> Vm:
        """A template by id or by name. Of several with that name, the one on `node`."""
        matches = [vm for vm in self._templates if wanted in (str(vm.vmid), vm.name)]
        matches = [vm for vm in matches if vm.node == node] or matches
        if not matches:
            known = ", ".join(f"{vm.name} ({vm.vmid})" for vm in self._templates) or "none"
            raise KilnError(f"there is no template {wanted} that the token may see (VM.Audit); it sees: {known}")
        if len(matches) > 1:
            vmids = ", ".join(str(vm.vmid) for vm in matches)
            raise KilnError(f"the templates {vmids} are all named {wanted}; give an id")
        return matches[0]

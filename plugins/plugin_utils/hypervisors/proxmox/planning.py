"""From orders and a survey to changes and batches. It compares with the modules' own functions, so the two agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from ....module_utils.changes import Change, Kind, deletion
from ....module_utils.errors import KilnError
from ....module_utils.images.source import is_url
from ....module_utils.proxmox import handover, interfaces, names, seeds
from ....module_utils.proxmox.compare import Files, changes_of
from ....module_utils.proxmox.disks import slots_by_name
from ....module_utils.proxmox.images import Image, staging
from ....module_utils.proxmox.layout import INSTALLER_SLOT
from ....module_utils.proxmox.vm import Vm
from ....module_utils.proxmox.wanted import ROOT, Wanted
from ....module_utils.serialise import without_none
from ...inventory.problems import Problems
from ...inventory.specs import NodeSpec
from ...providers.backend import Arguments, Intent, Order, Plan, Request
from ...providers.table import Phase
from .arguments import image_to_stage, seed_arguments, vm_arguments
from .preflight import FILE_PRIVILEGES, Preflight
from .steps import ProxmoxStep
from .variables import connection, either, owner_tag
from .view import View


class Planner:
    def __init__(self, request: Request, problems: Problems) -> None:
        self._request = request
        self._problems = problems
        self._settings = request.hypervisor.settings
        self._view: View = request.survey.detail
        self._preflight = Preflight(self._view, request.hypervisor.name, problems, self._settings["proxmox_bridges"])
        self._base = {**connection(request.hypervisor), "node": self._view.node, "owner": request.owner}
        self._shared = {
            **self._base,
            "owner_tag": owner_tag(request.inventory.cluster.name),
            "file_storage": self._settings["proxmox_file_storage"],
            # The core has placed no node here that one of these may be.
            "unrelated_vmids": [vm.vmid for vm in self._view.census.offline],
        }
        views = (survey.detail for survey in request.surveys.values() if isinstance(survey.detail, View))
        self._peers = [view for view in views if view.cluster == self._view.cluster]
        strangers = [vm for vm in self._view.vms if not vm.is_owned_by(request.owner)]
        self._borrowed = {volume for vm in strangers for volume in vm.files} | {*self._view.result["borrowed"]}
        self._plan = Plan()

    def plan(self) -> Plan:
        request = self._request
        if request.release:
            self._plan_interfaces(ProxmoxStep.BRIDGES, self._marked_interfaces("released"))
        elif request.shared:
            self._plan_interfaces(ProxmoxStep.BRIDGES, self._declared_interfaces())
        planners = {Intent.ADOPT: self._plan_adoption, Intent.RELEASE: self._plan_release}
        for order in request.orders:
            try:
                planners.get(order.intent, self._plan_vm)(order)
            except KilnError as error:
                self._problems.add(order.name, "VM", str(error))
        if request.destroy:
            self._plan_leftovers()
        self._finish_vm_batches()
        return self._plan

    def _send(self, step: ProxmoxStep, item: Mapping[str, Any], changes: Sequence[Change] = ()) -> None:
        """`changes` are the hypervisor's own."""
        empty = {**self._base, **{key: self._shared[key] for key in step.shared}, step.listing: []}
        self._plan.batches.setdefault(step, empty)[step.listing].append(without_none(item))
        self._plan.shared.setdefault(step.phase, []).extend(changes)

    def _plan_vm(self, order: Order) -> None:
        vm: Vm | None = order.found.detail if order.found else None
        node = vm.node if vm and not order.target else self._view.node
        new_root = order.spec is not None and (vm is None or order.intent in (Intent.STAGE, Intent.REBUILD))
        image = order.spec and image_to_stage(order.spec, self._shared["file_storage"])
        staged = image.pattern(self._request.owner) if image else None
        arguments = vm_arguments(order, self._request.hypervisor, staged)
        if order.spec and (new_root or (vm and self._lacks_seed(vm, node))):
            arguments["seed"] = self._seed(order, order.spec)
        is_ejected = order.target and vm and ":iso/" not in vm.options.get(INSTALLER_SLOT, "")
        if vm and not new_root and (staged != vm.managed.source or is_ejected):
            # The VM was built from another image, and keeps its installer until it is replaced.
            image, arguments["iso"] = None, None
        if image:
            self._plan_image(image, node)
        wanted = Wanted.parse(arguments, self._shared)
        changes = changes_of(wanted, vm, Files(self._view.files(node), self._borrowed.__contains__))
        self._plan.changes[order.name] = changes
        if order.spec and order.spec.address is None and order.spec.boot_timeout:
            self._preflight.check_agent(order.name, wanted, vm)
        if any(change.acts for change in changes) or order.intent is Intent.STAGE_MOVE:
            self._preflight.check_vm(order.name, wanted, vm, new_root=new_root)
            needs_connection = wanted.seed and wanted.seed.delivery == "snippets"
            self._send(ProxmoxStep.SNIPPET_VMS if needs_connection else ProxmoxStep.VMS, arguments)
        if vm and order.spec:
            self._note_dropped_disks(order.name, wanted, vm)
        if vm:
            self._plan_stray_seeds(order, vm, node)
        if vm and order.intent is Intent.REBUILD and staged != vm.managed.source:
            self._plan_former_image(vm)

    def _lacks_seed(self, vm: Vm, node: str) -> bool:
        stays = any(
            not self._view.is_shared(each.partition(":")[0]) for each in seeds.attached(vm, self._request.owner)
        )
        return (stays and node != vm.node) or seeds.is_lost(vm, self._request.owner, self._view.files(node))

    def _plan_stray_seeds(self, order: Order, vm: Vm, home: str) -> None:
        """Those on the nodes that it has left, by anyone's migration."""
        strays = [
            (node, volume)
            for view in self._peers
            for node in view.result["details"].keys() - {home}
            for volume in view.files(node).seeds(self._request.owner, vm.vmid)
            if not view.storages(node)[volume.partition(":")[0]].get("shared")
        ]
        if order.intent is Intent.MOVE or (order.intent is Intent.DELETE and not self._request.destroy):
            for node, volume in strays:
                self._remove_file(node, volume)
        elif strays and order.intent is Intent.CONVERGE:
            nodes = ", ".join(sorted({node for node, _ in strays}))
            self._plan.changes[order.name].append(Change("leftovers", f"on {nodes}", "absent", Kind.MOVE))

    def _plan_former_image(self, vm: Vm) -> None:
        source, owner = vm.managed.source, self._request.owner
        is_shared = self._view.is_shared(source.partition(":")[0])
        others = (
            other for view in self._peers for other in view.vms if other.vmid != vm.vmid and other.is_owned_by(owner)
        )
        if not any(other.managed.source == source and (is_shared or other.node == vm.node) for other in others):
            for volume in self._view.files(vm.node).matching(source) if names.is_owned(source, owner) else ():
                self._remove_file(vm.node, volume)

    def _remove_file(self, node: str, volume: str) -> None:
        storage = volume.partition(":")[0]
        self._preflight.need(f"/storage/{storage}", FILE_PRIVILEGES)
        item = {"name": names.base_name(volume), "storage": storage, "on_node": node, "state": "absent"}
        self._send(ProxmoxStep.LEFTOVER_FILES, item, [deletion(volume)])

    def _plan_adoption(self, order: Order) -> None:
        if order.other is None:
            raise KilnError("there is no such VM to adopt")
        vm: Vm = order.other.detail
        if order.other.refusal:
            raise KilnError(order.other.refusal)
        arguments = {**vm_arguments(order, self._request.hypervisor, None), "image": None, "iso": None}
        wanted = Wanted.parse(arguments, self._shared)
        after = handover.adopted(wanted, vm)
        self._plan.changes[order.name] = handover.differences(wanted, after)
        self._preflight.check_marking(vm)
        self._send(ProxmoxStep.VMS, {**arguments, "state": "adopted"})
        slots = slots_by_name(after)
        for name, place in after.managed.taken.items():
            if name != place["slot"]:
                self._plan.notes.append(f"{order.name}: the disk {name} is taken to be {place['slot']}, by its size")
        for slot in handover.own_disks(vm).keys() - slots.values():
            advice = f"to adopt it too, list it in vm_extra_disks as {slot}"
            self._plan.notes.append(f"{order.name}: {slot} is none of the inventory's disks, and stays; {advice}")

    def _plan_release(self, order: Order) -> None:
        if order.found:
            arguments = vm_arguments(order, self._request.hypervisor, None)
            update = handover.plan(Wanted.parse(arguments, self._shared), order.found.detail)
            self._plan.changes[order.name] = update.changes
            self._preflight.check_marking(order.found.detail)
            self._send(ProxmoxStep.VMS, arguments)

    def _seed(self, order: Order, spec: NodeSpec) -> Arguments | None:
        delivery = either("proxmox_seed", spec, self._request.hypervisor) or "iso"
        region = self._settings["proxmox_region"] or self._request.inventory.cluster.name
        return seed_arguments(order.seed({}), delivery, region)

    def _note_dropped_disks(self, host: str, wanted: Wanted, vm: Vm) -> None:
        for name in sorted(slots_by_name(vm).keys() - {ROOT, *(disk.name for disk in wanted.disks)}):
            advice = f"delete it with -e cluster_prune={host}/{name}"
            self._plan.notes.append(f"{host}: the disk {name} is no longer in the inventory, and stays; {advice}")

    def _first_to_claim(self, node: str, volume: str) -> bool:
        """Work on shared storage falls to the first node that needs it."""
        place = "" if self._view.is_shared(volume.partition(":")[0]) else node
        claimed = self._request.ledger.setdefault("proxmox files", set())
        is_first = (self._view.cluster, place, volume) not in claimed
        claimed.add((self._view.cluster, place, volume))
        return is_first

    def _plan_image(self, image: Image, node: str) -> None:
        refresh = self._request.refresh and is_url(image.source)
        changes = staging(image, self._request.owner, self._view.files(node), refresh=refresh)
        if changes and self._first_to_claim(node, image.pattern(self._request.owner)):
            self._preflight.check_image(image, node)
            self._send(ProxmoxStep.IMAGES, {**asdict(image), "on_node": node, "refresh": refresh or None}, changes)

    def _declared_interfaces(self) -> list[dict[str, Any]]:
        """Beside adopted VMs, an interface that is as declared but has no mark is used, and stays someone else's."""
        owner, network = self._request.owner, self._view.network
        ours = (vm for survey in self._request.surveys.values() for vm in survey.vms if vm.owner == owner)
        has_adopted = any(vm.provenance.adopted for vm in ours)

        def serves(item: Mapping[str, Any]) -> bool:
            present = network.interfaces.get(item["name"])
            return bool(
                present and not (network.bears_mark(item["name"], owner) or interfaces.differences(item, present))
            )

        declared = [{"name": name, **options} for name, options in self._settings["proxmox_bridges"].items()]
        return [item for item in declared if not (has_adopted and serves(item))]

    def _marked_interfaces(self, state: str) -> list[dict[str, Any]]:
        network = self._view.network
        marked = [
            name for name in {*network.interfaces, *network.edited()} if network.bears_mark(name, self._request.owner)
        ]
        types = {name: entry["type"] for name, entry in network.interfaces.items()}
        return [{"name": name, "type": types.get(name), "state": state} for name in sorted(marked)]

    def _plan_interfaces(self, step: ProxmoxStep, items: list[dict[str, Any]]) -> None:
        edits = {
            edit.name: edit for edit in interfaces.plan(items, self._view.network, self._request.owner, self._borrowed)
        }
        for item in items:
            if changes := edits[item["name"]].changes:
                self._preflight.need(f"/nodes/{self._view.node}", ["Sys.Modify"])
                self._send(step, item, [_of_bridges(each) if each.kind is Kind.REFUSED else each for each in changes])

    def _plan_leftovers(self) -> None:
        """Images, bridges, and the seeds of VMs that were deleted or migrated by hand."""
        owner = self._request.owner
        if borrowed := self._view.result["borrowed"]:
            self._plan.notes.append(f"{self._request.hypervisor.name}: kept for other VMs: {', '.join(borrowed)}")
        for node in self._view.result["details"]:
            ours = [vm for vm in self._view.vms if vm.node == node and vm.is_owned_by(owner)]
            going = {volume for vm in ours for volume in seeds.attached(vm, owner)}
            for volume in sorted(self._view.files(node).keys() - self._borrowed):
                if names.is_owned(volume, owner) and self._first_to_claim(node, volume) and volume not in going:
                    self._remove_file(node, volume)
        self._plan_interfaces(ProxmoxStep.LEFTOVER_BRIDGES, self._marked_interfaces("absent"))

    def _finish_vm_batches(self) -> None:
        request = self._request
        # Every hypervisor works at once, so those that share a storage share its limit.
        pinned = sorted(node.vm_id for node in request.inventory.nodes.values() if node.vm_id)
        for batch in (batch for step, batch in self._plan.batches.items() if step.phase is Phase.VMS):
            disks = [disk for vm in batch["vms"] for disk in (vm.get("root_disk", {}), *vm.get("disks", ()))]
            sharers = len(self._peers) if any(self._view.is_shared(disk.get("storage", "")) for disk in disks) else 1
            limit = max(1, self._settings["proxmox_storage_concurrency"] // sharers)
            batch.update(storage_concurrency=limit, reserved_vmids=pinned)


def _of_bridges(change: Change) -> Change:
    return replace(change, field=f"proxmox_bridges: {change.field}")

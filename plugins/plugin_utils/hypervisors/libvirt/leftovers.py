"""What the cluster no longer needs on a hypervisor: removed where that was asked for, and otherwise reported."""

from __future__ import annotations

from collections.abc import Sequence

from ....module_utils.changes import Change, deletion
from ....module_utils.libvirt.base_images import NAMELESS
from ...inventory.problems import name_some
from ...providers.backend import Intent, Order, Request
from .images import Images
from .steps import LibvirtStep
from .strays import Strays
from .vm_plan import VmPlan
from .workload import Workload

_LETTING_GO = (Intent.DELETE, Intent.REBUILD)
_REMOVALS = {"image": LibvirtStep.OLD_IMAGES, "network": LibvirtStep.OLD_NETWORKS, "pool": LibvirtStep.OLD_POOLS}


class Leftovers:
    def __init__(self, request: Request, work: Workload) -> None:
        self._request = request
        self._work = work
        self._observed = work.observed
        self._gone = {order.vm_name for order in request.orders if order.intent is Intent.DELETE}
        self._changes: list[Change] = []

    def plan(self) -> list[Change]:
        if self._request.destroy:
            self._destroy()
        elif self._request.shared:
            self._sweep(self._work.pool)
            self._report()
        request, pool = self._request, self._work.pool
        lets_go = not request.destroy and any(order.intent in _LETTING_GO for order in request.orders)
        if lets_go and not Strays(request).is_shared(request.hypervisor.name, pool):
            self._drop_images(pool)
        return self._changes

    def _destroy(self) -> None:
        work, observed = self._work, self._observed
        volumes = observed.volumes_of(work.owner)
        for vm_name in self._request.survey.remnants:
            self._changes += VmPlan(Order(Intent.DELETE, vm_name, vm_name, None), volumes[vm_name], work).plan()
        for name, network in observed.networks.items():
            if network.belongs_to(work.owner):
                self._remove("network", name, [user for user in network.users if user not in self._gone])
        for name, pool in observed.pools.items():
            self._sweep(name)
            self._drop_images(name)
            if pool.belongs_to(work.owner):
                left = [v.name for path, v in observed.volumes.items() if v.pool == name and path not in work.deleted]
                self._remove("pool", name, left)

    def _sweep(self, pool: str) -> None:
        """Remove what interrupted uploads left."""
        for debris in Images(self._observed, pool, self._work.owner).shelf.debris:
            path = f"{self._observed.pools[pool].path}/{debris}"
            if path not in self._observed.overlays and path not in self._observed.users:
                self._work.discard(self._observed.volumes[path])
                self._changes.append(deletion(f"unfinished image {debris}"))

    def _drop_images(self, pool: str) -> None:
        """Outside destroy, an image goes with its last VM, unless the inventory would give it to a new one."""
        work, observed, destroy = self._work, self._observed, self._request.destroy
        images = Images(observed, pool, work.owner)
        shelf, leaving = images.shelf, {order.vm_name for order in self._request.orders if order.intent in _LETTING_GO}
        wanted = {(node.image, node.arch or observed.host.arch) for node in self._request.inventory.nodes.values()}
        for proof in shelf.proofs:
            path = f"{observed.pools[pool].path}/{shelf.base_of(proof)}"
            overlays = set(observed.overlays.get(path, ()))
            users = sorted((overlays - work.deleted) | (set(observed.users.get(path, ())) - leaving))
            was_used = overlays or path in observed.users or proof.subject.startswith(NAMELESS)
            is_spent = was_used and not users and path not in work.images.needed
            if destroy or (is_spent and not any(images.stands_for(proof.subject, *each) for each in wanted)):
                self._remove("image", proof.subject, users, pool=pool)
                work.deleted |= set() if users else {path, f"{observed.pools[pool].path}/{proof}"}

    def _remove(self, what: str, name: str, users: Sequence[str], **where: str) -> None:
        if users:
            self._note(f"the {what} {name} is kept: it is used by {name_some(users)}")
        else:
            self._work.items[_REMOVALS[what]].append({"name": name, "state": "absent", **where})
            self._changes.append(deletion(f"{what} {name}"))

    def _report(self) -> None:
        request = self._request
        claimed = {node.vm_name for node in request.inventory.nodes.values()} | self._gone
        claimed |= {vm.name for survey in request.surveys.values() for vm in survey.vms}
        claimed |= self._observed.files.keys()  # A released VM still has its disks.
        for vm_name in sorted(request.survey.remnants.keys() - claimed):
            self._note(f"the disks of {vm_name} are kept, without a VM. To delete them: -e cluster_prune={vm_name}")
        for name, network in self._observed.networks.items():
            if name not in request.hypervisor.settings["libvirt_networks"] and network.belongs_to(request.owner):
                self._note(f"the network {name} left libvirt_networks, and is kept until destroy")

    def _note(self, text: str) -> None:
        self._work.notes.append(f"{self._request.hypervisor.name}: {text}")

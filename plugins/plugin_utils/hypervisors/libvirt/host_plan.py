"""Plans for one hypervisor: its pool, networks and images, around the plans for its VMs."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from dataclasses import replace
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.request import getproxies_environment

from ....module_utils.changes import Change, creation
from ....module_utils.errors import KilnError
from ....module_utils.images.source import printable
from ....module_utils.libvirt.firewall import CUT_OFF
from ....module_utils.libvirt.network_xml import NetworkSpec, compare_network
from ....module_utils.libvirt.pools import compare_pool
from ....module_utils.libvirt.storage import FILE_POOLS
from ....module_utils.serialise import without_none
from ....module_utils.sizes import GIB
from ...firstboot.seed import SSH_FIRST_BOOTS
from ...inventory.problems import Problems, suggest
from ...inventory.specs import HypervisorSpec, NodeSpec, nic_variable
from ...providers.backend import Batches, Intent, Plan, Request
from ...providers.table import Phase
from .images import Images
from .leftovers import Leftovers
from .observed import Observed
from .other_networks import adopt_networks, check_addresses, release_networks
from .steps import LibvirtStep
from .strays import Strays
from .variables import folder_of, networks_of, pool_of
from .vm_plan import VmPlan
from .workload import Workload

_HOST_VLANS_SINCE = 11_000_000
_EMULATED = "it will be emulated, which is slow; for KVM, enable virtualisation and let QEMU's user open /dev/kvm"


class HostPlan:
    def __init__(self, request: Request, problems: Problems) -> None:
        self._request = request
        self._name = request.hypervisor.name
        self._settings = request.hypervisor.settings
        self._observed: Observed = request.survey.detail
        self._problems = problems
        self._changes: dict[Phase, list[Change]] = defaultdict(list)
        pool = pool_of(request.inventory, request.hypervisor)
        paths = {
            name: p.path
            for name, p in self._observed.pools.items()
            if p.type in FILE_POOLS and (p.active or name == pool)
        }
        paths.setdefault(pool, folder_of(request.inventory, request.hypervisor))
        deleting, rebuilding = (
            {order.vm_name for order in request.orders if order.found and order.intent is intent}
            for intent in (Intent.DELETE, Intent.REBUILD)
        )
        images = Images(self._observed, pool, request.owner, refresh=request.refresh)
        self._work = Workload(request.owner, self._observed, pool, paths, images, problems, deleting, rebuilding)
        self._strays = Strays(request)
        self._work.elsewhere = self._strays.used_elsewhere()

    def plan(self) -> Plan:
        request, work = self._request, self._work
        if hidden := self._hidden_pools():
            advice = f"run site.yml without --check, or `virsh pool-start {hidden[0]}`"
            self._problems.add(
                self._name, f"pool {hidden[0]}", f"it is inactive, which hides the disks in it; {advice}"
            )
            return Plan()
        changes = self._plan_vms()
        if request.release:
            self._changes[Phase.NETWORKS] += release_networks(work)
        elif any(order.intent is Intent.ADOPT for order in request.orders):
            self._changes[Phase.NETWORKS] += adopt_networks(request, work)
        else:
            self._plan_shared()
        shared = {
            "owner": request.owner,
            "in_use": "keep",
            "proxy": _proxy(request.hypervisor),
            "shutdown_timeout": self._settings["libvirt_shutdown_timeout"],
        }
        batches: Batches = {
            step: {"uri": self._settings["libvirt_uri"], step.listing: without_none(work.items[step])}
            | {key: shared[key] for key in step.shared}
            for step in LibvirtStep
            if work.items[step]
        }
        return Plan(changes, self._changes, batches, work.notes)

    def _plan_shared(self) -> None:
        request, work = self._request, self._work
        self._plan_images()
        # A rebuild or a deletion changes the network's reservations too.
        readdresses = any(order.intent in (Intent.REBUILD, Intent.DELETE, Intent.START) for order in request.orders)
        converges = not request.destroy and (request.shared or readdresses)
        # Adopted VMs do without the cluster's pool until one of them gets a volume there.
        adopted = {vm.name for vm in request.survey.vms if vm.provenance.adopted}
        filled = any(item.get("pool") == work.pool for items in work.items.values() for item in items)
        filled |= any(work.pool in move["pools"] for move in work.items[LibvirtStep.MOVES])
        if work.pool not in self._observed.pools:
            wanted = filled or (converges and any(node.vm_name not in adopted for node in request.residents))
        else:
            wanted = converges and bool(request.residents)
        if wanted:
            self._plan_pool()
        if converges:
            self._plan_networks()
            self._check_host()
        self._changes[Phase.LEFTOVERS] += Leftovers(request, work).plan()

    def _hidden_pools(self) -> list[str]:
        """The inactive pools that hold, or may hold, volumes of this cluster."""
        owner, observed = self._request.owner, self._observed
        ours = (vm.name for vm in self._request.survey.vms if vm.owner == owner)
        folders = {posixpath.dirname(path) for name in ours for path in observed.files[name]}
        inactive = (pool for pool in observed.pools.values() if not pool.active)
        return [pool.name for pool in inactive if pool.belongs_to(owner) or pool.path in folders]

    def _plan_vms(self) -> dict[str, list[Change]]:
        volumes = self._observed.volumes_of(self._request.owner)
        changes = {}
        for order in self._request.orders:
            try:
                if order.intent is Intent.ADOPT:
                    from .adoption import plan_adoption

                    changes[order.name] = plan_adoption(order, self._work)
                elif order.target:
                    from .move_plan import MovePlan

                    changes[order.name] = MovePlan(self._request, order).add_to(self._work)
                    continue
                else:
                    changes[order.name] = VmPlan(order, volumes.get(order.vm_name, {}), self._work).plan()
                    changes[order.name] += self._strays.changes(order)
            except KilnError as error:
                self._problems.add(order.name, f"on {self._name}", str(error))
            if order.spec:
                self._check_attachments(order.spec)
                is_new = order.found is None and order.intent is not Intent.ADOPT
                if is_new or order.intent is Intent.REBUILD:
                    check_addresses(order.spec, self._request, self._work)
                if is_new and not self._observed.host.accelerates(order.spec.arch or self._observed.host.arch):
                    self._problems.warn(order.name, f"on {self._name}", _EMULATED)
        return changes

    def _check_attachments(self, node: NodeSpec) -> None:
        observed, ours = self._observed, self._settings["libvirt_networks"]
        for nic in node.nics:
            option = message = ""
            if nic.network and nic.network not in ours and nic.network not in observed.networks:
                option, message = (
                    "network",
                    f"{self._name} has no network {nic.network}; {suggest(nic.network, [*ours, *observed.networks])}",
                )
            elif (
                nic.bridge
                and observed.interfaces is not None
                and nic.bridge not in observed.interfaces
                and node.state == "running"
            ):
                option, message = (
                    "bridge",
                    f"{self._name} has no bridge {nic.bridge}; create it, or name one that it has",
                )
            elif nic.vlan and observed.host.version < _HOST_VLANS_SINCE:
                option, message = "vlan", f"libvirt on {self._name} is older than 11; set libvirt_vlan_tagging: guest"
            if message:
                self._problems.add(node.name, nic_variable(node, nic, option), message)

    def _check_host(self) -> None:
        running = [node for node in self._request.residents if node.state == "running"]
        wanted, present = sum(node.memory for node in running), self._observed.host.memory
        if present and wanted > present:
            sizes = f"its VMs have {wanted / GIB:.1f}G in all, and it has {present / GIB:.1f}G"
            advice = "so the kernel may kill a busy VM; lower vm_memory, or add a hypervisor"
            self._problems.warn(self._name, "vm_memory", f"{sizes}, {advice}")
        used = {nic.network for node in running for nic in node.nics}
        for name in self._observed.cut_off:
            if name in used:
                self._problems.warn(self._name, f"network {name}", CUT_OFF)

    def _plan_pool(self) -> None:
        name, path = self._work.pool, self._settings["libvirt_pool_path"]
        if changes := compare_pool(name, path, self._observed.pools.get(name), self._request.owner):
            self._changes[Phase.POOLS] += changes
            self._work.items[LibvirtStep.POOLS].append({"name": name, "path": path})

    def _plan_networks(self) -> None:
        for network in networks_of(self._request.hypervisor).values():
            if not self._request.residents and network.name not in self._observed.networks:
                continue
            spec = replace(network, hosts=self._hosts_on(network))
            try:
                changes = compare_network(
                    spec, self._observed.networks, self._observed.routes, self._request.owner
                ).changes
            except KilnError as error:
                self._problems.add(self._name, f"libvirt_networks.{spec.name}", str(error))
                continue
            self._changes[Phase.NETWORKS] += changes
            if any(change.acts for change in changes):
                self._work.items[LibvirtStep.NETWORKS].append(vars(spec))

    def _hosts_on(self, network: NetworkSpec) -> list[dict[str, Any]]:
        """Every VM keeps its entries for as long as it exists, in the inventory or not."""
        request = self._request
        deleted = {order.vm_name for order in request.orders if order.intent is Intent.DELETE}
        guests = {
            vm.name: (vm.provenance.built.hostname, vm.provenance.built.nics)
            for vm in request.survey.vms
            if vm.owner == request.owner and vm.name not in deleted
        }
        guests |= {node.vm_name: (node.hostname, node.nics) for node in request.residents}
        guests |= {order.vm_name: (order.spec.hostname, order.spec.nics) for order in request.orders if order.spec}
        # An installer, or a guest without a seed, asks DHCP for its address.
        asking = {
            node.vm_name for node in request.residents if node.image.iso or node.first_boot not in SSH_FIRST_BOOTS
        }
        hosts: dict[str, dict[str, Any]] = {
            address: {"ip": address, "name": hostname, "mac": nic.mac, "static": vm_name not in asking}
            for vm_name, (hostname, nics) in guests.items()
            for nic in nics
            if nic.network == network.name
            for address in nic.addresses
        }
        nics = (nic for _, nics in guests.values() for nic in nics if nic.network == network.name)
        for address in (request.inventory.cluster.vip, *(address for nic in nics for address in nic.extra_addresses)):
            if address and ip_address(address) in ip_network(network.cidr):
                # Reserved for a MAC that nothing has, so that DHCP never gives it out.
                mac = (b"\x02\x00" + ip_address(address).packed).hex(":")
                hosts[address] = {"ip": address, "mac": mac, "static": True}
        return list(hosts.values())

    def _plan_images(self) -> None:
        for item in self._work.images.to_stage.values():
            self._work.items[LibvirtStep.IMAGES].append(item)
            self._changes[Phase.IMAGES].append(creation("image", printable(item["src"])))


def _proxy(hypervisor: HypervisorSpec) -> dict[str, str]:
    """The controller's own proxy is passed on where the controller downloads, since sudo would drop it."""
    if url := hypervisor.settings["libvirt_proxy"]:
        return {"http": url, "https": url}
    inherited = getproxies_environment() if hypervisor.local else {}
    options = {"http": "http", "https": "https", "no": "exceptions"}
    return {option: inherited[key] for key, option in options.items() if key in inherited}

"""Proxmox VE, through its API. Every task loads this file, so the rest is imported only where it is used."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ....module_utils.errors import KilnError
from ...inventory.problems import Problems
from ...inventory.specs import HypervisorSpec, Inventory, NicSpec, NodeSpec, nic_variable
from ...model.provenance import Provenance
from ...model.survey import FoundVm, OtherVm, Survey
from ...providers.backend import Backend, Batches, Order, Passage, Plan, Request, Results, Route
from ...providers.table import Step
from .steps import ProxmoxStep
from .variables import VARIABLES, connection, node_name, owner_tag

DEFAULT_BRIDGE = "vmbr0"

_VM_NAME = re.compile(r"(?i)(?:[a-z0-9](?:[a-z0-9-]*[a-z0-9])?\.)*[a-z0-9](?:[a-z0-9-]*[a-z0-9])?")


class ProxmoxBackend(Backend):
    steps = ProxmoxStep
    variables = VARIABLES

    def check_access(self, hypervisor: HypervisorSpec, problems: Problems) -> None:
        if not hypervisor.settings["proxmox_api_token"]:
            problems.add(hypervisor.name, "proxmox_api_token", "is required; docs/proxmox.md shows how to make one")

    def check(self, inventory: Inventory, hypervisor: HypervisorSpec, problems: Problems) -> None:
        address = (connection(hypervisor)["api_url"], node_name(hypervisor))
        twin = next(
            other
            for other in _siblings(inventory, hypervisor)
            if (connection(other)["api_url"], node_name(other)) == address
        )
        if twin.name != hypervisor.name:
            problems.add(
                hypervisor.name, "proxmox_node", f"{twin.name} is the node {address[1]} too; set each one's own"
            )

    def fit(self, node: NodeSpec, hypervisor: HypervisorSpec, problems: Problems) -> NodeSpec:
        if not _VM_NAME.fullmatch(node.vm_name):
            problems.add(node.name, "vm_name", "Proxmox takes only DNS names; use letters, digits and hyphens")
        for device in node.devices:
            if not re.fullmatch(r"[A-Za-z][\w-]+", device.pci or device.usb or ""):
                advice = "a token may pass a device only by its resource mapping; give the mapping's name"
                problems.add(node.name, "vm_devices", f"{device.name}: {advice}")
        if node.address is None and node.boot_timeout and not node.guest_agent:
            advice = "Proxmox learns a DHCP address only from the guest agent; set vm_ip, or vm_guest_agent: true"
            problems.add(node.name, "vm_ip", advice)
        if node.arch not in (None, "x86_64"):
            problems.add(node.name, "vm_arch", "Proxmox VE runs x86_64 guests only; remove the variable")
        root_disk = replace(node.root_disk, bus=node.root_disk.bus or "scsi")
        return replace(node, root_disk=root_disk, nics=tuple(_fit_nic(node, nic, problems) for nic in node.nics))

    def route(self, hypervisor: HypervisorSpec, step: Step) -> Route:
        return Route(on_controller=False, become=True) if step is ProxmoxStep.SNIPPET_VMS else Route()

    def survey_batches(
        self, inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec, others: Sequence[str] = ()
    ) -> Batches:
        nodes = inventory.nodes.values()
        images = [node.image for node in nodes]
        volumes = [volume for image in images for volume in (image.volume, image.iso, image.url) if volume]
        for settings in (hypervisor.settings, *(node.settings for node in nodes)):
            volumes += settings["proxmox_options"].values()
        storages = {match[1] for volume in volumes if (match := re.match(r"(?:file=)?([\w.-]+):\w+/", volume))}
        survey = {
            **connection(hypervisor),
            "node": node_name(hypervisor),
            "other_nodes": [node_name(other) for other in _siblings(inventory, hypervisor)],
            "tag": owner_tag(inventory.cluster.name),
            "owner": owner,
            "names": [node.vm_name for node in nodes],
            "others": list(others),
            "macs": [nic.mac for node in nodes if node.state != "absent" for nic in node.nics if nic.mac],
            "templates": sorted({image.template for image in images if image.template}),
            "storages": sorted({hypervisor.settings["proxmox_file_storage"], *storages}),
        }
        return {ProxmoxStep.SURVEY: survey}

    def read_survey(
        self, inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec, results: Results
    ) -> Survey:
        from .claims import claims_among
        from .view import View, footprint_of

        view = View(node_name(hypervisor), results[ProxmoxStep.SURVEY])
        if not any("VM.Audit" in privileges for privileges in view.result["permissions"].values()):
            # Proxmox would list no VMs rather than refuse, and they would all seem to be gone.
            raise KilnError(
                "the token lacks VM.Audit, so it sees no VMs. A token has no privileges of its user's unless they are "
                "granted to it too; see docs/proxmox.md"
            )
        found = []
        for vm in view.vms:
            if owner:
                vm.refuse_newer_mark(owner)
            if vm.mark and vm.node in view.result["scope"] and vm.mark.details.get("cluster") == inventory.cluster.name:
                provenance = Provenance.from_details(vm.mark.details)
                identity = (vm.name, str(vm.vmid), vm.mark.owner, provenance)
                at_home = FoundVm(*identity, vm.running, hypervisor.name, vm, footprint_of(vm), kept_up=vm.is_kept_up)
                found.append(at_home if vm.node == view.node else replace(at_home, away=vm.node))
        node, storage = view.result["nodes"][view.node], hypervisor.settings["proxmox_file_storage"]
        others: tuple[OtherVm, ...] = ()
        if view.result["others"]:
            from .others import others_in

            others = others_in(view, inventory, owner, hypervisor)
        return Survey(
            vms=tuple(found),
            others=others,
            hidden={
                _host_of(inventory, hypervisor, n): ids
                for n, ids in view.hidden(owner_tag(inventory.cluster.name)).items()
            },
            free_memory=view.free_memory,
            detail=view,
            software=f"Proxmox VE {view.result['version']}",
            cpus=node.get("maxcpu"),
            memory=node.get("maxmem"),
            room=view.room,
            default_storage=hypervisor.settings["proxmox_storage"],
            macs=view.macs,
            claims=claims_among(view.files(view.node), hypervisor),
            claims_store=" ".join([storage, *view.cluster]) if view.is_shared(storage) else "",
        )

    def exchange_claims(self, hypervisor: HypervisorSpec, add: Sequence[str], remove: Sequence[str]) -> Sequence[str]:
        from .claims import exchange_claims

        return exchange_claims(hypervisor, add, remove)

    def plan(self, request: Request, problems: Problems) -> Plan:
        from .planning import Planner

        return Planner(request, problems).plan()

    def passage(self, request: Request, order: Order) -> Passage:
        from .passage import passage

        return passage(request, order)

    def guests_batch(
        self, owner: str, hypervisor: HypervisorSpec, nodes: Sequence[NodeSpec], *, wait: int, console: bool
    ) -> Batches:
        vms = [{"name": node.vm_name, "mac": node.nics[0].mac} for node in nodes]
        return {ProxmoxStep.GUESTS: {**connection(hypervisor), "owner": owner, "vms": vms, "wait": wait}}


def _siblings(inventory: Inventory, hypervisor: HypervisorSpec) -> list[HypervisorSpec]:
    return [other for other in inventory.hypervisors.values() if other.kind == hypervisor.kind]


def _host_of(inventory: Inventory, hypervisor: HypervisorSpec, node: str) -> str:
    """The inventory's name for a node of the hypervisor's cluster, if it has just one."""
    names = [other.name for other in _siblings(inventory, hypervisor) if node_name(other) == node]
    return names[0] if len(names) == 1 else node


def _fit_nic(node: NodeSpec, nic: NicSpec, problems: Problems) -> NicSpec:
    if nic.network:
        message = f"{nic.network} is a libvirt network; on Proxmox, name a bridge, such as vm_bridge: {DEFAULT_BRIDGE}"
        problems.add(node.name, nic_variable(node, nic, "network"), message)
        return nic
    return replace(nic, bridge=nic.bridge or DEFAULT_BRIDGE)


BACKEND = ProxmoxBackend()

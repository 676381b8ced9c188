"""Plans the mark that adopts a VM."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ....module_utils.changes import Change
from ....module_utils.errors import KilnError
from ....module_utils.libvirt.adopted import fixtures, stated_nic, stated_size
from ....module_utils.libvirt.domain_devices import host_device_source, owned, read_host_device
from ....module_utils.libvirt.domain_plan import compare_domain
from ....module_utils.libvirt.domain_spec import DomainSpec, HostDevice
from ....module_utils.libvirt.names import VolumeName
from ....module_utils.libvirt.xml import Element, child, parse, render, tag, write_mark
from ....module_utils.sizes import format_size
from ...inventory.specs import DeviceSpec, DiskSpec, NodeSpec
from ...model.survey import FoundVm
from ...providers.backend import Intent, Order
from .foreign import Foreign, path_of
from .images import Images
from .observed import FOUND_VOLUMES
from .steps import LibvirtStep
from .vm_plan import VmPlan
from .workload import Workload


def plan_adoption(order: Order, work: Workload) -> list[Change]:
    """Add the mark to the work, and return what a converging run would find once it is there."""
    if not (order.other and order.spec and order.provenance):
        raise KilnError("there is no such VM to adopt")
    if order.other.refusal:
        raise KilnError(order.other.refusal)
    vm: Foreign = order.other.detail
    disks = _match_disks(vm, order.spec, work)
    provenance = replace(order.provenance, generation=_generation(vm, order.provenance.generation, work))
    volumes = _volumes(vm, disks, provenance.generation, work)
    devices = {f"disk-{name}": path_of(disk) for name, disk in disks.items()} | _match_devices(vm, order.spec)
    item = {
        "name": order.vm_name,
        "adopt": {"uuid": order.other.id, "devices": devices},
        "notes": provenance.to_details() | ({FOUND_VOLUMES: volumes} if volumes else {}),
    }
    work.items[LibvirtStep.DOMAINS].append(item)

    config = parse(vm.domain.config)
    write_mark(config, compare_domain(DomainSpec.from_options(item), vm.domain, work.observed.host, work.owner).mark)
    marked = replace(vm.domain, config=render(config))
    found = FoundVm(
        marked.name, order.other.id, work.owner, provenance, bool(marked.live), order.other.hypervisor, marked
    )
    observed = replace(work.observed, adopted={**work.observed.adopted, order.vm_name: volumes})
    images = Images(observed, work.pool, work.owner)
    trial = Workload(work.owner, observed, work.pool, work.pool_paths, images, work.problems, notes=work.notes)
    converge = replace(order, intent=Intent.CONVERGE, found=found, provenance=provenance)
    return VmPlan(converge, observed.volumes_of(work.owner).get(order.vm_name, {}), trial).plan()


def _match_disks(vm: Foreign, node: NodeSpec, work: Workload) -> dict[str, Element]:
    """The VM's disks by their names in the spec. One that Kiln once named stays Kiln's, in the spec or not."""
    given = owned(child(vm.config, "devices"), "disk").values()
    wanted = {disk.name: disk for disk in node.extra_disks}
    matched = {name: disk for name, disk in vm.extras.items() if name in wanted}
    spare = {name: disk for name, disk in vm.extras.items() if name not in wanted}
    sizes = {name: stated_size(work.observed.volumes[path_of(disk)].capacity) for name, disk in spare.items()}
    for name, disk in wanted.items():
        if name not in matched and spare:
            matched[name] = spare.pop(_same_size(disk, {each: sizes[each] for each in spare}))
    matched |= {name: disk for name, disk in spare.items() if disk in given}
    work.notes += [
        f"{node.name}: the disk {name} is not in vm_extra_disks; it stays attached, and Kiln never deletes it"
        for name, disk in spare.items()
        if disk not in given
    ]
    return matched | {name: disk for name, disk in (("root", vm.root), ("seed", vm.seed)) if disk is not None}


def _same_size(wanted: DiskSpec, sizes: Mapping[str, int]) -> str:
    """A guess between two would let `cluster_prune` delete the wrong one."""
    fitting = [name for name, size in sizes.items() if size == wanted.size]
    if len(fitting) != 1:
        listed = ", ".join(f"{name} ({format_size(size)})" for name, size in sizes.items())
        raise KilnError(f"vm_extra_disks.{wanted.name} could be any or none of its disks {listed}; use those names")
    return fitting[0]


def _generation(vm: Foreign, given: int, work: Workload) -> int:
    """A VM that this cluster released goes on counting, so that its next root disk gets a name of its own."""
    names = (VolumeName.parse(path.rpartition("/")[2], work.owner) for path in work.observed.files[vm.domain.name])
    return max((int(name.detail) for name in names if name and name.kind == "root"), default=given)


def _volumes(vm: Foreign, disks: Mapping[str, Element], generation: int, work: Workload) -> dict[str, str]:
    """Those that go with the VM, by part. Its base image is never one of them."""
    parts = {"root": f"root-{generation}", "seed": f"seed-{generation}"}
    paths = {parts["seed"]: vm.ignition} | {parts.get(name, f"disk-{name}"): path_of(d) for name, d in disks.items()}
    return {part: path for part, path in paths.items() if path in work.observed.volumes}


def _match_devices(vm: Foreign, node: NodeSpec) -> dict[str, str]:
    macs = {stated_nic("", element).mac for element in vm.nics}
    passed: Sequence[str | None] = [device.pci or device.usb for device in vm.host_devices.values()]
    return {
        **{f"nic-{nic.name}": nic.mac for nic in node.nics if nic.mac and nic.mac in macs},
        **{f"device-{device.name}": address for device in node.devices if (address := _address(device)) in passed},
        **fixtures(DomainSpec("", tpm=node.tpm, guest_agent=node.guest_agent, display=node.display)),
    }


def _address(device: DeviceSpec) -> str:
    """As libvirt spells it."""
    source = host_device_source(HostDevice(device.name, device.pci, device.usb))
    spelled = read_host_device("", tag("hostdev", source, type="pci" if device.pci else "usb"))
    return spelled.pci or spelled.usb or ""

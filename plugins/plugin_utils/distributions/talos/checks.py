"""The mistakes in a Talos inventory that `talosctl validate` does not see."""

from __future__ import annotations

from collections.abc import Sequence

from ....module_utils.errors import KilnError
from ....module_utils.sizes import GIB, format_size
from ...inventory.problems import Problems
from ...inventory.specs import Inventory, NodeSpec, Role
from . import bundle
from .blueprint import described_schematic, image_schematic, patched_schematic
from .disks import INSTALL_DISK
from .factory import DISK_IMAGE, GUEST_AGENT, INSTALLER_ISO
from .node import etcd_name
from .patches import BadConfig, Patches, documents_in
from .schematic import EXTENSIONS, KERNEL_ARGS, SCHEMATIC
from .versions import KUBERNETES, OLDEST_TALOS, TALOS, check_pair, minor

_MIN_DISK = 10 * GIB
_MIN_MEMORY = {Role.CONTROL_PLANE: 2 * GIB, Role.WORKER: GIB}
_BELOW_X86_64_V2 = """486 athlon conroe core2duo coreduo kvm32 kvm64 n270 opteron_g1 opteron_g2 opteron_g3
    penryn pentium pentium2 pentium3 phenom qemu32 qemu64"""


def check_inventory(inventory: Inventory, problems: Problems) -> None:
    _check_cluster(inventory, problems)
    for node in inventory.members:
        if not node.bare:
            _check_hardware(node, problems)
            _check_boot(node, problems)
            _check_mounts(node, problems)
        if _check_patches(node, problems):
            _check_schematic(node, problems)
            _check_install_disk(node, inventory, problems)


def _check_mounts(node: NodeSpec, problems: Problems) -> None:
    for disk in (disk for disk in node.extra_disks if disk.mount):
        if disk.mount != f"/var/mnt/{disk.name}":
            advice = f"Talos mounts {disk.name} at /var/mnt/{disk.name} and nowhere else; use that"
            problems.add(node.name, "vm_extra_disks", advice)
        if "_" in disk.name:
            problems.add(
                node.name, "vm_extra_disks", f"Talos mounts no volume with a _ in its name; rename {disk.name}"
            )


def _check_cluster(inventory: Inventory, problems: Problems) -> None:
    cluster = inventory.cluster
    talos, kubernetes = cluster.settings[TALOS], cluster.settings[KUBERNETES]
    if talos and minor(talos) < OLDEST_TALOS:
        problems.add(cluster.name, TALOS, f"{talos} is too old; Kiln needs Talos v1.{OLDEST_TALOS[1]} or later")
    elif talos and kubernetes:
        try:
            check_pair(talos, kubernetes)
        except KilnError as error:
            problems.add(cluster.name, KUBERNETES, str(error))
    try:
        bundle.brought(cluster.settings)
    except KilnError as error:
        problems.add(cluster.name, "talos_secrets", str(error))
    servers = [node for node in inventory.members if node.role is Role.CONTROL_PLANE]
    _check_etcd_names(servers, problems)
    if servers and not (cluster.vip or cluster.endpoint or any(server.address or server.bare for server in servers)):
        problems.add(
            servers[0].name,
            "vm_ip",
            "Talos needs the API's address before any node boots; set a static vm_ip, cluster_vip or cluster_endpoint",
        )


def _check_etcd_names(servers: Sequence[NodeSpec], problems: Problems) -> None:
    holders: dict[str, NodeSpec] = {}
    for server in servers:
        name = etcd_name(server.hostname)
        if (holder := holders.setdefault(name, server)) is not server:
            problems.add(
                server.name,
                "vm_hostname",
                f"etcd would call both it and {holder.name} {name}, and each would evict the other; "
                "make their hostnames differ before the first dot",
            )


def _check_hardware(node: NodeSpec, problems: Problems) -> None:
    for variable, size, least in (
        ("vm_disk", node.root_disk.size, _MIN_DISK),
        ("vm_memory", node.memory, _MIN_MEMORY[node.role]),
    ):
        if size < least:
            problems.add(
                node.name, variable, f"{format_size(size)} is too small for Talos; use at least {format_size(least)}"
            )
    if node.cpu_type.lower() in _BELOW_X86_64_V2.split():
        problems.add(node.name, "vm_cpu_type", f"{node.cpu_type} lacks x86-64-v2, which Talos needs; use host")


def _check_boot(node: NodeSpec, problems: Problems) -> None:
    if node.image.name not in (None, DISK_IMAGE, INSTALLER_ISO):
        advice = f"use {DISK_IMAGE} or {INSTALLER_ISO}, or leave it unset"
        problems.add(node.name, "vm_image", f"{node.image.name} is not Talos; {advice}")


def _check_install_disk(node: NodeSpec, inventory: Inventory, problems: Problems) -> None:
    given = node.settings[INSTALL_DISK]
    if not node.bare:
        # Groups share variables, so one machine that reads this value is enough.
        if given and all(other.settings[INSTALL_DISK] != given for other in inventory.members if other.bare):
            problems.warn(
                node.name, INSTALL_DISK, "has no effect on a VM, which gets Talos on its root disk; remove it"
            )
        return
    if not given:
        advice = "name the disk to erase, such as /dev/nvme0n1; `talosctl get disks --insecure` lists them"
        problems.add(node.name, INSTALL_DISK, f"is needed with vm_hypervisor: none; {advice}")
    patches, choices = Patches.of(node), ("machine.install.disk", "machine.install.diskSelector")
    if patches.sets(*choices) or patches.deletes(choices[0]):
        advice = f"only {INSTALL_DISK} does that here; give that patch to the VMs alone"
        problems.add(node.name, "talos_patches", f"a patch chooses the disk to install to, and {advice}")


def _check_patches(node: NodeSpec, problems: Problems) -> bool:
    """Whether they can all be read."""
    readable = True
    for patch in node.settings["talos_patches"]:
        try:
            documents_in(patch)
        except BadConfig as error:
            problems.add(node.name, error.source, error.reason)
            readable = False
    return readable


def _check_schematic(node: NodeSpec, problems: Problems) -> None:
    try:
        described = described_schematic(node)
    except KilnError as error:
        problems.add(node.name, SCHEMATIC, str(error))
        return
    if described is None:
        return
    variable = next(name for name in (SCHEMATIC, EXTENSIONS, KERNEL_ARGS) if node.settings[name])
    if patched := patched_schematic(node):
        if patched != described.id:
            fate = f"is lost at each install and upgrade, as a patch's machine.install.image names {patched[:8]}"
            problems.warn(node.name, variable, f"{fate}; remove that, and give its schematic as {SCHEMATIC}")
    elif (own := image_schematic(node)) not in (None, described.id):
        fate = f"takes the place of vm_image's schematic {str(own)[:8]} at each install and upgrade"
        problems.warn(node.name, variable, f"{fate}; give that schematic's data as {SCHEMATIC} to keep it")
    if GUEST_AGENT in described.extensions and not (node.guest_agent or node.bare):
        advice = "remove the extension or the variable"
        problems.warn(node.name, "vm_guest_agent", f"is ignored, as {GUEST_AGENT} cannot start without it; {advice}")

"""What Proxmox would refuse halfway through, found before anything changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass

from ....module_utils.errors import KilnError
from ....module_utils.proxmox import cloudinit, identity, names, properties
from ....module_utils.proxmox.creating import check_clone_kind
from ....module_utils.proxmox.disks import misplaced, slots_by_name
from ....module_utils.proxmox.images import Image
from ....module_utils.proxmox.vm import Vm
from ....module_utils.proxmox.wanted import Wanted
from ...inventory.problems import Problems, suggest
from .options import check_options
from .view import View

VM_PRIVILEGES = (
    *("VM.Allocate", "VM.Audit", "VM.PowerMgmt"),
    *(f"VM.Config.{part}" for part in ("CDROM", "CPU", "Disk", "HWType", "Memory", "Network", "Options")),
)
FILE_PRIVILEGES = ("Datastore.Allocate", "Datastore.AllocateTemplate", "Datastore.Audit")
_MAPPINGS = {"hostpci": "pci", "usb": "usb", "virtiofs": "dir"}


@dataclass
class Preflight:
    """Checks for one hypervisor."""

    view: View
    hypervisor: str
    problems: Problems
    new_bridges: Collection[str]

    def need(self, path: str, privileges: Iterable[str], pool: str | None = None) -> None:
        held = self.view.privileges(path) | (self.view.privileges(f"/pool/{pool}") if pool else set())
        if missing := [privilege for privilege in privileges if privilege not in held]:
            where = f"/pool/{pool}" if pool else "/vms" if path == "/vms/new" else path
            message = f"the token lacks {', '.join(missing)} on {where}; grant it as docs/proxmox.md shows"
            self.problems.add(self.hypervisor, "proxmox_api_token", message)

    def check_vm(self, host: str, wanted: Wanted, vm: Vm | None, *, new_root: bool) -> None:
        """For a VM that is about to be changed."""
        path = f"/vms/{vm.vmid if vm else wanted.vmid or 'new'}"
        self.need(path, VM_PRIVILEGES, vm.pool if vm else wanted.pool)
        node = vm.node if vm and not wanted.move else self.view.node
        if wanted.state == "absent":
            if vm and vm.managed.seeded:
                self.need(f"/storage/{wanted.file_storage}", FILE_PRIVILEGES)
            return
        if vm is None and (obstacle := identity.obstacle(wanted, self.view.census)):
            self.problems.add(host, *obstacle)
        if vm and wanted.move:
            self.need(path, ["VM.Migrate"] if vm.node != node else [], vm.pool)
            for storage in set(misplaced(wanted, vm).values()):
                self._check_storage(host, "vm_storage", node, storage, "images", ["Datastore.AllocateSpace"])
        if wanted.ha not in (None, bool(vm and vm.ha)):
            self._check_ha(host, wanted, vm)
        if wanted.pool:
            self._check_pool(host, wanted.pool, vm)
        if wanted.seed:
            self._check_seed(wanted, node, path)
            self._check_seed_lets_it_migrate(wanted, vm, node, wanted.seed.delivery)
        if new_root:
            self._check_source(host, wanted, node, exists=vm is not None)
        if new_root and vm and cloudinit.slots(vm):
            self.need(path, ["VM.Config.Cloudinit"], vm.pool)
        self._check_disks(host, wanted, vm, node, new_root)
        self._check_attachments(host, wanted, node)
        self._check_options(host, wanted, vm, node)

    def check_marking(self, vm: Vm) -> None:
        """For a VM of which only the tags and the notes change."""
        self.need(f"/vms/{vm.vmid}", ["VM.Config.Options"], vm.pool)

    def check_image(self, image: Image, node: str) -> None:
        if image.content == "import" and self.view.version < (8, 4):
            message = (
                f"Proxmox VE {self.view.result['version']} cannot import disk images; upgrade to 8.4, or use a template"
            )
            self.problems.add(self.hypervisor, "vm_image", message)
        self._check_storage(
            self.hypervisor, "proxmox_file_storage", node, image.storage, image.content, FILE_PRIVILEGES
        )

    def check_agent(self, host: str, wanted: Wanted, vm: Vm | None) -> None:
        """For a VM whose address only its guest agent can tell."""
        agent = properties.parse((wanted.options or {}).get("agent", "1"), "enabled")
        if not properties.is_on(agent.get("enabled", "")):
            advice = "Proxmox learns a DHCP address only from the guest agent; enable it, or set vm_ip"
            self.problems.add(host, "proxmox_options", f"the option agent is off, but {advice}")
        path, pool = (f"/vms/{vm.vmid}", vm.pool) if vm else (f"/vms/{wanted.vmid or 'new'}", wanted.pool)
        self.need(path, ["VM.Monitor" if self.view.version < (9,) else "VM.GuestAgent.Audit"], pool)

    def _check_ha(self, host: str, wanted: Wanted, vm: Vm | None) -> None:
        self.need("/", ["Sys.Console"])
        files = (
            {volume.partition(":")[0] for volume in vm.files} if vm else {wanted.file_storage} if wanted.seed else set()
        )
        if wanted.ha and (local := sorted(name for name in files if not self.view.is_shared(name))):
            advice = "point proxmox_file_storage at a shared storage" + (", and replace the node" if vm else "")
            self.problems.add(
                host, "proxmox_ha", f"no other node could start it, as its seed is on {local[0]}; {advice}"
            )
        disks = {disk.storage or "" for disk in (*([wanted.root] if wanted.root else []), *wanted.disks)}
        if wanted.ha and (local := sorted(name for name in disks if not self.view.is_shared(name))):
            self.problems.warn(host, "proxmox_ha", f"it can fail over only if you replicate its disks on {local[0]}")

    def _check_pool(self, host: str, pool: str, vm: Vm | None) -> None:
        path = f"/pool/{pool}"
        if "Pool.Audit" not in self.view.privileges(path):
            # Proxmox then hides the pool, and that a VM is in it.
            self.need(path, ["Pool.Audit"])
        elif pool not in self.view.result["pools"]:
            self.problems.add(host, "proxmox_pool", f"there is no pool {pool}; create it with `pveum pool add {pool}`")
        elif vm and vm.pool != pool:
            self.need(path, ["Pool.Allocate"])

    def _check_seed_lets_it_migrate(self, wanted: Wanted, vm: Vm | None, node: str, content: str) -> None:
        used = {disk.storage or "" for disk in (*([wanted.root] if wanted.root else []), *wanted.disks)}
        if wanted.template and not wanted.full_clone and vm is None:
            with suppress(KilnError):  # `_check_source` reports a missing template.
                template = self.view.census.template(wanted.template, node)
                used = {template.drives[slot].storage for slot in template.disk_slots}
                used |= {disk.storage or "" for disk in wanted.disks}
        has_peers = len(self.view.result["nodes"]) > 1
        if has_peers and all(map(self.view.is_shared, used)) and not self.view.is_shared(wanted.file_storage):
            storages = self.view.storages(node).items()
            able = [name for name, entry in storages if entry.get("shared") and content in entry["content"].split(",")]
            self.problems.warn(
                self.hypervisor,
                "proxmox_file_storage",
                f"VMs with shared disks get their seeds on {wanted.file_storage}, which only {node} has, so they can "
                f"neither migrate nor fail over; use {' or '.join(able) or f'a shared storage that takes {content}'}",
            )

    def _check_seed(self, wanted: Wanted, node: str, path: str) -> None:
        delivery = wanted.seed.delivery if wanted.seed else "iso"
        self._check_storage(
            self.hypervisor, "proxmox_file_storage", node, wanted.file_storage, delivery, FILE_PRIVILEGES
        )
        if delivery == "snippets" or wanted.template:
            self.need(path, ["VM.Config.Cloudinit"], wanted.pool)

    def _check_storage(
        self, host: str, variable: str, node: str, name: str, content: str, privileges: Iterable[str]
    ) -> None:
        storages = self.view.storages(node)
        contents = storages.get(name, {}).get("content", "").split(",")
        if name not in storages:
            able = [other for other, entry in storages.items() if content in entry["content"].split(",")]
            problem = f"{node} has no storage {name} that the token may see (Datastore.Audit); {suggest(name, able)}"
        elif not storages[name].get("active"):
            problem = f"the storage {name} is not active on {node}; enable or mount it"
        elif content not in contents:
            command = f"pvesm set {name} --content {','.join(sorted([*contents, content]))}"
            problem = f"the storage {name} does not take the content type {content}; run `{command}`, or choose another"
        else:
            self.need(f"/storage/{name}", privileges)
            return
        self.problems.add(host, variable, problem)

    def _check_disks(self, host: str, wanted: Wanted, vm: Vm | None, node: str, new_root: bool) -> None:
        existing = slots_by_name(vm) if vm else {}
        new = [disk for disk in wanted.disks if disk.name not in existing and disk.state == "present"]
        if wanted.root and new_root and (vm or wanted.full_clone or not wanted.template):
            new.append(wanted.root)
        for disk in new:
            name = disk.storage or ""
            self._check_storage(host, "vm_storage", node, name, "images", ["Datastore.AllocateSpace"])
            kind = self.view.storages(node).get(name, {}).get("type")
            if disk.format == "qcow2" and kind in ("lvmthin", "rbd", "zfspool"):
                self.problems.add(host, "vm_storage", f"{name} holds only raw disks; remove the format of {disk.name}")

    def _check_source(self, host: str, wanted: Wanted, node: str, *, exists: bool) -> None:
        volume = wanted.image or wanted.iso or ""
        try:
            if wanted.template:
                self._check_template(wanted, self.view.census.template(wanted.template, node), node, exists)
            elif wanted.image and ":iso/" in volume:
                raise KilnError(f"Proxmox cannot import a disk from ISO storage; move {volume} to import content")
            elif ":" not in volume:
                raise KilnError(f"{volume} is no Proxmox volume; write it like local:import/{volume}")
            elif (
                _is_file(volume)
                and not names.is_owned(volume, wanted.owner)
                and not self.view.files(node).newest(volume)
            ):
                raise KilnError(f"there is no {volume} on {node}; upload it, or give a url for Kiln to stage")
        except KilnError as error:
            self.problems.add(host, "vm_image", str(error))

    def _check_template(self, wanted: Wanted, template: Vm, node: str, exists: bool) -> None:
        if template.node not in self.view.online:
            raise KilnError(f"the template {template.name} is on {template.node}, which is offline")
        self.need(f"/vms/{template.vmid}", ["VM.Clone"], template.pool)
        if not exists:
            check_clone_kind(wanted, template)
        used = {drive.storage for drive in template.drives.values() if drive.volume != "none"}
        if wanted.full_clone and wanted.root and wanted.root.storage and not exists:
            used.add(wanted.root.storage)
        else:
            for slot in template.disk_slots:
                self.need(f"/storage/{template.drives[slot].storage}", ["Datastore.AllocateSpace"])
        if template.node != node and (local := sorted(name for name in used if not self.view.is_shared(name))):
            raise KilnError(
                f"the template {template.name} is on {template.node}, and cloning it to {node} needs shared storage, "
                f"which {', '.join(local)} is not; use shared storage, or give {node} a template of that name"
            )

    def _check_attachments(self, host: str, wanted: Wanted, node: str) -> None:
        bridges = self.view.bridges(node)
        for name in {nic.bridge for nic in wanted.nics or ()}:
            if name not in bridges and name not in self.new_bridges:
                advice = f"declare it in proxmox_bridges, or else {suggest(name, bridges)}"
                self.problems.add(
                    host, "vm_bridge", f"{node} has no bridge {name} that the token may use (SDN.Use); {advice}"
                )
            elif bridges.get(name, {}).get("type") != "vnet":
                self.need(f"/sdn/zones/localnetwork/{name}", ["SDN.Use"])
        for device in wanted.devices or ():
            self.need(f"/mapping/{_MAPPINGS[device.family]}/{device.mapping}", ["Mapping.Use"])

    def _check_options(self, host: str, wanted: Wanted, vm: Vm | None, node: str) -> None:
        template = None
        if wanted.template and vm is None:
            with suppress(KilnError):  # `_check_source` reports a missing template.
                template = self.view.census.template(wanted.template, node)
            if template is None or not template.disk_slots:
                return
        check_options(host, wanted, vm, template, self.view, self.problems)
        for key, text in (wanted.options or {}).items():
            if text and not (vm and key in vm.options and properties.same(key, text, vm.options[key])):
                self._check_option_needs(host, key, text, node)

    def _check_option_needs(self, host: str, key: str, text: str, node: str) -> None:
        """The privileges and volumes that writing an option takes."""
        family, fields = properties.family(key), properties.parse(text, "dirid")
        if key == "startup":
            self.need("/", ["Sys.Modify"])
        elif key == "rng0" and "/dev/hwrng" in text:
            self.need("/mapping/hwrng", ["Mapping.Use"])
        elif family in _MAPPINGS and (mapping := fields.get("dirid" if family == "virtiofs" else "mapping")):
            self.need(f"/mapping/{_MAPPINGS[family]}/{mapping}", ["Mapping.Use"])
        elif properties.DRIVE_KEY.fullmatch(key) and ":" in (drive := properties.Drive.parse(text)).volume:
            is_iso = ":iso/" in drive.volume
            self._check_storage(host, "proxmox_options", node, drive.storage, "iso" if is_iso else "images", ())
            if is_iso and drive.storage in self.view.storages(node) and drive.volume not in self.view.files(node):
                self.problems.add(host, "proxmox_options", f"there is no {drive.volume} on {node}; upload it")


def _is_file(volume: str) -> bool:
    return ":iso/" in volume or ":import/" in volume

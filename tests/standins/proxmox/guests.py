"""Tells the lab's stand-in guests when VMs start, stop and lose their disks."""

from tests.lab.guests import Machine, Nic, read_seed

from . import properties


def first_boot_files(vm):
    """What a guest finds on the first drive labelled cidata, and whether another ISO is attached."""
    seeds, installer = [], False
    for drive in vm.drives().values():
        if properties.is_cloudinit(drive):
            seeds.append(vm.cloudinit)
        elif ":iso/" in drive["file"]:
            seed = read_seed(vm.node.file(drive["file"]).read_bytes())
            seeds += [seed] if seed is not None else []
            installer |= seed is None
    assert len(seeds) <= 1, f"VM {vm.vmid} has {len(seeds)} cidata drives, and a guest would read any one of them"
    return (seeds[0] if seeds else {}), installer


def root_disk(vm):
    drives = vm.drives()
    bootable = (key for key in vm.boot_order() if key in drives and not properties.is_cdrom(drives[key]))
    return next((vm.disk(key) for key in bootable), None)


class GuestLink:
    def __init__(self, guests, namespace, workers):
        self._guests = guests
        self._namespace = namespace
        self._workers = workers
        self._names = {}
        self._root_disks = {}

    def started(self, vm):
        files, installer = first_boot_files(vm)
        if self._guests is None or (disk := root_disk(vm)) is None:
            return
        if files.get("user-data", b"").lstrip().startswith(b"{"):
            # Ignition, on Proxmox, reads its config from user-data.
            files = {"ignition": files["user-data"]}
        name = self._names[vm.vmid] = self._root_disks[disk.identity] = vm.name
        nics = tuple(Nic(net["macaddr"].lower(), net["bridge"]) for net in vm.nets().values())
        with self._workers.unlocked():
            self._guests.start(Machine(name, disk.identity, files, nics, self._namespace, installer))

    def stopped(self, vm):
        if name := self._names.pop(vm.vmid, None):
            with self._workers.unlocked():
                self._guests.stop(name)

    def disk_deleted(self, disk):
        name = self._root_disks.pop(disk.identity, None)
        if name and name in self._guests and self._guests.machines[name].disk == disk.identity:
            with self._workers.unlocked():
                self._guests.remove(name)

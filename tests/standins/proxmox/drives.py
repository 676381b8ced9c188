"""Allocating, importing, detaching and freeing the volumes that drive options name."""

import itertools
import re

from . import properties
from .errors import ApiError, bad_parameters

NEW_DISK = re.compile(r"([^/:\s]+):(\d+(?:\.\d+)?)")
FIXED_SIZES = {"efidisk0": 528 << 10, "tpmstate0": 4 << 20}


def of(options):
    return {key: properties.parse_drive(value) for key, value in options.items() if properties.DRIVE.fullmatch(key)}


def storages_written(options):
    return {new[1] for drive in of(options).values() if (new := NEW_DISK.fullmatch(drive["file"]))}


def check(call, options):
    """What Proxmox refuses before it starts any work."""
    for key, drive in of(options).items():
        new = NEW_DISK.fullmatch(drive["file"])
        source = drive.get("import-from")
        if drive["file"].startswith("/") or (source or "").startswith("/"):
            raise ApiError("Only root can pass arbitrary filesystem paths.")
        if source and not (new and float(new[2]) == 0):
            raise bad_parameters(
                {key: "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>"}
            )
        if new:
            call.token.need(f"/storage/{new[1]}", "Datastore.AllocateSpace")
            if "images" not in call.node.storage(new[1]).content:
                raise bad_parameters({"storage": f"storage '{new[1]}' does not support vm images"})
        elif ":iso/" in drive["file"]:
            _need_read(call, drive["file"])
        if source:
            _check_source(call, key, source)


def _need_read(call, volid):
    path = f"/storage/{volid.partition(':')[0]}"
    call.token.need(path, "Datastore.Allocate", "Datastore.AllocateSpace", "Datastore.Audit")


def _check_source(call, key, source):
    if ":iso/" in source:
        raise bad_parameters({key: f"{source} has wrong type 'iso' - needs to be 'images' or 'import'"})
    if ":import/" in source:
        _need_read(call, source)
    elif disk := call.node.disk(source):
        owner = call.cluster.vms.get(disk.owner)
        call.token.need(f"/vms/{disk.owner}", "VM.Clone", pool=owner and owner.pool)


def realise(cluster, vm, key, text):
    """Allocate what the option asks for, and return it as Proxmox stores it."""
    drive, node = properties.parse_drive(text), vm.node
    if drive["file"].endswith(":cloudinit"):
        if any(properties.is_cloudinit(other) for slot, other in of(vm.merged()).items() if slot != key):
            raise ApiError(f"{key} - cloud-init drive is already attached")
        disk = node.storage_of(drive["file"]).allocate(vm.vmid, 4 << 20, name=f"vm-{vm.vmid}-cloudinit")
        return properties.print_drive({"file": disk.volid, "media": "cdrom"})
    if new := NEW_DISK.fullmatch(drive["file"]):
        source = drive.pop("import-from", None)
        size = _source_size(cluster, node, source) if source else int(float(new[2]) * (1 << 30))
        disk = node.storage(new[1]).allocate(vm.vmid, FIXED_SIZES.get(key, size), drive.pop("format", None), source)
        drive.update(file=disk.volid, size=properties.print_size(disk.size))
    elif drive["file"] != "none":
        drive["size"] = properties.print_size(size_of(node, drive["file"]))
    return properties.print_drive(drive)


def size_of(node, volid):
    if disk := node.disk(volid):
        return disk.size
    if re.search(":(iso|import)/", volid) and node.file(volid).exists():
        return node.file(volid).stat().st_size
    raise ApiError(f"volume '{volid}' does not exist")


def _source_size(cluster, node, source):
    size = size_of(node, source)
    if disk := node.disk(source):
        if disk.owner in cluster.vms and cluster.vms[disk.owner].node is not node:
            raise ApiError(f"cannot import from '{source}' - owner VM {disk.owner} not on local node")
        return size
    return image_size(node.file(source))


def image_size(path):
    """The size of the disk in an image. The extension decides the format, whatever the content is."""
    if path.suffix != ".qcow2":
        return path.stat().st_size
    with path.open("rb") as image:
        header = image.read(32)
    if not header.startswith(b"QFI\xfb"):
        raise ApiError(f"could not open '{path.name}': Image is not in qcow2 format")
    if any(header[8:16]):
        raise ApiError(f"backing file not allowed for untrusted image '{path.name}'!")
    return int.from_bytes(header[24:32], "big")


def detach(cluster, vm, text):
    """A disk that the VM owns becomes unusedN; the cloud-init drive is freed; all else is only forgotten."""
    drive = properties.parse_drive(text)
    disk = vm.node.disk(drive["file"])
    if properties.is_cloudinit(drive):
        free(cluster, vm, drive["file"])
    elif disk and disk.owner == vm.vmid:
        vm.config[next(key for n in itertools.count() if (key := f"unused{n}") not in vm.config)] = disk.volid


def delete(cluster, vm, volid):
    """Free one disk of a VM that stays."""
    if any(drive["file"] == volid for kept in vm.snapshots.values() for drive in of(kept).values()):
        raise ApiError(f"unable to delete '{volid}' - volume is still in use (snapshot?)")
    free(cluster, vm, volid)


def free(cluster, vm, volid):
    disk = vm.node.disk(volid)
    if disk and disk.owner == vm.vmid:
        del vm.node.storage_of(volid).disks[volid]
        cluster.guests.disk_deleted(disk)

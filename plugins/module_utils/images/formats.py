"""Tell what an image is from its content, and refuse what must not become a disk."""

from __future__ import annotations

import os
import re
import struct
from typing import BinaryIO, Literal, NamedTuple

from ..errors import KilnError

Format = Literal["qcow2", "raw", "iso"]

_CONVERT = "Convert it with `qemu-img convert -O qcow2`."
_EXTRACT = "Extract the disk image from it."
_NOT_IMAGES = (
    (rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|\?xml)", "an HTML or XML page", "Check the URL."),
    (rb'\s*\{\s*"\w+"\s*:', "a JSON document", "Check the URL."),
    (rb"version https://git-lfs", "a Git LFS pointer", "Run `git lfs pull`."),
    (rb"KDMV|# Disk DescriptorFile", "a VMDK file", _CONVERT),
    (rb"vhdxfile|conectix", "a Hyper-V disk", _CONVERT),
    (rb"(?s).{64}\x7f\x10\xda\xbe", "a VDI file", _CONVERT),
    (rb"(?s).{257}ustar", "a tar archive", _EXTRACT),
    (rb"PK\x03\x04", "a zip archive", _EXTRACT),
)

_SECTOR = 2048
_ISO_DESCRIPTOR = 16 * _SECTOR
_QCOW2_HEADER = struct.Struct(">4sIQIIQIIQQIIQQ")
_QCOW2_DATA_FILE, _QCOW2_EXTENDED_L2 = 1 << 2, 1 << 4
_QCOW2_COMPRESSED, _QCOW2_OFFSET = 1 << 62, 0x00FF_FFFF_FFFF_FE00
_QCOW2_MAX_L1_ENTRIES = 4 << 20


class _Qcow2Header(NamedTuple):
    magic: bytes
    version: int
    backing_file_offset: int
    backing_file_size: int
    cluster_bits: int
    virtual_size: int
    encryption: int
    l1_entries: int
    l1_offset: int
    refcount_offset: int
    refcount_clusters: int
    snapshots: int
    snapshots_offset: int
    incompatible_features: int


def refuse_non_image(head: bytes, name: str) -> None:
    """Fail on the first bytes of something else, before the rest is downloaded."""
    if not head:
        raise KilnError(f"{name} is empty, not a disk image.")
    for pattern, what, advice in _NOT_IMAGES:
        if re.match(pattern, head):
            raise KilnError(f"{name} is {what}, not a qcow2, raw or ISO image. {advice}")


def inspect_image(file: BinaryIO, name: str) -> tuple[Format, int]:
    """The format of a whole, self-contained image, and the size of the disk that it holds."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    head = file.read(_ISO_DESCRIPTOR + _SECTOR)
    if head.startswith(b"QFI\xfb"):
        return "qcow2", _inspect_qcow2(file, head, size, name)
    declared_size = iso_size(head)
    if declared_size is None:
        return "raw", size
    if size < declared_size:
        raise _truncated(name)
    return "iso", size


def iso_size(head: bytes) -> int | None:
    """The length that an ISO 9660 volume declares for itself, or None if `head` does not start one."""
    descriptor = head[_ISO_DESCRIPTOR : _ISO_DESCRIPTOR + _SECTOR]
    if descriptor[1:6] != b"CD001":
        return None
    return int.from_bytes(descriptor[80:84], "little") * _SECTOR


def _truncated(name: str) -> KilnError:
    return KilnError(f"{name} is truncated: it refers to data past its own end. Fetch it again.")


def _inspect_qcow2(file: BinaryIO, head: bytes, size: int, name: str) -> int:
    if len(head) < _QCOW2_HEADER.size:
        raise _truncated(name)
    header = _Qcow2Header(*_QCOW2_HEADER.unpack_from(head))
    if header.version not in (2, 3) or not 9 <= header.cluster_bits <= 21 or header.l1_entries > _QCOW2_MAX_L1_ENTRIES:
        raise KilnError(f"{name} has a qcow2 header that is damaged or of an unknown version. {_CONVERT}")
    features = header.incompatible_features if header.version == 3 else 0
    if header.backing_file_offset or features & _QCOW2_DATA_FILE:
        kind = "backing" if header.backing_file_offset else "data"
        raise KilnError(f"{name} names a {kind} file, which would let a guest read the hypervisor's files. {_CONVERT}")
    if header.encryption:
        raise KilnError(f"{name} is encrypted. {_CONVERT}")
    if header.refcount_offset >= size or _last_qcow2_cluster(file, header, features, name) >= size:
        raise _truncated(name)
    return header.virtual_size


def _last_qcow2_cluster(file: BinaryIO, header: _Qcow2Header, features: int, name: str) -> int:
    """The highest offset at which the image's tables place data."""

    def table(offset: int, entries: int) -> tuple[int, ...]:
        file.seek(offset & _QCOW2_OFFSET)
        data = file.read(entries * 8)
        if len(data) < entries * 8:
            raise _truncated(name)
        return struct.unpack(f">{entries}Q", data)

    compressed_offset = (1 << (70 - header.cluster_bits)) - 1
    step = 2 if features & _QCOW2_EXTENDED_L2 else 1
    l2_offsets = {entry & _QCOW2_OFFSET for entry in table(header.l1_offset, header.l1_entries)} - {0}
    return max(
        (
            entry & (compressed_offset if entry & _QCOW2_COMPRESSED else _QCOW2_OFFSET)
            for offset in l2_offsets
            for entry in table(offset, 1 << (header.cluster_bits - 3))[::step]
        ),
        default=0,
    )

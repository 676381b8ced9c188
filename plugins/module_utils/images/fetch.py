"""Turn a URL or a path into a verified local file."""

from __future__ import annotations

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ..atomic import replacing
from ..errors import KilnError
from .checksums import Verifier, resolve_checksum
from .compression import sniff_compression, unpack
from .formats import Format, inspect_image, refuse_non_image
from .source import Transport, file_name, is_url, printable, read_chunks

MAX_IMAGE_SIZE = 128 << 30
_HEAD_SIZE = 512
_HOLE = bytes(64 << 10)


@dataclass(frozen=True)
class FetchedImage:
    """A verified, unpacked image. `path` is good until the `with` block ends, and says nothing of the format."""

    path: str
    format: Format
    size: int
    virtual_size: int
    digest: str
    """The SHA-256, in hex, of the source's bytes: before unpacking."""


@contextmanager
def fetch_image(
    source: str,
    checksum: str | None,
    *,
    scratch_dir: str | None = None,
    validate_certs: bool = True,
    timeout: float = 30,
    retries: int = 3,
) -> Iterator[FetchedImage]:
    """Download, verify and unpack `source` in one pass. A local file that is not packed is used where it is."""
    name = printable(source)
    transport = Transport(validate_certs, timeout, retries)
    verifier = _verifier(source, checksum, transport)
    with ExitStack() as stack:
        head, chunks = _peek(verifier.watch(stack.enter_context(closing(read_chunks(source, transport)))))
        compression = sniff_compression(head)
        if compression:
            head, chunks = _peek(stack.enter_context(closing(unpack(chunks, compression, name))))
        refuse_non_image(head, name)
        if compression or is_url(source):
            # /tmp is often in memory.
            folder = scratch_dir or os.environ.get("TMPDIR") or "/var/tmp"
            with _reporting_write_errors(name, folder):
                scratch, path = stack.enter_context(_scratch_file(folder))
                _write_sparsely(chunks, scratch, name)
        else:
            path = source
            _refuse_oversize(os.path.getsize(path), name)
            for _ in chunks:
                pass
        digest = verifier.verify()
        with open(path, "rb") as file:
            image_format, virtual_size = inspect_image(file, name)
        yield FetchedImage(path, image_format, os.path.getsize(path), virtual_size, digest)


def download(
    url: str,
    dest: str | os.PathLike[str],
    checksum: str | None,
    *,
    mode: int = 0o644,
    validate_certs: bool = True,
    timeout: float = 30,
    retries: int = 3,
) -> str:
    """Copy a URL or a path to `dest` as it is, and return its SHA-256. `dest` appears only whole and verified."""
    name = printable(url)
    transport = Transport(validate_certs, timeout, retries)
    verifier = _verifier(url, checksum, transport)
    folder = os.path.dirname(os.path.abspath(dest))
    with _reporting_write_errors(name, folder):
        os.makedirs(folder, exist_ok=True)
        with _scratch_file(folder) as (scratch, path), closing(read_chunks(url, transport)) as chunks:
            _write_sparsely(verifier.watch(chunks), scratch, name)
            digest = verifier.verify()
            with open(path, "rb") as verified, replacing(Path(dest), mode=mode) as copy:
                shutil.copyfileobj(verified, copy)
    return digest


def _verifier(source: str, checksum: str | None, transport: Transport) -> Verifier:
    return Verifier(source, resolve_checksum(checksum, file_name(source), transport) if checksum else None)


def _peek(chunks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """The start of a stream, and the whole stream."""
    head = b""
    while len(head) < _HEAD_SIZE and (chunk := next(chunks, b"")):
        head += chunk
    return head[:_HEAD_SIZE], itertools.chain([head], chunks)


@contextmanager
def _scratch_file(folder: str) -> Iterator[tuple[IO[bytes], str]]:
    """An empty file and a path to it. On Linux it has no name, so not even a killed process leaves it behind."""
    descriptors = os.path.realpath("/proc/self/fd")
    if os.path.isdir(descriptors):
        with tempfile.TemporaryFile(dir=folder, buffering=0) as unnamed:
            yield unnamed, f"{descriptors}/{unnamed.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(dir=folder, prefix="kiln-", buffering=0) as named:
            yield named, named.name


@contextmanager
def _reporting_write_errors(name: str, folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise KilnError(f"Cannot store {name} in {folder}: {error.strerror}. Nothing was kept.") from error


def _refuse_oversize(size: int, name: str) -> None:
    if size > MAX_IMAGE_SIZE:
        raise KilnError(
            f"{name} is larger than {MAX_IMAGE_SIZE >> 30} GiB unpacked, which is the limit. "
            "Use a smaller image: a VM's disk grows to vm_disk whatever the image's size."
        )


def _write_sparsely(chunks: Iterator[bytes], file: IO[bytes], name: str) -> None:
    size = 0
    for chunk in chunks:
        _refuse_oversize(size + len(chunk), name)
        for start in range(0, len(chunk), len(_HOLE)):
            block = memoryview(chunk)[start : start + len(_HOLE)]
            if not _HOLE.startswith(block):
                _write_at(file, block, size + start)
        size += len(chunk)
    file.truncate(size)


def _write_at(file: IO[bytes], block: memoryview, offset: int) -> None:
    while block:
        written = os.pwrite(file.fileno(), block, offset)
        block, offset = block[written:], offset + written

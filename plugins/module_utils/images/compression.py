"""Unpack gzip, bzip2, xz and zstd streams in constant memory."""

from __future__ import annotations

import bz2
import fcntl
import gzip
import lzma
import os
import shutil
import socket
import subprocess
import zlib
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BufferedIOBase
from typing import BinaryIO

from ..errors import KilnError
from .source import CHUNK_SIZE

_MAGIC = {
    b"\x1f\x8b\x08": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\x00": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # pzstd starts with a skippable frame.
}
_OPENERS: dict[str, Callable[[BinaryIO], BufferedIOBase]] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}


class _DamagedError(Exception):
    """The stream is not valid in its compression format."""


def sniff_compression(head: bytes) -> str | None:
    return next((kind for magic, kind in _MAGIC.items() if head.startswith(magic)), None)


def unpack(chunks: Iterator[bytes], kind: str, name: str) -> Generator[bytes, None, None]:
    """Yield the unpacked content, consuming all of `chunks` on a second thread so that the two overlap."""
    read_end, write_end = _wide_pipe()
    with ThreadPoolExecutor(max_workers=1) as pool:
        feeding = pool.submit(_feed, chunks, write_end)
        try:
            with open(read_end, "rb") as packed:
                yield from _unpack_zstd(packed, name) if kind == "zstd" else _unpack_builtin(packed, kind)
                while packed.read(CHUNK_SIZE):  # Trailing bytes still count towards the checksum.
                    pass
        except _DamagedError as error:
            feeding.result()  # A failed download is the cause of a short stream, so it is reported first.
            raise KilnError(f"{name} is a damaged or truncated {kind} file ({error}). Fetch it again.") from error
        feeding.result()


def _wide_pipe() -> tuple[int, int]:
    read_end, write_end = os.pipe()
    with suppress(AttributeError, OSError):  # Only Linux can do this, and it only saves time.
        fcntl.fcntl(write_end, fcntl.F_SETPIPE_SZ, CHUNK_SIZE)
    return read_end, write_end


def _feed(chunks: Iterator[bytes], descriptor: int) -> None:
    # The pipe breaks only when its reader has failed, and that has the better error.
    with suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.writelines(chunks)


def _unpack_builtin(packed: BinaryIO, kind: str) -> Iterator[bytes]:
    try:
        with _OPENERS[kind](packed) as content:
            while chunk := content.read(CHUNK_SIZE):
                yield chunk
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise _DamagedError(str(error)) from error


def _unpack_zstd(packed: BinaryIO, name: str) -> Iterator[bytes]:
    program = shutil.which("zstd")
    if program is None:
        raise KilnError(f"{name} is packed with zstd. Install the package zstd on {socket.gethostname()}.")
    read_end, write_end = _wide_pipe()
    with subprocess.Popen([program, "-dcq"], stdin=packed, stdout=write_end, stderr=subprocess.PIPE) as process:
        os.close(write_end)
        with open(read_end, "rb") as content:
            while chunk := content.read(CHUNK_SIZE):
                yield chunk
        complaint = process.communicate()[1]
    if process.returncode:
        raise _DamagedError(complaint.decode(errors="replace").rpartition(":")[2].strip())

"""Encryption by the program age. What is plain passes through pipes and unnamed files."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

from ...module_utils.errors import KilnError

_HEADS = (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE")


def is_encrypted(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(32).startswith(_HEADS)


def new_key(beside: Sequence[str]) -> tuple[str, str]:
    """An identity and its recipient. age mixes no classic recipient with post-quantum ones."""
    kind = ["-pq"] if any(recipient.startswith("age1pq1") for recipient in beside) else []
    with _running("cluster_backup_recipients", ["age-keygen", *kind], subprocess.PIPE) as process:
        identity = cast(IO[bytes], process.stdout).read().decode()
    return identity, identity.partition("# public key: ")[2].split()[0]


@contextmanager
def encrypting(recipients: Sequence[str], into: IO[bytes]) -> Iterator[IO[bytes]]:
    command = ["age", *(f"--recipient={recipient}" for recipient in recipients)]
    # If age has stopped reading, its own words say why.
    with _running("cluster_backup_recipients", command, into) as process, suppress(BrokenPipeError):
        yield cast(IO[bytes], process.stdin)


@contextmanager
def decrypted(file: Path, identity: str | None, folder: Path) -> Iterator[IO[bytes]]:
    if identity is None:
        raise KilnError(f"cluster_backup_identity: {file} is encrypted; give the key of one of its recipients")
    with tempfile.TemporaryFile(dir=folder) as plain:
        command = ["age", "--decrypt", "--identity=-", str(file.absolute())]
        with _running(f"cluster_backup_identity: {file} does not open", command, plain) as process:
            cast(IO[bytes], process.stdin).write(f"{identity}\n".encode())
        plain.seek(0)
        yield plain


@contextmanager
def _running(blame: str, command: Sequence[str], output: IO[bytes] | int) -> Iterator[subprocess.Popen[bytes]]:
    try:
        process = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.PIPE)
    except FileNotFoundError:
        raise KilnError(f"{blame}: the controller has no {command[0]}; install the package age") from None
    with process:
        yield process
        complaint = process.communicate()[1].decode(errors="replace")
    if process.returncode:
        # It quotes a key that it cannot read.
        raise KilnError(f"{blame}: " + complaint.partition("\n")[0].partition('"')[0].removeprefix("age: error: "))

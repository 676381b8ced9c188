"""Files that are either whole or not there."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(file: Path, *, mode: int = 0o600, durable: bool = True) -> Iterator[IO[bytes]]:
    """A stream whose content takes the place of `file` when the block ends well. Until then only its owner reads it."""
    descriptor, temporary = tempfile.mkstemp(dir=file.parent, prefix=f".{file.name}.")
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            if durable:
                stream.flush()
                os.fsync(descriptor)
        os.chmod(temporary, mode)
        os.replace(temporary, file)
    except BaseException:
        Path(temporary).unlink(missing_ok=True)
        raise


def write_atomically(file: Path, content: bytes, *, durable: bool = True) -> None:
    with replacing(file, durable=durable) as stream:
        stream.write(content)

"""A backup is one archive: a snapshot of the datastore, and the secrets and facts that restoring it needs."""

from __future__ import annotations

import gzip
import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ..model.machine import Machine
from ..model.run import Run
from ..state.folder import BACKUPS, SECRETS
from ..state.secrets import Secrets
from .steps import Steps

SUFFIX = ".tar.gz"
_MANIFEST = "backup.json"
_SNAPSHOT = "etcd.db"
# The snapshot's name in the archive, by format. A backup of etcd keeps the first, which every Kiln reads.
FORMATS = {1: _SNAPSHOT, 2: "state.db"}
_SQLITE_FORMAT = 2
_VARIABLES = "variables.yml"
_DIGEST_SIZE = 32
_BOLT_MAGIC = bytes.fromhex("edda0ced")  # In the first page of etcd's database, after 16 bytes.


@dataclass(frozen=True)
class Backup:
    file: Path
    created: str
    distribution: str
    facts: Mapping[str, str]
    secrets: Secrets = field(repr=False)
    snapshot: Path  # Unpacked.


def take_backup(run: Run, steps: Steps, server: Machine, label: str = "") -> Path:
    now = datetime.now(UTC)
    name = "-".join(filter(None, [run.cluster.name, f"{now:%Y%m%dT%H%M%SZ}", label]))
    file = run.state.path / BACKUPS / f"{name}{SUFFIX}"
    try:
        # Beside the backups, so that the archive can be renamed into place and /tmp need not hold a large etcd.
        with tempfile.TemporaryDirectory(dir=run.state.path, prefix=".backup-") as folder:
            snapshot, archive = Path(folder, _SNAPSHOT), Path(folder, file.name)
            steps.snapshot(server, snapshot)
            version = _SQLITE_FORMAT if steps.snapshot_of == "SQLite" else 1
            _verify(version, snapshot, f"the snapshot from {server.name}")
            write_archive(archive, _texts(run, steps, now, version), snapshot.rename(Path(folder, FORMATS[version])))
            file.parent.mkdir(mode=0o700, exist_ok=True)
            archive.rename(file)
    except OSError as error:
        raise KilnError(f"cannot write the backup {file}: {error.strerror}") from None
    except KilnError as error:
        raise KilnError(f"{server.name}: cannot take an {steps.snapshot_of} snapshot: {error}") from None
    run.notes.append(f"Backup: {file}\nIt holds the cluster's secrets. Keep a copy elsewhere, encrypted.")
    return file


def _texts(run: Run, steps: Steps, now: datetime, version: int) -> dict[str, str]:
    manifest = {
        "format": version,
        "created": now.isoformat(timespec="seconds"),
        "distribution": run.cluster.distribution,
        "facts": run.record.distribution_facts,
    }
    return {
        _MANIFEST: json.dumps(manifest, indent=2),
        SECRETS: run.secrets.dumps(),
        _VARIABLES: dump_yaml(steps.backup_secrets()),
    }


def write_archive(file: Path, texts: Mapping[str, str], snapshot: Path) -> None:
    file.touch(0o600)
    with file.open("wb") as stream:
        with tarfile.open(fileobj=stream, mode="w:gz", compresslevel=3) as archive, snapshot.open("rb") as database:
            for name, text in texts.items():
                _add(archive, name, io.BytesIO(text.encode()), len(text.encode()))
            _add(archive, snapshot.name, database, snapshot.stat().st_size)
        stream.flush()
        os.fsync(stream.fileno())


def read_backup(file: Path, scratch_dir: Path) -> Backup:
    """Unpack and verify it."""
    snapshot = scratch_dir / _SNAPSHOT
    try:
        with gzip.open(file) as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
            manifest = json.load(_member(archive, _MANIFEST))
            if manifest["format"] not in FORMATS:
                raise KilnError(f"{file} has format {manifest['format']}, from a newer Kiln; upgrade Kiln")
            secrets = Secrets.parse(_member(archive, SECRETS).read().decode(), f"{SECRETS} in {file}")
            with snapshot.open("wb") as target:
                shutil.copyfileobj(_member(archive, FORMATS[manifest["format"]]), target)
            # gzip checks its CRC only at the very end.
            stream.read()
        backup = Backup(file, manifest["created"], manifest["distribution"], manifest["facts"], secrets, snapshot)
    except (OSError, EOFError, zlib.error, tarfile.TarError, KeyError, TypeError, ValueError) as error:
        raise KilnError(f"cluster_backup: {file} is not a whole Kiln backup ({error}); choose another") from None
    _verify(manifest["format"], snapshot, f"the snapshot in {file}")
    return backup


def read_snapshot(file: Path, scratch_dir: Path) -> Path | None:
    """The verified copy of a plain etcd snapshot, which k3s may have zipped. None for any other file."""
    snapshot = scratch_dir / _SNAPSHOT
    try:
        with ExitStack() as stack:
            source: IO[bytes] = stack.enter_context(file.open("rb"))
            start = source.read(20)
            source.seek(0)
            if start.startswith(b"PK"):
                archive = stack.enter_context(zipfile.ZipFile(source))
                source = stack.enter_context(archive.open(archive.namelist()[0]))
            elif not start.endswith(_BOLT_MAGIC):
                return None
            shutil.copyfileobj(source, stack.enter_context(snapshot.open("wb")))
    except (OSError, zipfile.BadZipFile, zlib.error, IndexError) as error:
        raise KilnError(f"cluster_backup: {file} is not a whole Kiln backup or snapshot ({error})") from None
    _verify_snapshot(snapshot, f"the snapshot {file}")
    return snapshot


def _verify(version: int, file: Path, what: str) -> None:
    (_verify_sqlite if version == _SQLITE_FORMAT else _verify_snapshot)(file, what)


def _verify_sqlite(file: Path, what: str) -> None:
    import sqlite3  # Some builds of Python lack it.

    try:
        with closing(sqlite3.connect(file)) as database:
            (verdict,) = database.execute("PRAGMA integrity_check(1)").fetchone()
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                verdict = "it is empty"
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise KilnError(f"{what} is damaged: {verdict}")


def _verify_snapshot(file: Path, what: str) -> None:
    """etcd ends a snapshot with the SHA-256 of all that comes before."""
    remaining, digest = file.stat().st_size - _DIGEST_SIZE, hashlib.sha256()
    with file.open("rb") as stream:
        while remaining > 0 and (chunk := stream.read(min(remaining, 1 << 20))):
            digest.update(chunk)
            remaining -= len(chunk)
        if stream.read() != digest.digest():
            raise KilnError(f"{what} is damaged: it does not match its own checksum")


def _add(archive: tarfile.TarFile, name: str, content: IO[bytes], size: int) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = size, 0o600, int(datetime.now(UTC).timestamp())
    archive.addfile(entry, content)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    content = archive.extractfile(name)
    if content is None:
        raise KeyError(name)
    return content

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
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ..model.machine import Machine
from ..model.run import Run
from ..output import warn
from ..state.folder import SECRETS
from ..state.secrets import Secrets
from . import age
from .shelf import new_file, prune
from .steps import Steps

_WORK = ".backup-"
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


def take_backup(run: Run, steps: Steps, server: Machine, label: str = "", *, to_restore: bool = False) -> Path:
    """It has been read back before it gets its name. One that is `to_restore` opens with the run's own key."""
    now = datetime.now(UTC)
    file = new_file(run, now, label)
    recipients, identity = _keys(run, to_restore=to_restore)
    partial = file.with_name(f".{run.secrets.id}.{file.name}.partial")
    try:
        _sweep(run, file.parent)
        # In the state folder, so that /tmp need not hold a large etcd, and nothing plain goes where the backups do.
        with tempfile.TemporaryDirectory(dir=run.state.path, prefix=_WORK) as folder:
            version = _SQLITE_FORMAT if steps.snapshot_of == "SQLite" else 1
            snapshot = Path(folder, FORMATS[version])
            _fetch(steps, server, version, snapshot)
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            try:
                write_archive(partial, _texts(run, steps, now, version), snapshot, recipients)
                read_backup(partial, Path(folder), identity)
                partial.rename(file)
            finally:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise KilnError(f"cannot write the backup {file}: {error.strerror}") from None
    warning = "" if recipients else "\nIt holds the cluster's secrets. To encrypt it, set cluster_backup_recipients."
    if run.state.read(SECRETS) is None and file.is_relative_to(run.state.path):
        warn(f"cluster_backup_dir: if the new folder {run.state.path} is thrown away, this backup goes too; set one")
    run.notes += [f"Backup: {file}{warning}", *(f"Deleted the older backup {old.name}" for old in prune(run, file))]
    return file


def check_restorable(run: Run) -> None:
    """For an operation that will need its own backup, before it touches anything."""
    _keys(run, to_restore=True)


def _keys(run: Run, *, to_restore: bool) -> tuple[list[str], str | None]:
    """The recipients, and an identity with which to read the backup back."""
    recipients = list(run.cluster.settings["cluster_backup_recipients"])
    if not recipients:
        return [], None
    if not to_restore:
        # A scheduled job should not have the real key. This one is forgotten with the task.
        identity, recipient = age.new_key(recipients)
        return [*recipients, recipient], identity
    if not (identity := run.cluster.settings["cluster_backup_identity"]):
        raise KilnError("cluster_backup_identity: the only server comes back from an encrypted backup; give its key")
    return recipients, identity


def sweep_plain_copies(run: Run) -> None:
    """Those of a killed backup. The run holds the state folder's lock."""
    for work in run.state.path.glob(f"{_WORK}*"):
        shutil.rmtree(work)


def _sweep(run: Run, folder: Path) -> None:
    """What a killed backup left."""
    sweep_plain_copies(run)
    for partial in folder.glob(f".{run.secrets.id}.*.partial"):
        partial.unlink()


def _fetch(steps: Steps, server: Machine, version: int, into: Path) -> None:
    try:
        steps.snapshot(server, into)
        _verify(version, into, f"the snapshot from {server.name}")
    except KilnError as error:
        raise KilnError(f"{server.name}: cannot take an {steps.snapshot_of} snapshot: {error}") from None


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


def write_archive(file: Path, texts: Mapping[str, str], snapshot: Path, recipients: Sequence[str] = ()) -> None:
    file.touch(0o600)
    with file.open("wb") as stream:
        with (
            age.encrypting(recipients, stream) if recipients else nullcontext(stream) as plain,
            gzip.GzipFile("", "wb", compresslevel=3, fileobj=plain) as packed,
            tarfile.open(fileobj=packed, mode="w|") as archive,
            snapshot.open("rb") as database,
        ):
            for name, text in texts.items():
                _add(archive, name, io.BytesIO(text.encode()), len(text.encode()))
            _add(archive, snapshot.name, database, snapshot.stat().st_size)
        stream.flush()
        os.fsync(stream.fileno())


def read_backup(file: Path, scratch_dir: Path, identity: str | None = None) -> Backup:
    """Unpack and verify it."""
    snapshot = scratch_dir / _SNAPSHOT
    try:
        with (
            age.decrypted(file, identity, scratch_dir) if age.is_encrypted(file) else file.open("rb") as plain,
            gzip.open(plain) as stream,
            tarfile.open(fileobj=stream, mode="r:") as archive,
        ):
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

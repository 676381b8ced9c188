"""Where backups lie, which of them are this cluster's, and which may go."""

from __future__ import annotations

import re
import tarfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ...module_utils.errors import KilnError
from ..model.run import Run
from ..state.folder import BACKUPS, SECRETS
from ..state.secrets import Secrets
from .replacement import noted_backup

_TIME = "%Y%m%dT%H%M%SZ"
_AFTER_THE_NAME = r"-(?P<time>\d{8}T\d{6}Z)(-[\w-]+)?(\.tar\.gz|\.(?P<id>[0-9a-f]{12})\.tar\.gz\.age)"


@dataclass(frozen=True, order=True)
class Shelved:
    created: datetime
    file: Path
    named_id: str = ""

    def owner(self) -> str | None:
        """The id of its cluster, since two may have one name. None if it does not open."""
        if self.named_id:
            return self.named_id
        try:
            with tarfile.open(self.file, "r|gz") as archive:
                member = next((member for member in archive if member.name == SECRETS), None)
                content = archive.extractfile(member) if member else None
                return Secrets.parse(content.read().decode(), SECRETS).id if content else None
        except (OSError, EOFError, zlib.error, tarfile.TarError, ValueError, KilnError):
            return None


def backup_folder(run: Run) -> Path:
    return Path(run.cluster.settings["cluster_backup_dir"] or run.state.path / BACKUPS)


def new_file(run: Run, created: datetime, label: str) -> Path:
    """An encrypted one has the cluster's id in its name, since no key may be at hand to look inside."""
    name = "-".join(filter(None, [run.cluster.name, created.strftime(_TIME), label]))
    suffix = f".{run.secrets.id}.tar.gz.age" if run.cluster.settings["cluster_backup_recipients"] else ".tar.gz"
    return backup_folder(run) / f"{name}{suffix}"


def shelved(run: Run) -> list[Shelved]:
    """Those of any cluster of this name, the newest first. The state folder may have some from earlier."""
    return _listed(run, backup_folder(run), run.state.path / BACKUPS)


def prune(run: Run, new: Path) -> list[Path]:
    """Gives what has gone. `new` stays even if a wrong clock has made others look newer."""
    keep = run.cluster.settings["cluster_backup_keep"]
    if keep is None:
        return []
    own = [each.file for each in _listed(run, new.parent) if each.file != new and each.owner() == run.secrets.id]
    needed = (noted_backup(run), run.cluster.settings["cluster_backup"])
    old = [file for file in own[keep - 1 :] if file not in needed]
    for file in old:
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise KilnError(f"cluster_backup_keep: cannot delete {file} ({error.strerror}); {new} is whole") from None
    return old


def _listed(run: Run, *folders: Path) -> list[Shelved]:
    """The newest first."""
    listed = set()
    for file in (file for folder in folders for file in folder.glob(f"{run.cluster.name}-*")):
        if match := re.fullmatch(run.cluster.name + _AFTER_THE_NAME, file.name):
            with suppress(ValueError):
                listed.add(
                    Shelved(datetime.strptime(match["time"], _TIME).replace(tzinfo=UTC), file, match["id"] or "")
                )
    return sorted(listed, reverse=True)

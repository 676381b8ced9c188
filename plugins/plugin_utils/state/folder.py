"""The cluster's state folder: its secrets, and the files that users reach the cluster with."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from pathlib import Path

from ...module_utils.atomic import write_atomically
from ...module_utils.errors import KilnError

SECRETS = "secrets.yml"
KUBECONFIG = "kubeconfig"
TALOSCONFIG = "talosconfig"
SSH_CONFIG = "ssh_config"
SSH_KEY = "id_ed25519"
KNOWN_HOSTS = "known_hosts"
OVERLAY = "inventory.yml"
BACKUPS = "backups"
LOCK = "lock"
REPLACE_NOTE = "replace.json"
REBOOT_NOTE = "reboot.json"
FAILURE_NOTE = "failure.json"

_DERIVED = (KUBECONFIG, TALOSCONFIG, SSH_CONFIG, SSH_KEY, KNOWN_HOSTS, OVERLAY, REPLACE_NOTE, REBOOT_NOTE, FAILURE_NOTE)
_GITIGNORE = ".gitignore"


@dataclass(frozen=True)
class StateFolder:
    path: Path

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.chmod(0o700)
            if not (self.path / _GITIGNORE).exists():
                write_atomically(self.path / _GITIGNORE, b"*\n")
        except OSError as error:
            raise KilnError(
                f"cluster_state_dir: cannot write to {self.path} ({error.strerror}); choose another"
            ) from None

    @property
    def instance(self) -> str:
        """Tells this folder from any other, also from one at the same path in the container of another job."""
        self.create()
        made = (self.path / _GITIGNORE).stat().st_mtime_ns
        return hashlib.sha256(f"{self.path.resolve()} {made}".encode()).hexdigest()[:8]

    def read(self, name: str) -> str | None:
        try:
            return (self.path / name).read_text(encoding="utf-8-sig")
        except FileNotFoundError:
            return None

    def write(self, name: str, content: str, *, check_mode: bool = False) -> bool:
        """Put a 0600 file in place, and say whether that is a change."""
        if self.read(name) == content:
            return False
        if not check_mode:
            write_atomically(self.path / name, content.encode())
        return True

    def clear(self) -> bool:
        """Remove a destroyed cluster's files. The secrets stay for as long as there are backups that they open."""
        has_backups = any((self.path / BACKUPS).glob("*"))
        present = [self.path / name for name in (*_DERIVED, *(() if has_backups else (SECRETS,)))]
        present = [file for file in present if file.exists()]
        for file in present:
            file.unlink()
        if self.path.is_dir() and {file.name for file in self.path.iterdir()} <= {LOCK, _GITIGNORE}:
            for name in (LOCK, _GITIGNORE):
                (self.path / name).unlink(missing_ok=True)
            self.path.rmdir()
        return bool(present)

"""Everything that Kiln needs to know of a node, in one round trip."""

from __future__ import annotations

import hashlib
import posixpath
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import yaml

from ....module_utils.errors import KilnError
from ...kubernetes.credentials import Authority, expiry, is_due
from ...nodes.scripts import TELL, parse_told
from . import layout
from .config import data_dir
from .layout import Paths

_SCRIPT = """
printf %s "$service" | tell service
for file in {files} {units}/"$service".service; do
    if [ -f "$file" ]; then tell "$file" <"$file"; fi
done
for path in {paths}; do
    if [ -e "$path" ]; then echo "$path"; fi
done | tell existing
# Flatcar's /usr is read-only.
binary=/opt/bin/k3s
if [ -e /usr/local/bin/k3s ] || {{ [ ! -e $binary ] && [ -w /usr/local/bin ]; }}; then binary=/usr/local/bin/k3s; fi
printf %s $binary | tell binary
$binary --version 2>/dev/null | tell installed
systemctl is-active "$service" 2>/dev/null | tell state
systemctl is-enabled "$service" 2>/dev/null | tell enabled
{{
    grep -q '^\\S*\\s00000000\\s' /proc/net/route ||
        grep -s '^0\\{{32\\}} 00 ' /proc/net/ipv6_route | grep -qv ' lo$' || echo route
    if command -v dnf >/dev/null; then
        modprobe --dry-run --quiet --all br_netfilter nft_compat xt_conntrack || echo modules
        if selinuxenabled 2>/dev/null && ! rpm -q k3s-selinux >/dev/null; then echo policy; fi
    fi
}} | tell lacks
"""


@dataclass(frozen=True)
class Seen:
    paths: Paths
    binary: str = "/usr/local/bin/k3s"  # Where it is, or should go.
    installed: str = ""  # The binary's version.
    state: str = "inactive"  # The service's.
    enabled: bool = False
    existing: frozenset[str] = frozenset()
    files: Mapping[str, str] = field(default_factory=dict, repr=False)
    lacks: frozenset[str] = frozenset()  # Of what `prerequisites` provides.

    @classmethod
    def parse(cls, paths: Paths, output: str) -> Seen:
        told = parse_told(output)
        return cls(
            replace(paths, named=told["service"]),
            binary=told["binary"],
            installed=parse_version(told["installed"]),
            state=told["state"].strip(),
            enabled=told["enabled"].strip() == "enabled",
            existing=frozenset(told["existing"].splitlines()),
            files={name: content for name, content in told.items() if name.startswith("/")},
            lacks=frozenset(told["lacks"].split()),
        )

    @property
    def active(self) -> bool:
        return self.state == "active"

    @property
    def version(self) -> str:
        """The version that last came up, which the binary of an unfinished upgrade is not."""
        return parse_version(self.files.get(layout.LAST_VERSION, "")) or self.installed

    @property
    def has_cluster_data(self) -> bool:
        return any(path in self.existing for path in _cluster_data(self.paths))

    def has_joined(self, *, has_etcd: bool) -> bool:
        log, _, token = _cluster_data(self.paths)
        if self.existing & {layout.DEPARTED, _tombstone(self.paths)}:
            return False
        if self.paths.is_server:
            return (log if has_etcd else token) in self.existing
        return self.paths.certificate in self.files

    @property
    def has_moved_to_etcd(self) -> bool:
        return self.paths.etcd_log in self.existing and self.paths.sqlite not in self.existing

    @property
    def authority(self) -> Authority | None:
        pems = [self.files.get(path, "") for path in self.paths.authority]
        return Authority(*pems) if all(pems) else None

    @property
    def expires(self) -> datetime | None:
        return expiry(self.files.get(self.paths.certificate, ""))

    @property
    def images(self) -> set[str]:
        return {path for path in self.existing if posixpath.dirname(path) == self.paths.images}

    def settings(self, path: str) -> dict[str, Any]:
        return load_settings(self.files.get(path))

    def refuse_moved_data(self) -> None:
        """With its data elsewhere, the node would pass for one that has lost it."""
        used = data_dir(self.settings(layout.CONFIG))
        if self.files.keys() >= {layout.CONFIG, layout.LAST_VERSION} and used != self.paths.data_dir:
            raise KilnError(
                f"k3s_config: refused: data-dir cannot move from {used} to {self.paths.data_dir}; "
                "undo this, or use replace"
            )

    def refuse_strangers_k3s(self) -> None:
        """A VM that was adopted outside any cluster may have a k3s that Kiln has never read."""
        if layout.JOIN not in self.files and (self.has_cluster_data or self.paths.certificate in self.files):
            raise KilnError("it has a k3s that was not adopted with it; run release, and adopt it as a member")

    @property
    def runs_as_stored(self) -> bool:
        return self.active and layout.CONFIG not in self._changed_since_start(self.files)

    def restart_reasons(self, files: Mapping[str, str]) -> list[str]:
        """Why the running service would need a restart, once it has `files`."""
        reasons = [f"{posixpath.basename(path)} changed" for path in self._changed_since_start(files)]
        return [*reasons, "its certificates expire soon"] if is_due(self.expires) else reasons

    def _changed_since_start(self, files: Mapping[str, str]) -> list[str]:
        started = {
            path: digest for digest, path in map(str.split, self.files.get(layout.STARTED_WITH, "").splitlines())
        }
        now = {path: hashlib.sha256(text.encode()).hexdigest() for path, text in files.items()}
        return [path for path in self.paths.read_at_start if started.get(path) != now.get(path)]


def probe_script(paths: Paths) -> str:
    files = [layout.CONFIG, layout.REGISTRIES, layout.ENVIRONMENT, layout.JOIN, layout.NODE_PASSWORD]
    files += [layout.STARTED_WITH, layout.LAST_VERSION, layout.ROTATED, paths.certificate]
    files += [*paths.authority, layout.ETCD_ADDRESS, layout.FOUNDED] if paths.is_server else [layout.FROM_SERVERS]
    watched = [layout.DEPARTED, paths.encryption_key, _tombstone(paths), *_cluster_data(paths)]
    return (
        TELL
        + paths.naming
        + _SCRIPT.format(
            files=f"{shlex.join(files)} {shlex.quote(paths.manifests)}/{layout.OURS}*",
            paths=f"{shlex.join(watched)} {shlex.quote(paths.images)}/{layout.OURS}*",
            units=layout.UNITS,
        )
    )


def parse_version(output: str) -> str:
    match = re.search(r"^\S+ version (v\d+\.\d+\.\d+\S*)", output)
    return match[1] if match else ""


def load_settings(text: str | None) -> dict[str, Any]:
    """A config file's keys; none if someone's edit has broken it."""
    with suppress(yaml.YAMLError, TypeError, ValueError):
        return dict(yaml.safe_load(text or "{}"))
    return {}


def _cluster_data(paths: Paths) -> tuple[str, str, str]:
    return paths.etcd_log, paths.sqlite, paths.token


def _tombstone(paths: Paths) -> str:
    return f"{paths.server}/db/etcd/tombstone"

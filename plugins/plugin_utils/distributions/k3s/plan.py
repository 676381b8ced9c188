"""Compares what a node has with what it should have. Nothing here touches a node."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from ....module_utils.changes import Change, Kind, creation, deletion
from . import layout
from .config import setting
from .files import HEADER
from .probe import Seen, load_settings

Digest = Callable[[object], str]

_SENSITIVE = re.compile(r"token|secret(?!s-encryption)|password|access-key|datastore-endpoint|vpn-auth|://\S*@", re.I)


@dataclass
class NodePlan:
    changes: list[Change] = field(default_factory=list)
    install: bool = False
    write: dict[str, str] = field(default_factory=dict, repr=False)
    remove: list[str] = field(default_factory=list)
    upload: list[str] = field(default_factory=list)  # Image archives, by their path on the node.
    enable: bool = False
    start: bool = False  # It serves nothing yet, so starting it anew disturbs nothing.
    restart: list[str] = field(default_factory=list)  # Why it needs a restart, which is left to the rolling procedure.


def plan_node(
    seen: Seen, *, joined: bool, version: str, files: Mapping[str, str], images: Collection[str], digest: Digest
) -> NodePlan:
    """A node that serves keeps its binary, whatever `version` is: only `upgrade` changes that."""
    serving = joined and seen.active
    plan = NodePlan(
        install=not seen.installed or (not serving and seen.installed != version),
        write={path: text for path, text in files.items() if seen.files.get(path) != text},
        remove=[path for path in seen.files if path not in files and _is_ours(seen, path)],
        upload=[path for path in images if path not in seen.images],
        enable=not seen.enabled,
    )
    if plan.install:
        plan.changes.append(Change("k3s", seen.installed or "absent", version))
    for path in [*plan.write, *plan.remove]:
        kind = Kind.RESTART if serving and path in seen.paths.read_at_start else Kind.LIVE
        plan.changes += _describe(path, seen.files.get(path), files.get(path), kind, digest)
    surplus = sorted(seen.images - set(images))
    plan.changes += [creation(posixpath.basename(path)) for path in plan.upload]
    plan.changes += [deletion(posixpath.basename(path)) for path in surplus]
    plan.remove += surplus

    if serving:
        kept = {path: text for path, text in seen.files.items() if path not in plan.remove}
        plan.restart = seen.restart_reasons(kept | dict(files))
    else:
        # A service that is still coming up is left to it, unless it would now come up differently.
        plan.start = bool(plan.changes) or seen.state != "activating" or not joined
    if plan.start:
        plan.changes.append(Change(seen.paths.service, seen.state, "active"))
    elif plan.enable:
        plan.changes.append(Change(seen.paths.service, "disabled", "enabled"))
    if not seen.installed and layout.CONFIG not in seen.files:
        # On a blank node, every file is new, and a list of them tells nothing.
        plan.changes = [creation("k3s", f"{version}, started")]
    return plan


def _is_ours(seen: Seen, path: str) -> bool:
    """A registries.yaml that the user delivered in some other way is not."""
    if path in (layout.REGISTRIES, layout.ENVIRONMENT):
        return seen.files[path].startswith(HEADER)
    return path == layout.FOUNDED or posixpath.dirname(path) == seen.paths.manifests


def _describe(path: str, before: str | None, after: str | None, kind: Kind, digest: Digest) -> list[Change]:
    """Key by key for k3s's config, and else by a fingerprint, since any other file may hold a secret."""
    name = posixpath.basename(path)
    if before is not None and path in (layout.CONFIG, layout.JOIN):
        old, new = load_settings(before), load_settings(after)
        keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
        if keys:
            return [Change(f"{name} {key}", _show(old, key, digest), _show(new, key, digest), kind) for key in keys]
    old_print, new_print = ("absent" if text is None else f"digest {digest(text)}" for text in (before, after))
    return [Change(name, old_print, "present" if before is None else new_print, kind)]


def _show(config: Mapping[str, object], key: str, digest: Digest) -> str:
    value = setting(config, key)
    if value and _SENSITIVE.search(f"{key} {value}"):
        return f"digest {digest(value)}"
    return value or "unset"

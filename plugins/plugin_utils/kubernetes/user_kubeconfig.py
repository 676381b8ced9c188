"""The cluster's three entries in a kubeconfig that is the user's."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

from ...module_utils.atomic import write_atomically
from ...module_utils.errors import KilnError
from ...module_utils.serialise import dump_yaml
from ..inventory.documents import load_all
from ..inventory.specs import Document
from ..model.run import Run
from ..nodes.waiting import NotYet, wait_for
from ..state.folder import KUBECONFIG

Config = dict[str, Any]

_VARIABLE = "cluster_kubeconfig_merge"
_SECTIONS = {"clusters": "cluster", "users": "user", "contexts": "context"}


def merge_context(run: Run, own: Config) -> bool:
    """What the user has added to the entries, such as a namespace or a proxy, stays. Says whether it is a change."""
    mark = _mark(run)

    def edit(config: Config) -> None:
        for section, key in _SECTIONS.items():
            wanted = own[section][0]
            entry = next((each for each in config[section] if each.get("name") == wanted["name"]), None)
            if entry is None:
                config[section].append(entry := {"name": wanted["name"], key: {}})
            elif not _is_marked(entry, key, mark) and entry.get(key) != wanted[key]:
                raise KilnError(
                    f"has a {key} {wanted['name']} that Kiln did not write for this cluster; "
                    f"rename it, or remove it with: kubectl config delete-{key} {wanted['name']}"
                )
            entry[key] |= wanted[key]
            if not _is_marked(entry, key, mark):
                entry[key]["extensions"] = [*(entry[key].get("extensions") or ()), deepcopy(mark)]
        config["current-context"] = config.get("current-context") or own["current-context"]

    return _edit(run, edit)


def remove_context(run: Run) -> bool:
    def edit(config: Config) -> None:
        mark = _mark(run)
        if config.get("current-context") in [e["name"] for e in config["contexts"] if _is_marked(e, "context", mark)]:
            config["current-context"] = ""
        for section, key in _SECTIONS.items():
            config[section] = [entry for entry in config[section] if not _is_marked(entry, key, mark)]

    return run.known_secrets is not None and _edit(run, edit)


def _mark(run: Run) -> Config:
    return {"name": "kiln.cluster", "extension": {"id": run.secrets.id}}


def _is_marked(entry: Config, key: str, mark: Config) -> bool:
    return mark in ((entry.get(key) or {}).get("extensions") or ())


def _edit(run: Run, edit: Callable[[Config], None]) -> bool:
    """A file that cannot be changed fails the run at its end: the cluster is none the worse for it."""
    given: Path | None = run.cluster.settings[_VARIABLE]
    if given is None or given.resolve() == (run.state.path / KUBECONFIG).resolve():
        return False
    try:
        if (changed := _edited(given, edit) is not None) and not run.check_mode:
            _rewrite(given, edit)
    except (KilnError, OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        run.failures.append(f"{_VARIABLE}: {given}: {why}")
        return False
    return changed


def _edited(file: Path, edit: Callable[[Config], None]) -> Config | None:
    """None if the edit changes nothing."""
    loaded = load_all(Document("it", file.read_text(encoding="utf-8-sig") if file.exists() else ""))
    config = loaded[0] if loaded else {"apiVersion": "v1", "kind": "Config"}
    is_config = len(loaded) < 2 and isinstance(config, dict) and config.get("kind", "Config") == "Config"
    if not is_config or not config.keys() & {"kind", *_SECTIONS}:
        raise KilnError("is no kubeconfig; name one, or a file that does not exist yet")
    config = config | {section: config.get(section) or [] for section in _SECTIONS}
    if not all(isinstance(entry, dict) for section in _SECTIONS for entry in config[section]):
        raise KilnError("is damaged; see what `kubectl config view` says of it")
    edit(edited := deepcopy(config))
    return None if edited == config else edited


def _rewrite(file: Path, edit: Callable[[Config], None]) -> None:
    """Under kubectl's own lock, so that neither loses the other's change."""
    lock = file.with_name(f"{file.name}.lock")

    def take() -> None:
        try:
            lock.touch(exist_ok=False)
        except FileExistsError:
            raise NotYet(f"remove {lock} if no program is writing the file") from None

    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    wait_for("its lock", take, timeout=5, interval=0.1)
    try:
        if edited := _edited(file, edit):
            write_atomically(file.resolve(), dump_yaml(edited).encode())
    finally:
        lock.unlink()

"""Rebuilds the cluster from a backup. All that can be refused is refused before a VM is touched."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from ...module_utils.errors import KilnError
from ..inventory.problems import name_some
from ..model.record import ROTATING
from ..model.run import Run
from ..output import say
from ..planning.identity import mint_secrets
from .backup import Backup, read_backup, read_snapshot
from .claims import claim
from .holding import Hold
from .shelf import backup_folder, shelved
from .steps import Steps, steps_for


@dataclass
class Restoring:
    backup: Backup | None = None


def open_backup(run: Run) -> Backup:
    """Verify the backup against the inventory, and adopt its secrets if the run has none."""
    if run.limited:
        raise KilnError("restore takes the whole cluster, so it refuses --limit")
    steps = _steps(run)
    file = run.cluster.settings["cluster_backup"] or _newest(run)
    snapshot = read_snapshot(file, run.scratch_dir)
    backup = _plain(run, steps, file, snapshot) if snapshot else _read(run, file)
    if (backup.secrets.cluster, backup.distribution) != (run.cluster.name, run.cluster.distribution):
        raise KilnError(
            f"cluster_backup: {backup.file} is of the {backup.distribution} cluster {backup.secrets.cluster}, and this "
            f"inventory is of the {run.cluster.distribution} cluster {run.cluster.name}; choose another"
        )
    if run.known_secrets and run.known_secrets.id != backup.secrets.id:
        raise KilnError(
            f"cluster_backup: {backup.file} is of another cluster named {run.cluster.name}, with other secrets; "
            "destroy this one and move its state folder away, or set another cluster_state_dir"
        )
    run.known_secrets = (run.known_secrets or backup.secrets).with_renewals(backup.secrets.renewals)
    steps.check_backup({**steps.facts_in(backup.snapshot), **backup.facts})
    database = "SQLite" if backup.facts.get("datastore") == "sqlite" else "etcd"
    say(
        f"These steps {'would be taken' if run.check_mode else 'follow'}:\n  1. create the VMs that are missing\n"
        f"  2. stop Kubernetes, and reset {database} to {backup.file} of {backup.created}\n  3. rejoin the other nodes"
    )
    return backup


def restore(run: Run, backup: Backup) -> None:
    servers = [server for server in run.control_plane if server.exists or not server.leaving]
    if unready := [server.name for server in servers if not server.running or server.error] + list(run.unobserved):
        raise KilnError(
            f"restore needs every control-plane VM running, or {name_some(unready)} could come back with the old "
            "cluster; start it, or delete its VM so that Kiln makes a new one"
        )
    claim(run)
    run.remember(founded=True, facts={**dict.fromkeys(run.record.distribution_facts), **backup.facts})
    if rotating := run.record.rotating:  # The snapshot may lack what its passes have done.
        run.remember(facts={ROTATING: str(replace(rotating, done=0))})
    run.keep(Hold(inherits=True))
    _steps(run).restore(backup.snapshot)
    run.notes.append(f"Restored from {backup.file} of {backup.created}.")


def restore_only_server(run: Run, file: Path) -> None:
    take_whole_cluster(run)
    restore(run, _read(run, file))


def take_whole_cluster(run: Run) -> None:
    """Every node rejoins a restored cluster, whichever ones --limit names."""
    run.limited, run.restores_server = False, True
    for machine in run.machines.values():
        machine.selected = True


def _plain(run: Run, steps: Steps, file: Path, snapshot: Path) -> Backup:
    """What a backup has beside its snapshot comes from the inventory."""
    are_new = run.known_secrets is None
    run.known_secrets = mint_secrets(run)
    run.secrets_are_new = are_new
    facts = steps.facts_for(snapshot)
    written = datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat(timespec="seconds")
    return Backup(file, written, run.cluster.distribution, facts, run.secrets, snapshot)


def _steps(run: Run) -> Steps:
    steps = steps_for(run)
    if steps is None or not steps.snapshot_of:
        raise KilnError(f"cluster {run.cluster.name} has no etcd of its own to restore")
    return steps


def _newest(run: Run) -> Path:
    """A damaged one is refused, not passed over: an older one would lose more than the user expects."""
    if not (backups := shelved(run)):
        raise KilnError(f"there is no backup in {backup_folder(run)}; name one with -e cluster_backup=PATH")
    own = (each for each in backups if run.known_secrets and each.owner() in (run.known_secrets.id, None))
    return next(own, backups[0]).file


def _read(run: Run, file: Path) -> Backup:
    return read_backup(file, run.scratch_dir, run.cluster.settings["cluster_backup_identity"])

"""A server on SQLite: its snapshot, and its move to etcd."""

from __future__ import annotations

import re
import shutil
from contextlib import closing
from pathlib import Path

from ....module_utils.errors import KilnError
from ...model.machine import Machine
from . import datastore, layout
from .installer import Installer
from .shell import Shell


def save_snapshot(shell: Shell, into: Path) -> None:
    """One file, with the write-ahead log played into it."""
    import sqlite3  # Some builds of Python lack it.

    received, log = (into.with_name(into.name + suffix) for suffix in (".received", "-wal"))
    shell.copy_sqlite(received)
    with received.open("rb") as stream, into.open("wb") as database, log.open("wb") as rest:
        heading = re.fullmatch(rb"kiln (\d+)\n", stream.readline())
        if heading is None:
            raise KilnError("its login prints text of its own, which spoils the copy; make it quiet")
        remaining = int(heading[1])
        while chunk := stream.read(min(remaining, 1 << 20)):
            remaining -= database.write(chunk)
        shutil.copyfileobj(stream, rest)
    received.unlink()
    try:
        with closing(sqlite3.connect(into)) as connection:
            connection.execute("PRAGMA journal_mode=DELETE")
    except sqlite3.Error as error:
        raise KilnError(f"its database is damaged: {error}") from None


def move_to_etcd(installer: Installer, server: Machine) -> None:
    """Only now does the server get cluster-init, so that no reboot could have moved it before its backup."""
    fleet, shell = installer.fleet, Shell(installer.run, server)
    seen = fleet.look_at(server)
    if not seen.has_moved_to_etcd:
        if "cluster-init" not in seen.settings(layout.JOIN):
            shell.configure({layout.JOIN: seen.files[layout.JOIN] + "cluster-init: true\n"}, (), start=False)
        shell.stop_for_move()
    shell.restart()
    fleet.look_at(server)
    note_move(installer)
    if not datastore.has_etcd(installer.run):
        raise KilnError(f"k3s came up without having moved its data to etcd\n{shell.journal()}")
    installer.converge(server, version=seen.version, server_url=None, server_ca=fleet.authority.server_ca)


def note_move(installer: Installer) -> None:
    """Bring the record up to date with a move that has ended, perhaps after its run was killed."""
    run, fleet = installer.run, installer.fleet
    if datastore.in_use(run) == datastore.SQLITE and any(fleet.seen[m.name].has_moved_to_etcd for m in fleet.holders):
        run.remember(facts={datastore.FACT: None})

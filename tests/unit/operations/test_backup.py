"""A backup is whole or absent, and a restore refuses the wrong one before it touches anything."""

import hashlib
import sqlite3
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s import identity
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.steps import K3sSteps
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations import backup
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.restore import open_backup, restore

from tests.unit.k3s.runs import SECRETS, run_of

SNAPSHOT = b"database" + hashlib.sha256(b"database").digest()


def take(folder, snapshot=SNAPSHOT, *, variables=None, secrets=SECRETS, **facts):
    class Steps(K3sSteps):
        def snapshot(self, server, into):
            into.write_bytes(snapshot)

    run = run_of(folder, **variables or {})
    run.known_secrets = secrets
    run.state.create()
    run.remember(facts=identity.founding_facts(run) | facts)
    return backup.take_backup(run, Steps(run), run.machines["server-1"])


def sqlite_file(folder):
    with closing(sqlite3.connect(folder / "made.db")) as database:
        database.executescript("CREATE TABLE kine (value); INSERT INTO kine VALUES (zeroblob(20000))")
    return (folder / "made.db").read_bytes()


def test_a_backup_of_sqlite_opens_for_one_server_and_a_torn_one_is_not_made(tmp_path):
    database = sqlite_file(tmp_path)
    for torn in (database[:-4096], b""):
        with pytest.raises(KilnError, match="is damaged"):
            take(tmp_path, torn, datastore="sqlite")
    take(tmp_path, database, datastore="sqlite")
    assert open_backup(run_of(tmp_path)).snapshot.read_bytes() == database
    with pytest.raises(KilnError, match="SQLite serves one server"):
        open_backup(run_of(tmp_path, servers=3))


def test_the_newest_backup_brings_its_own_secrets(tmp_path):
    file = take(tmp_path)
    file.with_name("lab-20200101T000000Z-before-upgrade.tar.gz").write_text("older")
    run = run_of(tmp_path)
    run.known_secrets = None
    assert open_backup(run).snapshot.read_bytes() == SNAPSHOT
    assert run.secrets == SECRETS


def test_a_snapshot_that_was_cut_short_makes_no_backup(tmp_path):
    with pytest.raises(KilnError, match=r"server-1: .* is damaged"):
        take(tmp_path, SNAPSHOT[:-1])
    assert [path.name for path in (tmp_path / ".kiln/lab").iterdir()] == [".gitignore"]


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:200] + data[220:], bytes.hex])
def test_a_damaged_backup_is_refused(tmp_path, damage):
    file = take(tmp_path)
    damaged = damage(file.read_bytes())
    file.write_bytes(damaged.encode() if isinstance(damaged, str) else damaged)
    with pytest.raises(KilnError, match=r"is not a whole|is damaged"):
        open_backup(run_of(tmp_path))


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as newer:
        newer.setattr(backup, "FORMATS", {3: "next.db"})
        newer.setattr(backup, "_SQLITE_FORMAT", 3)
        take(tmp_path, sqlite_file(tmp_path), datastore="sqlite")
    with pytest.raises(KilnError, match="upgrade Kiln"):
        open_backup(run_of(tmp_path))


def test_a_backup_of_another_cluster_or_with_another_token_is_refused(tmp_path):
    file = str(take(tmp_path))
    with pytest.raises(KilnError, match="this inventory is of the k3s cluster prod"):
        open_backup(run_of(tmp_path, cluster_name="prod", cluster_backup=file))
    with pytest.raises(KilnError, match="founded with another token"):
        open_backup(run_of(tmp_path, k3s_token="new"))
    with pytest.raises(KilnError, match="another cluster named lab"):
        open_backup(replace(run_of(tmp_path), known_secrets=replace(SECRETS, id="1" * 12)))
    with pytest.raises(KilnError, match="refuses --limit"):
        open_backup(replace(run_of(tmp_path), limited=True))


def test_a_stopped_server_could_come_back_with_the_old_cluster(tmp_path):
    take(tmp_path)
    run = run_of(tmp_path, servers=3, hosts={"server-3": {"vm_state": "stopped"}})
    with pytest.raises(KilnError, match="or server-3 could come back"):
        restore(run, open_backup(run))


def test_a_backup_that_does_not_record_its_encryption_shows_it_in_the_snapshot(tmp_path):
    content = b"/registry/secrets/kube-system/k3s-serving\x00k8s:enc:aescbc:v1:aescbckey:..."
    take(tmp_path, content + hashlib.sha256(content).digest())
    with pytest.raises(KilnError, match="taken with secrets-encryption: true"):
        open_backup(run_of(tmp_path))
    assert open_backup(run_of(tmp_path, k3s_config={"secrets-encryption": True})).distribution == "k3s"


@pytest.mark.parametrize("zipped", [False, True])
def test_a_plain_snapshot_is_told_from_a_backup_and_verified(tmp_path, zipped):
    def read(content):
        file = tmp_path / "on-demand"
        file.write_bytes(content)
        if zipped:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("on-demand", content)
        return backup.read_snapshot(file, tmp_path)

    database = bytes(16) + bytes.fromhex("edda0ced") + bytes(100)
    whole = database + hashlib.sha256(database).digest()
    assert read(whole).read_bytes() == whole
    with pytest.raises(KilnError, match="is damaged"):
        read(whole[:-1])
    assert backup.read_snapshot(take(tmp_path), tmp_path) is None

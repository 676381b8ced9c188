"""SQLite, and what a real etcd's snapshot tells."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s import datastore, identity, sqlite
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.files import join_file
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.shell import Shell
from ansible_collections.kiln.cluster.plugins.plugin_utils.distributions.k3s.steps import K3sSteps
from sandbox.commands import wait_for

from tests.standins.k3s import bootstrap
from tests.unit.k3s.runs import run_of

WRITER = """
import sqlite3, sys, time
database = sqlite3.connect(sys.argv[1])
database.executescript("PRAGMA journal_mode=WAL; PRAGMA wal_autocheckpoint=200; CREATE TABLE kine (name, value)")
while True:
    with database:
        database.executemany("INSERT INTO kine VALUES (?, randomblob(3000))", ["a", "b"])
    time.sleep(0.002)
"""


def on_sqlite(folder, **inventory):
    run = run_of(folder, **inventory)
    run.remember(facts={datastore.FACT: datastore.SQLITE})
    return run


@pytest.mark.parametrize("asked", [None, "sqlite", "etcd"])
def test_a_server_on_sqlite_is_never_given_cluster_init_along_with_its_files(tmp_path, asked):
    run = on_sqlite(tmp_path, k3s_datastore=asked)
    assert "cluster-init" not in join_file(run, run.machines["server-1"].spec, None, None)
    assert identity.refusals(run, run.record.facts) == []
    assert K3sSteps(run).installer.outdated({}) == ([datastore.MOVE] if asked == "etcd" else [])


@pytest.mark.parametrize("asked", [None, "etcd"])
def test_a_second_server_is_refused_until_the_move_is_over(tmp_path, asked):
    run = on_sqlite(tmp_path, servers=2, k3s_datastore=asked)
    ((_, refusal),) = identity.refusals(run, run.record.facts)
    assert "set k3s_datastore: etcd, run site.yml -e cluster_allow_restart=true" in refusal


def test_sqlite_is_refused_for_two_servers_and_beside_an_endpoint(tmp_path):
    with pytest.raises(KilnError, match="SQLite serves one server"):
        run_of(tmp_path, servers=2, k3s_datastore="sqlite")
    with pytest.raises(KilnError, match="has a datastore-endpoint too"):
        run_of(tmp_path, k3s_datastore="sqlite", k3s_config={"datastore-endpoint": "postgres://db"})


def test_a_database_that_is_being_written_is_copied_whole(tmp_path, monkeypatch):
    def receive(_, script, into):
        into.write_bytes(subprocess.run(["sh", "-euc", script], capture_output=True, check=True).stdout)

    monkeypatch.setattr(Shell, "_receive", receive)
    run, live = on_sqlite(tmp_path, k3s_config={"data-dir": str(tmp_path)}), tmp_path / "server/db/state.db"
    live.parent.mkdir(parents=True)

    def rows(file):
        with closing(sqlite3.connect(file)) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            return database.execute("SELECT count(*) FROM kine").fetchone()[0]

    with subprocess.Popen([sys.executable, "-c", WRITER, live]) as writer:
        try:
            wait_for(lambda: live.exists() and live.stat().st_size > 2**17, "a first checkpoint")
            for number in range(3):
                committed, copy = rows(live), tmp_path / f"copy{number}"
                sqlite.save_snapshot(Shell(run, run.machines["server-1"]), copy)
                assert [file.name for file in tmp_path.glob(f"{copy.name}*")] == [copy.name]
                assert rows(copy) >= committed and rows(copy) % 2 == 0
        finally:
            writer.kill()


@pytest.fixture(scope="module")
def snapshot(tmp_path_factory):
    """Of a cluster whose token has been rotated, from `former` to `hunter2`."""
    folder = tmp_path_factory.mktemp("etcd")
    # etcd takes a socket's name only in the form of a host and a port.
    listeners = [f"--{flag}-urls=unix://client:1" for flag in ("listen-client", "advertise-client")]
    listeners += [f"--{flag}-urls=unix://peer:1" for flag in ("listen-peer", "initial-advertise-peer")]

    def etcdctl(*arguments, text=""):
        command = ["etcdctl", "--endpoints=unix://client:1", *arguments]
        return subprocess.run(command, cwd=folder, input=text.encode(), capture_output=True).returncode == 0

    command = ["etcd", *listeners, "--initial-cluster=default=unix://peer:1"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as etcd:
        try:
            wait_for(lambda: etcdctl("put", "/registry/minions/a", text="\x0cv1.33.4+k3s12\x05"), "etcd")
            for token in ("former", "hunter2"):
                files = {"cred/passwd": bootstrap.passwd(token, "lesser"), "tls/server-ca.crt": "ca"}
                assert etcdctl("put", bootstrap.storage_key(token), text=bootstrap.seal(token, files))
            for number in range(12):
                assert etcdctl("put", f"/registry/configmaps/{number}", text="x" * 5000)
            assert etcdctl("del", bootstrap.storage_key("former"))
            assert etcdctl("snapshot", "save", "snapshot.db")
        finally:
            etcd.kill()
    return folder / "snapshot.db"


@pytest.mark.parametrize("token", ["hunter2", f"K10{'0' * 64}::server:hunter2", None])
def test_a_plain_snapshot_gives_its_version_and_its_agent_token(tmp_path, snapshot, token):
    run = run_of(tmp_path, k3s_token=token)
    if token is None:
        identity.keep(run, token="hunter2", agent_token="stale")
    facts = K3sSteps(run).facts_for(snapshot)
    assert (facts["k3s_version"], facts["secrets-encryption"]) == ("v1.33.4+k3s1", "false")
    assert (identity.agent_password(run), identity.refusals(run, facts)) == ("lesser", [])


@pytest.mark.parametrize("token", ["wrong", "former", None])
def test_a_plain_snapshot_refuses_any_other_token(tmp_path, snapshot, token):
    run = run_of(tmp_path, k3s_token=token)
    with pytest.raises(KilnError, match="k3s_token: the snapshot was taken with another token"):
        K3sSteps(run).facts_for(snapshot)
    assert run.secrets.sections == {}

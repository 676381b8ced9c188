"""The state folder and the secrets."""

import os
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.planning.identity import load_secrets, vault_advice
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.folder import StateFolder
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.lock import lock_for
from ansible_collections.kiln.cluster.plugins.plugin_utils.state.secrets import Renewal, Secrets

from .support import resolved


@pytest.fixture
def state(tmp_path):
    state = StateFolder(tmp_path / ".kiln/lab")
    state.create()
    return state


def cluster(state, **variables):
    return resolved({}, {"cluster_state_dir": str(state.path), **variables})[0].cluster


def test_the_folder_is_private_and_ignored_by_git(state):
    assert state.write("secrets.yml", "a") and not state.write("secrets.yml", "a")
    modes = {path.name: path.stat().st_mode & 0o777 for path in (state.path, *state.path.iterdir())}
    assert modes == {"lab": 0o700, "secrets.yml": 0o600, ".gitignore": 0o600}
    assert state.read(".gitignore") == "*\n"


def test_a_write_that_fails_leaves_the_old_file(state, monkeypatch):
    state.write("secrets.yml", "old")
    monkeypatch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        state.write("secrets.yml", "new")
    assert state.read("secrets.yml") == "old"
    assert sorted(os.listdir(state.path)) == [".gitignore", "secrets.yml"]


def test_clearing_keeps_backups_and_their_secrets(state):
    (state.path / "backups").mkdir()
    for name in ("secrets.yml", "kubeconfig", "backups/one"):
        state.write(name, "x")
    state.clear()
    assert sorted(os.listdir(state.path)) == [".gitignore", "backups", "secrets.yml"]


def test_the_lock_lasts_as_long_as_its_run(state):
    with subprocess.Popen(["sleep", "60"]) as run:
        lock_for(state, run.pid)
        with pytest.raises(KilnError, match=f"another run .process {run.pid}."):
            lock_for(state, os.getpid())
        run.kill()
    with subprocess.Popen(["sleep", "60"]) as run:
        lock_for(state, run.pid)
        assert state.read("lock").strip() == str(run.pid)
        run.kill()


def test_openssh_reads_the_derived_keys(state):
    secrets = Secrets.mint("lab")
    key = secrets.host_key("web")
    state.write("key", key.private)
    assert subprocess.check_output(["ssh-keygen", "-yf", state.path / "key"], text=True).strip() == key.public
    assert key.private == Secrets.parse(secrets.dumps(), "").host_key("web").private
    assert len({key.public, secrets.host_key("db").public, secrets.client_key.public}) == 3


def test_secrets_do_not_show_in_a_repr():
    secrets = Secrets.mint("lab")
    assert secrets.seed not in repr(secrets)


def test_vaulted_secrets_stand_in_for_the_file(state):
    secrets = Secrets.mint("lab")
    assert load_secrets(cluster(state, cluster_secrets=secrets.dumps())) == secrets


@pytest.mark.parametrize(
    ("stored", "variables", "message"),
    [
        (Secrets.mint("lab").dumps(), {"cluster_secrets": Secrets.mint("lab").dumps()}, "belong to different clusters"),
        (Secrets.mint("other").dumps(), {}, "cannot be renamed"),
        (Secrets.mint("lab").dumps()[:-30], {}, "not a whole Kiln secrets file"),
        ("", {}, "not a whole Kiln secrets file"),
        ("format: 3", {}, "upgrade Kiln"),
    ],
    ids=["two clusters", "renamed", "cut short", "empty", "newer"],
)
def test_secrets_that_do_not_fit_stop_the_run(state, stored, variables, message):
    state.write("secrets.yml", stored)
    with pytest.raises(KilnError, match=message):
        load_secrets(cluster(state, **variables))


def test_generations_from_the_file_and_from_vault_add_up(state):
    first, mine, theirs = Secrets.mint("lab"), Renewal.mint(["tokens"], {}), Renewal.mint(["ssh_key"], {})
    state.write("secrets.yml", first.with_renewals([mine]).dumps())
    loaded = load_secrets(cluster(state, cluster_secrets=first.with_renewals([theirs]).dumps()))
    assert loaded.renewals == (mine, theirs)


def test_a_run_says_what_to_store_only_if_vault_lacks_something(state):
    def advises(operation, stored, vaulted):
        state.write("secrets.yml", stored.dumps())
        spec = cluster(state, cluster_secrets=vaulted and vaulted.dumps())
        return bool(vault_advice(SimpleNamespace(cluster=spec, state=state, operation=operation, may_change=True)))

    first = Secrets.mint("lab")
    adopted, renewed = replace(first, sections={"k3s": {"token": "t"}}), first.with_renewals([Renewal.mint([], {})])
    assert advises("adopt", adopted, None) and advises("adopt", adopted, first) and advises("site", renewed, first)
    assert not any(
        advises("site", *pair) for pair in [(first, None), (first, adopted), (first, renewed), (first, first)]
    )

"""Backups that leave the laptop: elsewhere, encrypted by the real age, and pruned."""

import shutil
import tarfile
from dataclasses import replace

import pytest
from ansible_collections.kiln.cluster.plugins.module_utils.errors import KilnError
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations import backup, replacement
from ansible_collections.kiln.cluster.plugins.plugin_utils.operations.restore import open_backup
from sandbox.commands import run

from tests.unit.k3s.runs import SECRETS, run_of

from .test_backup import SNAPSHOT, take


def key_pair(file):
    run("age-keygen", "--output", file)
    return str(file), run("age-keygen", "-y", file).strip()


@pytest.fixture
def key(tmp_path):
    return key_pair(tmp_path / "key")


def dated(file, year):
    return file.rename(file.with_name(f"lab-{year}0101T000000Z{file.name.partition('Z')[2]}"))


def test_an_encrypted_backup_opens_for_each_recipient_and_leaves_nothing_plain(tmp_path, key):
    run("ssh-keygen", "-qt", "ed25519", "-N", "", "-f", tmp_path / "ssh")
    recipients = [key[1], (tmp_path / "ssh.pub").read_text()]
    variables = {"cluster_backup_dir": str(tmp_path / "nas/lab"), "cluster_backup_recipients": recipients}
    (left_by_a_kill := tmp_path / ".kiln/lab/.backup-a").mkdir(parents=True)
    (left_by_a_kill / "etcd.db").write_bytes(SNAPSHOT)

    file = take(tmp_path, variables=variables)

    assert [path.name for path in (tmp_path / ".kiln/lab").iterdir()] == [".gitignore"]
    assert list((tmp_path / "nas/lab").iterdir()) == [file] and not tarfile.is_tarfile(file)
    run("age", "--decrypt", "--identity", key[0], "--output", tmp_path / "plain", file)
    assert run("tar", "-tzf", tmp_path / "plain").split() == ["backup.json", "secrets.yml", "variables.yml", "etcd.db"]
    for identity in (key[0], (tmp_path / "key").read_text(), "ssh"):
        restoring = run_of(tmp_path, cluster_backup_identity=identity, **variables)
        restoring.known_secrets = None
        assert open_backup(restoring).snapshot.read_bytes() == SNAPSHOT and restoring.secrets == SECRETS


def test_an_encrypted_backup_is_refused_without_its_key_and_when_it_is_damaged(tmp_path, key):
    file = take(tmp_path, variables={"cluster_backup_recipients": key[1]})
    with pytest.raises(KilnError, match=r"cluster_backup_identity: .* is encrypted"):
        open_backup(run_of(tmp_path))
    with pytest.raises(KilnError, match="no identity matched"):
        open_backup(run_of(tmp_path, cluster_backup_identity=key_pair(tmp_path / "other")[0]))
    with pytest.raises(KilnError, match="does not open") as raised:
        open_backup(run_of(tmp_path, cluster_backup_identity="AGE-SECRET-KEY-1MISTYPED"))
    assert "MISTYPED" not in str(raised.value)
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(KilnError, match="does not open"):
        open_backup(run_of(tmp_path, cluster_backup_identity=key[0]))


def test_the_only_server_is_not_replaced_without_the_key_to_its_backup(tmp_path, key):
    with pytest.raises(KilnError, match="cluster_backup_identity: the only server"):
        backup.check_restorable(run_of(tmp_path, cluster_backup_recipients=key[1]))


@pytest.mark.parametrize("variable", ["cluster_backup_recipients", "cluster_backup_identity"])
def test_a_key_of_the_wrong_kind_is_refused_and_not_quoted(tmp_path, variable):
    wrong = "AGE-SECRET-KEY-1" + "Q" * 58 if variable.endswith("s") else "age1" + "q" * 58
    with pytest.raises(KilnError, match=f"{variable}: .* no p") as raised:
        run_of(tmp_path, **{variable: wrong})
    assert wrong not in str(raised.value)


def test_only_this_cluster_s_older_backups_go_and_only_after_a_whole_new_one(tmp_path, key):
    shared = {"cluster_backup_dir": str(tmp_path / "nas")}
    encrypted = shared | {"cluster_backup_recipients": key[1]}
    namesake = replace(SECRETS, id="1" * 12)
    needed, oldest = (dated(take(tmp_path, variables=shared), year) for year in (2001, 2002))
    older, newer = (dated(take(tmp_path, variables=encrypted), year) for year in (2003, 2004))
    dated(take(tmp_path, variables=shared, secrets=namesake), 2099)
    dated(take(tmp_path, variables=encrypted, secrets=namesake), 2000)
    shutil.copy(oldest, tmp_path / "nas/lab-2-20000101T000000Z.tar.gz")
    shutil.copy(oldest, tmp_path / "nas/lab-keep-this.tar.gz")
    (tmp_path / "nas/lab-19990101T000000Z.tar.gz").write_text("damaged")
    replacement.note_backup(run_of(tmp_path), needed)
    before, pruning = set((tmp_path / "nas").iterdir()), shared | {"cluster_backup_keep": 2}

    with pytest.raises(KilnError, match="is damaged"):
        take(tmp_path, SNAPSHOT[:-1], variables=pruning)
    with pytest.raises(KilnError, match="cluster_backup_recipients: "):
        take(tmp_path, variables=pruning | {"cluster_backup_recipients": "age1" + "q" * 58})
    assert set((tmp_path / "nas").iterdir()) == before

    new = take(tmp_path, variables=pruning)
    assert set((tmp_path / "nas").iterdir()) == before - {oldest, older} | {new} and newer.exists()
    assert open_backup(run_of(tmp_path, **shared)).file == new

"""examples/ci: jobs that have the secrets from Vault, and a new state folder each."""

import json
import shutil

import pytest
import yaml
from sandbox.commands import run, wait_for

from tests.lab.project import PROGRAMS, REPOSITORY

from .cluster import on_libvirt

WAIT_FOR_GO = {
    "ansible.builtin.shell": "cd {{ folder }} && touch waiting && until [ -e go ]; do sleep 0.2; done",
    "delegate_to": "localhost",
}


@pytest.mark.slow
def test_a_cluster_is_previewed_changed_watched_backed_up_and_restored_by_jobs(tmp_path):
    def job(task, *, fails=False):
        cluster.write("inventory/hosts.yml", cluster.hosts)
        cluster.write("inventory/group_vars/all.yml", cluster.vars)
        done = cluster.namespace.attempt(REPOSITORY / "examples/ci/job", task, cwd=tmp_path, env=cluster.environment)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        return " ".join((done.stdout + done.stderr).split())

    def store(secrets):
        command = (PROGRAMS / "ansible-vault", "encrypt_string", "--stdin-name", "cluster_secrets")
        for host in ("server-1", "local"):
            cluster.write(f"inventory/host_vars/{host}.yml", run(*command, input=secrets, env=cluster.environment))

    run("age-keygen", "--output", tmp_path / "key")
    backups = {"cluster_backup_dir": tmp_path / "nas", "cluster_backup_keep": 1}
    backups["cluster_backup_recipients"] = run("age-keygen", "-y", tmp_path / "key").strip()
    with on_libvirt(tmp_path, "server-1", cluster_require_claim=True, **backups) as cluster:
        cluster.env["ANSIBLE_VAULT_PASSWORD_FILE"] = str(cluster.write("password", "open sesame"))
        assert "encrypt_string --stdin-name cluster_secrets" in cluster.run("site").text
        cluster.kubectl("create", "configmap", "kept")
        secrets = (cluster.state / "secrets.yml").read_text()
        shutil.rmtree(cluster.state)

        store(yaml.safe_dump(yaml.safe_load(secrets) | {"seed": "e" * 64}))
        assert "cluster_secrets: its seed is not the one that server-1" in job("apply", fails=True)
        store(secrets)
        assert "Newest backup: none" in job("drift")

        cluster.vars["vm_description"] = "reviewed"
        assert "1 to change" in job("preview")
        assert "server-1: pending: changes" in job("drift", fails=True)
        job("apply")
        job("backup")
        job("backup")
        job("drift")
        status = json.loads((tmp_path / "status.json").read_text())
        assert (status["format"], status["drift"]) == (1, []) and status["backup"]["age_seconds"] < 300
        assert [str(file) for file in (tmp_path / "nas").iterdir()] == [status["backup"]["file"]]

        cluster.vars["node_hooks"] = {"before_kubernetes": str(cluster.write("wait.yml", [WAIT_FOR_GO]))}
        first = cluster.start("site", cluster_state_dir=tmp_path / "elsewhere", folder=tmp_path)
        wait_for((tmp_path / "waiting").exists, "the first job to be under way", seconds=120)
        assert "is changing this cluster" in job("apply", fails=True)
        (tmp_path / "go").touch()
        assert first.wait().rc == 0
        del cluster.vars["node_hooks"]
        job("apply")

        assert "is encrypted" in cluster.run("restore", "--check", fails=True).text
        cluster.run("restore", confirm="lab", cluster_backup_identity=tmp_path / "key")
        assert cluster.get("configmap", "kept")

        operations = ["render", "report", "upgrade", "move", "reboot", "stop", "start", "replace"]
        for playbook in (*operations, "site", "destroy"):
            limit = ["--limit", "server-1"] if playbook == "replace" else []
            given = {"confirm": "lab", "cluster_backup_identity": tmp_path / "key"}
            cluster.run(playbook, *limit, cluster_state_dir=tmp_path / f"job-{playbook}", **given)
            assert playbook != "site" or cluster.get("configmap", "kept")
        assert cluster.namespace.virsh("list", "--all", "--name") == ""

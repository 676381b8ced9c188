"""A cluster and a backup that the first release made."""

import json
import tarfile

import pytest

from tests.integration.k3s.cluster import on_libvirt
from tests.lab.released import released

pytestmark = pytest.mark.slow

NODES = ("server-1", "agent-1")


def test_it_goes_on_without_a_restart_and_its_backup_restores(tmp_path):
    config = {"secrets-encryption": True, "flannel-backend": "host-gw"}
    manifests = {"My_App.v1": {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "app"}}}
    with on_libvirt(tmp_path, *NODES, k3s_config=config, k3s_manifests=manifests) as cluster:
        with released(cluster):
            cluster.run("site")
            cluster.kubectl("create", "secret", "generic", "vault", "--from-literal=key=value")
            cluster.run("backup")
        with tarfile.open(*cluster.state.glob("backups/*")) as archive:
            assert "secrets-encryption" not in json.load(archive.extractfile("backup.json"))["facts"]

        before = cluster.processes(*NODES)
        assert "needs a re" not in cluster.run("site", cluster_allow_restart=True).text
        assert cluster.processes(*NODES) == before
        assert cluster.guests["server-1"].run("ls /var/lib/rancher/k3s/server/manifests") == "kiln-user-my-app.v1.yaml"
        assert cluster.run("site").changed == 0

        refused = cluster.run("restore", confirm="lab", k3s_config={}, fails=True)
        assert "taken with secrets-encryption: true" in refused.text
        cluster.run("restore", confirm="lab")
        assert cluster.get("secret", "vault")["data"] == {"key": "dmFsdWU="}

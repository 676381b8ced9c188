"""The snapshots that k3s takes by itself, with the settings of docs/k3s.md, and the way back from one."""

import re
from http.server import BaseHTTPRequestHandler

import pytest
import yaml
from sandbox.commands import wait_for

from tests.lab.files import FileServer
from tests.lab.project import REPOSITORY

from .cluster import NETWORK, on_libvirt

KEYS = {"vault_s3_access_key": "the-access-key", "vault_s3_secret_key": "the-secret-key"}


def documented():
    section = (REPOSITORY / "docs/k3s.md").read_text().partition("## Scheduled snapshots")[2]
    return yaml.safe_load(re.search(r"```yaml\n(.*?)```", section, re.S)[1])["k3s_config"]


@pytest.mark.slow
def test_a_lost_cluster_comes_back_from_the_bucket(tmp_path):
    objects = {}

    class Bucket(BaseHTTPRequestHandler):
        def do_PUT(self):
            content = self.rfile.read(int(self.headers["Content-Length"]))
            is_known = self.headers["Authorization"] == ":".join(KEYS.values())
            objects.update({self.path: content} if is_known else {})
            self.send_response(200 if is_known else 403)
            self.end_headers()

    with (
        on_libvirt(tmp_path, "server-1", **KEYS) as cluster,
        FileServer(tmp_path / "s3", cluster.namespace, "", Bucket) as s3,
    ):
        here = {"etcd-s3-endpoint": f"{NETWORK}.1:{s3.port}", "etcd-s3-insecure": True}
        cluster.vars["k3s_config"] = documented() | here | {"etcd-snapshot-schedule-cron": "@every 10s"}
        assert KEYS["vault_s3_secret_key"] not in cluster.run("site", "--diff", "-vvv").output
        with cluster.keeping_data():
            cluster.run("rotate", cluster_rotate="tokens", confirm="lab")
            objects.clear()
            path = wait_for(lambda: min(objects, default=None), "a snapshot", seconds=60)
            assert path.startswith("/snapshots/lab/etcd-snapshot-server-1-") and path.endswith(".zip")
            (tmp_path / "fetched.zip").write_bytes(objects[path])
            cluster.run("backup")
            assert not any("/kiln-" in path for path in objects)

            cluster.vars["cluster_secrets"] = (cluster.state / "secrets.yml").read_text()
            cluster.run("destroy", confirm="lab")
            cluster.run("restore", confirm="lab", cluster_backup=tmp_path / "fetched.zip")
        assert cluster.ready_nodes() == {"server-1"} and cluster.run("site").changed == 0

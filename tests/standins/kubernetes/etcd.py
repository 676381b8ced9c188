"""A real etcd member. It speaks plain HTTP, so it belongs on loopback or in a private namespace."""

import base64
import os
import shutil
import subprocess
import uuid
from pathlib import Path

from tests.standins.kubernetes.client import Client, retry
from tests.standins.kubernetes.process import Daemon, program


class Etcd:
    """A client of one member. Members are etcd's own records: ID, name, peerURLs, clientURLs, isLearner."""

    def __init__(self, url):
        self.url = url
        self._client = Client(url, timeout=10)

    def members(self):
        return self._client.post("/v3/cluster/member/list", {})["members"]

    def add_learner(self, peer_url):
        return self._client.post("/v3/cluster/member/add", {"peerURLs": [peer_url], "isLearner": True})["member"]

    def promote(self, member_id):
        self._client.post("/v3/cluster/member/promote", {"ID": str(member_id)})

    def remove(self, member_id):
        self._client.post("/v3/cluster/member/remove", {"ID": str(member_id)})

    def put(self, key, value):
        self._client.post("/v3/kv/put", {"key": _encode(key), "value": _encode(value)})

    def delete(self, key):
        self._client.post("/v3/kv/deleterange", {"key": _encode(key)})

    def values(self, prefix):
        """A read that needs a quorum."""
        found = self._client.post("/v3/kv/range", {"key": _encode(prefix), "range_end": _encode(prefix + "\x7f")})
        return {_decode(pair["key"]): _decode(pair["value"]) for pair in found.get("kvs", [])}


class EtcdMember(Daemon):
    def __init__(self, name, address, data_dir, client_port=2379, peer_port=2380):
        self.name = name
        self.data_dir = Path(data_dir)
        self.url = f"http://{address}:{client_port}"
        self.peer_url = f"http://{address}:{peer_port}"
        self.api = Etcd(self.url)

    @property
    def has_data(self):
        return (self.data_dir / "member/wal").is_dir()

    @property
    def was_removed(self):
        return self.process is not None and not self.running and "permanently removed" in self.log()

    def start(self):
        """Resume from the data folder, or, if that is empty, found a new cluster."""
        self._launch({self.name: self.peer_url}, "new")

    def join(self, peer_url, timeout=180):
        """Join as a learner through the member whose client URL is given, and become a voter."""
        peer = Etcd(peer_url)

        def enrol():
            unstarted = [m for m in peer.members() if m["peerURLs"] == [self.peer_url] and not m.get("name")]
            return unstarted[0] if unstarted else peer.add_learner(self.peer_url)

        me = retry(enrol, timeout, pause=1)
        others = {m["name"]: m["peerURLs"][0] for m in retry(peer.members) if m.get("name")}
        self._launch({**others, self.name: self.peer_url}, "existing")
        self.wait_for(lambda: peer.promote(me["ID"]), timeout)

    def wait_for_quorum(self, timeout=120):
        self.wait_for(lambda: self.api.values("/health"), timeout)

    def stop(self, patience=5):
        """Unless `patience` is 0, a leader hands over first."""
        super().stop(patience)

    def wipe(self):
        shutil.rmtree(self.data_dir, ignore_errors=True)

    def snapshot(self, path):
        _run("etcdctl", f"--endpoints={self.url}", "snapshot", "save", path)

    def restore(self, path):
        """Replace the data with a snapshot's, as the only member of a new cluster. Then call start()."""
        self.wipe()
        _run(
            "etcdutl" if shutil.which("etcdutl") else "etcdctl",
            *("snapshot", "restore", path, f"--name={self.name}", f"--data-dir={self.data_dir}"),
            f"--initial-cluster={self.name}={self.peer_url}",
            f"--initial-advertise-peer-urls={self.peer_url}",
            f"--initial-cluster-token={uuid.uuid4()}",
        )

    def _launch(self, members, state):
        flags = {
            "name": self.name,
            "data-dir": self.data_dir,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{name}={url}" for name, url in members.items()),
            "initial-cluster-state": state,
            "initial-cluster-token": uuid.uuid4(),
            "heartbeat-interval": 250,
            "election-timeout": 2500,
            "pre-vote": "true",
        }
        self.spawn("etcd", flags, self.data_dir.with_name("etcd.log"))


def _run(name, *arguments):
    done = subprocess.run(
        [program(name), *map(str, arguments)],
        env={**os.environ, "ETCDCTL_API": "3"},
        capture_output=True,
        text=True,
        timeout=120,
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip())


def _encode(text):
    return base64.b64encode(text.encode()).decode()


def _decode(text):
    return base64.b64decode(text).decode()

"""`k3s server`: found, join or resume a cluster, and reset one from a snapshot."""

import secrets
import shutil
import time
from pathlib import Path

from tests.standins.k3s import bootstrap, chains, snapshots
from tests.standins.k3s.agent import persist, start_agent, supervisor_client, write
from tests.standins.k3s.config import ETC, Fatal, Token, log
from tests.standins.k3s.controllers import ETCD_ROLE, Manifests, NodeRemoval
from tests.standins.k3s.kine import Kine, copy_into
from tests.standins.k3s.kube_vip import KubeVip
from tests.standins.k3s.rotation import Rotations, encryption_config, encryption_key
from tests.standins.k3s.supervisor import SECRETS, Supervisor
from tests.standins.kubernetes.apiserver import ApiServer
from tests.standins.kubernetes.etcd import Etcd, EtcdMember
from tests.standins.kubernetes.kubelet import NODES
from tests.standins.kubernetes.pki import Authority, kubeconfig, new_key

ENCRYPTION = "cred/encryption-config.json"
SNAPSHOT_ALIASES = {"dir": "etcd-snapshot-dir", "s3": "etcd-s3", "snapshot-compress": "etcd-snapshot-compress"}


class Server:
    def __init__(self, config):
        self.config = config
        self.folder = config.data_dir / "server"
        self.tombstone = self.folder / "db/etcd/tombstone"
        saved = self.folder / "token"
        self.token = config.token() or Token(saved.read_text().strip() if saved.exists() else secrets.token_hex(16))
        self.agent_token = config.token("agent-token") or self.token
        self.member = self.kine = self.api = self.vip = None
        self.sqlite, self.reset_flag = self.folder / "db/state.db", self.folder / "db/reset-flag"
        self.rotations = Rotations(self)

    def start(self):
        self._open_datastore()
        self._load_bootstrap()
        self.api = ApiServer(
            self.folder / "apiserver",
            "127.0.0.1",
            self.etcd.url,
            ca=self.server_ca,
            client_ca=self.client_ca,
            service_account_key=self.bootstrap["tls/service.key"],
            port=6444,
            flags=self._encryption_flags(),
        )
        self.api.start()
        if self.reset_flag.exists():
            secret = f"{SECRETS}/{self.config.node_name}.node-password.k3s"
            if self.api.admin.find(secret):
                self.api.admin.delete(secret)
            self.reset_flag.unlink()
        url = f"https://127.0.0.1:{Supervisor(self).server_address[1]}"
        self._write_kubeconfig(url)
        labels = {"node-role.kubernetes.io/control-plane": "true"} | ({ETCD_ROLE: "true"} if self.member else {})
        start_agent(self.config, url, Token(f"K10{self.ca_hash}::node:{self.agent_token.password}"), labels)
        if self.member:
            annotations = {"etcd.k3s.cattle.io/node-name": self.member.name}
            node = f"{NODES}/{self.config.node_name}"
            persist(lambda: self.api.admin.patch(node, {"metadata": {"annotations": annotations}}))
        persist(self.rotations.announce)
        if self.member and self.config.text("etcd-snapshot-schedule-cron").startswith("@every"):
            snapshots.ScheduledSnapshots(self).start()
        self.vip = KubeVip(self.api.admin, self.config).start()
        for loop in (NodeRemoval(self), Manifests(self.folder / "manifests", self.api.admin)):
            loop.start()

    def check(self):
        if self.rotations.is_reencrypting:
            self.rotations.reencrypt()
        if self.member and self.member.was_removed:
            self.tombstone.touch()
            raise Fatal("this node has been removed from the cluster, please restart k3s to rejoin the cluster")
        for daemon in filter(None, (self.member, self.api)):
            if not daemon.running:
                raise Fatal(f"{type(daemon).__name__} exited: {daemon.log()[-500:]}")

    def stop(self):
        for part in filter(None, (self.vip, self.api, self.member, self.kine)):
            part.stop()

    def reset(self):
        if self.config.text("server"):
            raise Fatal("cannot perform cluster-reset while server URL is set - remove server from configuration")
        snapshot = Path(self.config.text("cluster-reset-restore-path"))
        if self.config.values.get("etcd-s3", [])[-1:] == ["true"]:
            raise Fatal(f"failed to download snapshot from S3: {snapshot}")
        if not snapshot.is_file():
            raise Fatal(f"etcd: snapshot path does not exist: {snapshot}")
        self._choose_member()
        self.member.restore(snapshot)
        self.member.start()
        self.member.wait_for_quorum()
        self._load_bootstrap()
        self.reset_flag.touch()
        log("Managed etcd cluster membership has been reset, restart without --cluster-reset flag now.")

    def save_snapshot(self, flags):
        if unknown := flags.keys() - {"name", "etcd-server", *SNAPSHOT_ALIASES, *SNAPSHOT_ALIASES.values()}:
            raise Fatal(f"flag provided but not defined: {sorted(unknown)}")
        for short, long in SNAPSHOT_ALIASES.items():
            if short in flags and (long in flags or self.config.text(long)):
                raise Fatal(f"Cannot use two forms of the same flag: {short} {long}")
        supervisor_client(flags.get("etcd-server", "https://127.0.0.1:6443"), self.token, "server")
        name, folder = flags.get("name", "on-demand"), flags.get("dir") or flags.get("etcd-snapshot-dir")
        if not (self.folder / "db/etcd").exists():
            raise Fatal("etcd datastore disabled")
        folder = Path(folder or self.config.text("etcd-snapshot-dir") or self.folder / "db/snapshots")
        path = folder / f"{name}-{self.config.node_name}-{int(time.time())}"
        snapshots.keep(self, path, flags)
        log(f"Snapshot {path.name} saved.")

    def local_member(self):
        return EtcdMember("", self.config.addresses[0], self.folder / "db/etcd")

    def _choose_member(self):
        file = self.folder / "db/name"
        if not file.exists():
            write(file, f"{self.config.node_name}-{secrets.token_hex(4)}")
        self.member = EtcdMember(file.read_text(), self.config.addresses[0], self.folder / "db/etcd")
        self.etcd = self.member.api

    def _open_datastore(self):
        if self.config.text("datastore-endpoint"):
            self.etcd = Etcd(self.config.items("datastore-endpoint")[0])
            return
        if self.tombstone.exists():
            if not self.config.text("server"):
                raise Fatal("tombstone file has been detected but --server is empty: backup and delete the db folder")
            shutil.rmtree(self.folder / "db")
        is_new = not (self.folder / "db/etcd/member/wal").is_dir()
        if is_new and not self.config.text("server") and not self.config.enabled("cluster-init"):
            self.kine = Kine(self.sqlite).open()
            self.etcd = self.kine.engine.api
            return
        self._choose_member()
        if is_new and self.config.text("server"):
            self._join()
        else:
            self.member.start()
        try:
            self.member.wait_for_quorum(timeout=3600)
        except RuntimeError:
            self.check()
            raise
        if is_new and not self.config.text("server") and self.sqlite.exists():
            log("Migrating content from sqlite to etcd")
            copy_into(self.member.url, self.sqlite)
            self.sqlite.rename(f"{self.sqlite}.migrated")
        while self.member.peer_url not in (found := [m["peerURLs"][0] for m in persist(self.etcd.members)]):
            log(f"this server is a not a member of the etcd cluster. Found {found}, expect: {self.member.peer_url}")
            time.sleep(5)

    def _join(self):
        peer, _ = persist(lambda: supervisor_client(self.config.text("server"), self.token, "server"))
        as_agent, _ = persist(lambda: supervisor_client(self.config.text("server"), self.agent_token, "node"))
        theirs = persist(lambda: as_agent.get("/v1-k3s/config"))
        differing = [key for key, value in self.config.critical.items() if theirs[key] != value]
        if differing:
            raise Fatal(f"critical configuration value mismatch between servers: {differing}")
        started = [member for member in persist(lambda: peer.get("/db/info"))["members"] if member.get("clientURLs")]
        if any(member["name"].rpartition("-")[0] == self.config.node_name for member in started):
            raise Fatal("etcd cluster join failed: duplicate node name found, please use a unique name for this node")
        voters = [member["clientURLs"][0] for member in started if not member.get("isLearner")]
        self.member.join(persist(lambda: _answering(voters)), timeout=3600)

    def _load_bootstrap(self):
        """The cluster's keys live in the datastore, under the token."""
        key = bootstrap.storage_key(self.token.password)
        passwd = bootstrap.passwd(self.token.password, self.agent_token.password)
        stored = persist(lambda: self.etcd.values("/bootstrap/"))
        if stored and key not in stored:
            raise Fatal("bootstrap data already found and encrypted with different token")
        if not stored:
            files = {"tls/service.key": new_key(), "cred/passwd": passwd}
            if self.config.enabled("secrets-encryption"):
                files[ENCRYPTION] = encryption_config(encryption_key())
            for path in bootstrap.AUTHORITIES:
                authority = Authority.create(f"k3s-{path.removeprefix('tls/')}@{int(time.time())}")
                files |= {f"{path}.crt": authority.cert, f"{path}.key": authority.key}
            stored[key] = bootstrap.seal(self.token.password, files)
            self.etcd.put(key, stored[key])
        self.bootstrap, saved = bootstrap.unseal(self.token.password, stored[key])
        for name, text in bootstrap.on_disk(self.folder).items():
            is_newer = (self.folder / name).stat().st_mtime > saved and self.bootstrap.get(name, text) != text
            if is_newer and not self.config.enabled("cluster-reset"):
                raise Fatal(f"{name} newer than datastore and could cause a cluster outage")
        # The real one gets as far as its next start.
        if self.bootstrap["cred/passwd"] != passwd:
            raise Fatal("cred/passwd newer than datastore and could cause a cluster outage")
        for name, text in self.bootstrap.items():
            write(self.folder / name, text)
        self.server_ca, self.client_ca = (
            Authority(self.bootstrap[f"tls/{name}.crt"], self.bootstrap[f"tls/{name}.key"])
            for name in ("server-ca", "client-ca")
        )
        self.ca_hash = chains.ca_hash(self.server_ca.cert)
        write(self.folder / "token", f"K10{self.ca_hash}::server:{self.token.password}\n")

    def _encryption_flags(self):
        """Without the flag the key goes unused. With it, a server that finds no key makes one of its own."""
        if not self.config.enabled("secrets-encryption"):
            return {}
        if not (self.folder / ENCRYPTION).exists():
            write(self.folder / ENCRYPTION, encryption_config(encryption_key()))
        return {"encryption-provider-config": self.folder / ENCRYPTION}

    def _write_kubeconfig(self, url):
        admin = self.client_ca.issue("system:admin", ["system:masters"])
        file = self.folder / "tls/client-admin.crt"
        kept = file.exists() and chains.load(file.read_text())[0]
        is_good = kept and kept.not_valid_after_utc.timestamp() - time.time() > 120 * 86400
        if not (is_good and chains.is_signed_by(kept, chains.load(self.client_ca.cert)[0])):
            write(file, admin.cert)
        write(ETC / "k3s.yaml", kubeconfig(url, self.server_ca.cert, admin))


def _answering(urls):
    url = secrets.choice(urls)
    Etcd(url).members()
    return url

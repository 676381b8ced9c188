"""`k3s token rotate`, `certificate` and `secrets-encrypt`: the commands, and the server's side of each."""

import base64
import hashlib
import json
import secrets
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.standins.k3s import bootstrap, chains
from tests.standins.k3s.agent import supervisor_client, write
from tests.standins.k3s.config import Fatal, Token
from tests.standins.kubernetes.client import ApiError
from tests.standins.kubernetes.kubelet import NODES

CONFIG, STATE = "cred/encryption-config.json", "cred/encryption-state.json"
ANNOTATION = "k3s.io/encryption-config-hash"
LEAVES = ("server/tls/client-admin.crt", "agent/client-kubelet.crt")


def command(words, flags):
    """None of them reads config.yaml."""
    data = Path(flags.pop("data-dir", "/var/lib/rancher/k3s"))
    if words == ["certificate", "rotate"] and not flags:
        for leaf in filter(Path.exists, (data / leaf for leaf in LEAVES)):
            shutil.move(leaf, leaf.with_suffix(f".{int(time.time())}"))
        return
    token = Token((data / "server/token").read_text().strip())
    client, _ = supervisor_client(flags.pop("server", "https://127.0.0.1:6443"), token, "server")
    try:
        if words == ["certificate", "rotate-ca"] and flags.keys() == {"path"}:
            client.request("PUT", "/v1-k3s/cert/cacerts", bootstrap.on_disk(Path(flags["path"])))
        elif words == ["secrets-encrypt", "status"] and flags == {"output": "json"}:
            print(json.dumps(client.get("/v1-k3s/encrypt/status")))
        elif words == ["secrets-encrypt", "rotate-keys"] and not flags:
            client.request("PUT", "/v1-k3s/encrypt/config", {"stage": "rotate_keys"})
        else:
            raise Fatal(f"No help topic for {words} {flags}")
    except ApiError as error:
        raise Fatal(f"see server log for details: {error}") from None


def encryption_config(*keys):
    resource = {"resources": ["secrets"], "providers": [{"aescbc": {"keys": list(keys)}}, {"identity": {}}]}
    kind = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration"}
    return json.dumps(kind | {"resources": [resource]})


def encryption_key(name="aescbckey"):
    return {"name": name, "secret": base64.b64encode(secrets.token_bytes(32)).decode()}


class Rotations:
    """What it changes takes effect at a server's next start. Until then that takes the tokens that it started with."""

    def __init__(self, server):
        self.server, self.folder = server, server.folder
        self.password = server.token.password
        self.is_reencrypting = False

    def answer(self, path, body):
        routes = {
            "token": self._rotate_token,
            "cert/cacerts": self._replace_authorities,
            "encrypt/status": self._status,
            "encrypt/config": self._rotate_keys,
        }
        return routes[path.removeprefix("/v1-k3s/")](json.loads(body or "{}"))

    def announce(self, stage=None):
        if (self.folder / CONFIG).exists():
            stage = stage or ((self.folder / STATE).read_text() if (self.folder / STATE).exists() else "start")
            digest = hashlib.sha256((self.folder / CONFIG).read_bytes()).hexdigest()
            annotations = {ANNOTATION: f"{stage}-{digest}"}
            self.server.api.admin.patch(
                f"{NODES}/{self.server.config.node_name}", {"metadata": {"annotations": annotations}}
            )

    def reencrypt(self):
        """The real one has its apiserver reload the keys, which that does only once a minute."""
        new, api = encryption_key(f"aescbckey-{datetime.now(UTC).isoformat()}".replace(":", "")), self.server.api
        write(self.folder / CONFIG, encryption_config(new, *self._keys()))
        api.stop()
        api.start()
        for secret in api.admin.get("/api/v1/secrets")["items"]:
            path = "/api/v1/namespaces/{namespace}/secrets/{name}".format(**secret["metadata"])
            api.admin.request("PUT", path, secret)
        write(self.folder / CONFIG, encryption_config(new))
        write(self.folder / STATE, "reencrypt_finished")
        self._save()
        self.announce()
        self.is_reencrypting = False

    def _save(self, **files):
        key = bootstrap.storage_key(self.password)
        if self.server.etcd.values("/bootstrap/").keys() != {key}:
            raise ApiError(500, "bootstrap data already found and encrypted with different token")
        self.server.etcd.put(key, bootstrap.seal(self.password, bootstrap.on_disk(self.folder) | files))

    def _rotate_token(self, request):
        rows = (line.split(",") for line in (self.folder / "cred/passwd").read_text().splitlines())
        passwords, new = {row[1]: row[0] for row in rows}, request["newToken"]
        follows = passwords["node"] == passwords["server"] and not self.server.config.token("agent-token")
        write(self.folder / "cred/passwd", bootstrap.passwd(new, new if follows else passwords["node"]))
        write(self.folder / "token", f"K10{self.server.ca_hash}::server:{new}\n")
        old_key, new_key = map(bootstrap.storage_key, (passwords["server"], new))
        if old_key != new_key and (sealed := self.server.etcd.values(old_key).get(old_key)):
            self.server.etcd.put(new_key, bootstrap.seal(new, bootstrap.unseal(passwords["server"], sealed)[0]))
            self.server.etcd.delete(old_key)
        self.password = new
        self._save()
        return 200, ""

    def _replace_authorities(self, files):
        for name in (name for name in files if name.endswith(".crt")):
            if why := chains.why_not_successor((self.folder / name).read_text(), files[name]):
                return 500, f"failed to validate new CA certificates and keys: {name}: {why}"
        self._save(**files)
        return 200, ""

    def _keys(self):
        return json.loads((self.folder / CONFIG).read_text())["resources"][0]["providers"][0]["aescbc"]["keys"]

    def _status(self, _):
        if not (self.folder / CONFIG).exists():
            return 200, {"stage": "", "activekey": ""}
        servers = self.server.api.admin.get(f"{NODES}?labelSelector=node-role.kubernetes.io/control-plane")["items"]
        said = {node["metadata"]["name"]: node["metadata"].get("annotations", {}).get(ANNOTATION) for node in servers}
        status = {"stage": said[self.server.config.node_name].partition("-")[0], "activekey": self._keys()[0]["name"]}
        return 200, status | (
            {"hashmatch": True} if len(set(said.values())) == 1 else {"hasherror": "hash does not match"}
        )

    def _rotate_keys(self, request):
        """Its client gives up first, as the real one does on a large cluster."""
        status = self._status(request)[1]
        if not status.get("hashmatch") or status["stage"] not in ("start", "reencrypt_finished"):
            return 400, f"incorrect stage or hash: {status}"
        self.announce("reencrypt_active")
        self.is_reencrypting = True
        while self.is_reencrypting:
            time.sleep(0.2)
        return 200, ""

"""The cluster's keys, as k3s keeps them in its datastore: encrypted with the token, under a digest of it."""

import base64
import hashlib
import json
import os
from datetime import UTC, datetime

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NAMES = {
    "tls/server-ca.crt": "ServerCA",
    "tls/server-ca.key": "ServerCAKey",
    "tls/client-ca.crt": "ClientCA",
    "tls/client-ca.key": "ClientCAKey",
    "tls/request-header-ca.crt": "RequestHeaderCA",
    "tls/request-header-ca.key": "RequestHeaderCAKey",
    "tls/etcd/server-ca.crt": "ETCDServerCA",
    "tls/etcd/server-ca.key": "ETCDServerCAKey",
    "tls/etcd/peer-ca.crt": "ETCDPeerCA",
    "tls/etcd/peer-ca.key": "ETCDPeerCAKey",
    "tls/service.key": "ServiceKey",
    "cred/passwd": "PasswdFile",
    "cred/encryption-config.json": "EncryptionConfig",
    "cred/encryption-state.json": "EncryptionHash",
}
AUTHORITIES = [path.removesuffix(".crt") for path in NAMES if path.endswith(".crt")]


def storage_key(password):
    return "/bootstrap/" + hashlib.sha256(password.encode()).hexdigest()[:12]


def passwd(server, node):
    return f"{server},server,server,k3s:server\n{node},node,node,k3s:agent\n"


def seal(password, files):
    stamp = datetime.now(UTC).isoformat()
    plain = {NAMES[path]: {"Timestamp": stamp, "Content": _encode(text.encode())} for path, text in files.items()}
    salt, nonce = os.urandom(8).hex(), os.urandom(12)
    return f"{salt}:{_encode(nonce + _cipher(password, salt).encrypt(nonce, json.dumps(plain).encode(), None))}"


def unseal(password, text):
    """The files, and when they were saved."""
    salt, encoded = text.split(":")
    data = base64.b64decode(encoded)
    plain = json.loads(_cipher(password, salt).decrypt(data[:12], data[12:], None))
    files = {path: base64.b64decode(plain[name]["Content"]).decode() for path, name in NAMES.items() if name in plain}
    return files, datetime.fromisoformat(plain["PasswdFile"]["Timestamp"]).timestamp()


def on_disk(folder):
    return {path: (folder / path).read_text() for path in NAMES if (folder / path).exists()}


def _cipher(password, salt):
    return AESGCM(hashlib.pbkdf2_hmac("sha1", password.encode(), salt.encode(), 4096, 32))


def _encode(data):
    return base64.b64encode(data).decode()

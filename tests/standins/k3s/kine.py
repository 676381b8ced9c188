"""k3s's SQLite datastore. A private etcd in memory serves the API, and `state.db` is what lasts."""

import base64
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

from tests.standins.kubernetes.client import Client
from tests.standins.kubernetes.etcd import EtcdMember
from tests.standins.kubernetes.kubelet import Loop

TABLE = "CREATE TABLE IF NOT EXISTS kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, deleted INTEGER, value BLOB)"
NEWEST = "SELECT name, value FROM kine WHERE id IN (SELECT max(id) FROM kine GROUP BY name) AND NOT deleted"


def copy_into(url, database):
    with closing(sqlite3.connect(database)) as connection:
        rows = connection.execute(NEWEST).fetchall()
    for name, value in rows:
        Client(url).post("/v3/kv/put", {"key": _encode(name.encode()), "value": _encode(value)})


class Kine(Loop):
    def __init__(self, database):
        database.parent.mkdir(parents=True, exist_ok=True)
        self.database = database
        self.engine = EtcdMember("kine", "127.0.0.1", Path("/run/kine/etcd"), 2399, 2400)
        self.client = Client(self.engine.url)
        self._connection = sqlite3.connect(database, check_same_thread=False)
        self._connection.execute("PRAGMA journal_mode=WAL")
        self._connection.execute(TABLE)
        self._stored = dict(self._connection.execute(NEWEST))
        self._lock = threading.Lock()

    def open(self):
        shutil.rmtree("/run/kine", ignore_errors=True)
        Path("/run/kine").mkdir()
        self.engine.start()
        self.engine.wait_for_quorum()
        copy_into(self.engine.url, self.database)
        self.start()
        return self

    def tick(self):
        with self._lock, self._connection:
            found = self.client.post("/v3/kv/range", {"key": _encode(b"/"), "range_end": _encode(b"0")}).get("kvs", [])
            now = {base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", "")) for pair in found}
            names = [name for name in self._stored | now if self._stored.get(name) != now.get(name)]
            rows = [(name, name not in now, now.get(name)) for name in names]
            self._connection.executemany("INSERT INTO kine (name, deleted, value) VALUES (?, ?, ?)", rows)
            self._stored = now

    def stop(self):
        if self.engine.running:
            self.tick()
        self.engine.stop()
        with self._lock:
            self._connection.close()


def _encode(data):
    return base64.b64encode(data).decode()

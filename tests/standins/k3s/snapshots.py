"""The snapshots that a server takes by itself. Of cron's forms it knows `@every 5s`, and of S3 an unsigned PUT."""

import time
import urllib.request
import zipfile
from pathlib import Path

from tests.standins.kubernetes.kubelet import Loop


class ScheduledSnapshots(Loop):
    def __init__(self, server):
        self.server, self.config = server, server.config
        self.period = int(self.config.text("etcd-snapshot-schedule-cron").removeprefix("@every ").removesuffix("s"))
        self.last = time.monotonic()

    def tick(self):
        if time.monotonic() - self.last < self.period:
            return
        self.last, config = time.monotonic(), self.config
        folder = Path(config.text("etcd-snapshot-dir") or self.server.folder / "db/snapshots")
        keep(self.server, folder / f"etcd-snapshot-{config.node_name}-{int(time.time())}", {})
        for old in sorted(folder.glob("etcd-snapshot-*"))[: -int(config.text("etcd-snapshot-retention", "5"))]:
            old.unlink()


def keep(server, path, flags):
    """Flags beat config.yaml."""

    def enabled(key):
        return flags.get(key, server.config.text(key)) == "true"

    config = server.config
    path.parent.mkdir(parents=True, exist_ok=True)
    server.local_member().snapshot(path)
    if enabled("etcd-snapshot-compress"):
        with zipfile.ZipFile(f"{path}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, path.name)
        path.unlink()
        path = Path(f"{path}.zip")
    if enabled("etcd-s3"):
        scheme = "http" if enabled("etcd-s3-insecure") else "https"
        parts = [*(config.text(f"etcd-s3-{key}") for key in ("endpoint", "bucket", "folder")), path.name]
        login = {"Authorization": f"{config.text('etcd-s3-access-key')}:{config.text('etcd-s3-secret-key')}"}
        url = f"{scheme}://{'/'.join(filter(None, parts))}"
        urllib.request.urlopen(urllib.request.Request(url, path.read_bytes(), login, method="PUT"), timeout=10).close()

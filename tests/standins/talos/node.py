"""One boot of a Talos node. Run as `python -m tests.standins.talos.node SITE NAME`, in the node's own namespace."""

import json
import os
import re
import sys
import threading
import time
import uuid
from pathlib import Path

from tests.standins.kubernetes.pki import Authority
from tests.standins.talos import network
from tests.standins.talos.api import MachineApi
from tests.standins.talos.config import Config, validation_error
from tests.standins.talos.resources import Resources
from tests.standins.talos.server import Server
from tests.standins.talos.services import Services
from tests.standins.talos.trustd import request_credentials, serve_trustd

INSTALLER = re.compile(
    r".+/((?P<platform>nocloud|metal)-)?installer(?P<signed>-secureboot)?(/(?P<schematic>[0-9a-f]{64}))?"
    r":(?P<version>v\d+\.\d+\.\d+)"
)


class Node:
    def __init__(self, site, name):
        self.site, self.name = site, name
        self.disk = site / "disks" / name
        self.hardware = json.loads((self.disk / "hardware.json").read_text())
        self.boot_id = str(uuid.uuid4())
        self.config = self.services = None
        self.resources = Resources(self)
        self.server = Server(self, MachineApi(self).handlers() | self.resources.handlers())
        self._stored_config = self.disk / "config.yaml"
        self._image = self.disk / "image.json"

    @property
    def image(self):
        """The version and schematic on the disk, or None while the disk is blank."""
        return json.loads(self._image.read_text()) if self._image.exists() else None

    @property
    def persistent_config(self):
        return self._stored_config.read_text()

    @property
    def hostname(self):
        names = [document.get("hostname") for document in self.config.documents("HostnameConfig")]
        stable = f"talos-{self.hardware['uuid'][:3]}-{self.hardware['uuid'][3:6]}"
        return next(filter(None, [*names, self.config.get("machine.network.hostname")]), stable)

    @property
    def nodename(self):
        return self.hostname if self.config.get("machine.kubelet.registerWithFQDN") else self.hostname.partition(".")[0]

    @property
    def validation_mode(self):
        return "metal" if self.hardware["platform"] == "metal" else "cloud"

    def run(self):
        files = self.hardware["files"]
        network.apply_seed(files.get("network-config", ""))
        network.apply_lease(self.hardware.get("lease"))
        seeded = files.get("user-data", "#cloud-config")
        if not self._stored_config.exists() and not seeded.startswith("#cloud-config"):
            if error := validation_error(seeded, "cloud"):
                sys.exit(error)
            self.install(seeded)
        if not self._stored_config.exists():
            self.server.start(Authority.create("maintenance-service.talos.dev"), client_ca=None)
            threading.Event().wait()
        self.running_image = self.image
        self.activate(self.persistent_config)
        self._announce()
        if self.config.control_plane:
            serve_trustd(self)
        self.services = Services(self, request_credentials(self))
        self.server.start(self.services.credentials["api"], client_ca=self.config.trusted("machine"))
        self.services.run()

    def install(self, text):
        """Keep a first config. The lab does not show a disk's content, so its image is taken to be the installer's."""
        config = Config(text)
        if self.image is None:  # A Talos that is on a disk already stays there as it is.
            if self.hardware["installer"]:
                (self.disk / "erased").write_text(self._install_disk(config))
            self.write_image(config.get("machine.install.image"), self.hardware["image_version"])
        self.persist(text)

    def wipe(self, labels):
        if "EPHEMERAL" in labels:
            self.services.etcd.wipe()
        if "STATE" in labels:
            self._stored_config.unlink()

    def upgrade(self, installer):
        """Firmware that has enrolled Talos's keys boots no unsigned image, and the old one comes back."""
        if INSTALLER.fullmatch(installer)["signed"] or not self.image["signed"]:
            self.write_image(installer, kernel_args=self.config.get("machine.install.extraKernelArgs", []))

    def write_image(self, installer, version=None, kernel_args=()):
        image = INSTALLER.fullmatch(installer).groupdict() | {"kernel_args": kernel_args}
        self._image.write_text(json.dumps(image | {"version": version or image["version"]}))

    def persist(self, text):
        self._stored_config.write_text(text)

    def activate(self, text):
        self.config = Config(text)
        network.apply_config(self.config)
        self.resources.follow(self.config)

    def begin_trial(self, text, seconds):
        """Nothing of it is stored."""
        self.trial = threading.Timer(seconds, self.activate, [self.config.text])
        self.trial.start()
        self.activate(text)

    def end_trial(self):
        if trial := vars(self).pop("trial", None):
            trial.cancel()

    def reboot(self, before=lambda: None):
        """Returns at once. The node goes on answering for a moment, as a real one does."""

        def go_down():
            time.sleep(1)
            self.server.stop()
            if self.services:
                self.services.stop()
            before()
            os.execv(sys.executable, sys.orig_argv)

        threading.Thread(target=go_down).start()

    def record(self, event):
        with (self.site / "events").open("a") as events:
            events.write(f"{self.name} {event}\n")

    def peers(self):
        """What the discovery service knows of the cluster's nodes, some of which may be long gone."""
        entries = [json.loads(file.read_text()) for file in sorted((self.site / "discovery").glob("*.json"))]
        return [entry for entry in entries if entry["cluster"] == self.config.cluster["id"]]

    def _install_disk(self, config):
        """A selector beats the name, and the first disk that matches is taken."""
        wanted = config.get("machine.install.diskSelector") or {"name": config.get("machine.install.disk")}
        for disk in self.resources.disks():
            facts = {"name": disk["dev_path"], "size": f"== {disk['size']}", "busPath": disk["bus_path"]}
            if wanted.items() <= facts.items():
                return disk["dev_path"]
        sys.exit("there is no such disk to install to")

    def _announce(self):
        entry = {
            "name": self.name,
            "hostname": self.hostname,
            "cluster": self.config.cluster["id"],
            "control_plane": self.config.control_plane,
            "addresses": network.addresses(),
            "etcd": next(iter(network.addresses(self.config.get("cluster.etcd.advertisedSubnets", ()))), None),
        }
        draft = self.site / "discovery" / f"{self.name}.draft"
        draft.write_text(json.dumps(entry))
        draft.rename(draft.with_suffix(".json"))


if __name__ == "__main__":
    Node(Path(sys.argv[1]), sys.argv[2]).run()

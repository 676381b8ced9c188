"""Talos guests for the lab: `with TalosSite() as site, Guests(site.guest) as guests:`."""

import json
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import defaultdict
from pathlib import Path

from sandbox.namespace import Namespace

from tests.lab.guests import plug_in
from tests.lab.project import REPOSITORY


class TalosSite:
    """What the nodes of a test share: a discovery service, and a record of what was done to them."""

    def __init__(self, disk_device="/dev/vda"):
        self.clock_lag = 600  # A node's clock is often behind, and then a new client certificate is not valid yet.
        # Each node's disks and their sizes, in the order in which Linux finds them. The hypervisor's bus names them.
        self.disks = defaultdict(lambda: {disk_device: 20 << 30})
        self.image_version = None  # The Talos on new disks, if not the one that their config names.
        # By node, any of: platform, arch, lease (what DHCP gives its first NIC), and its image's extensions.
        self.machines = defaultdict(dict)

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="talos-"))  # Short, because it holds sockets.
        (self.folder / "discovery").mkdir()
        (self.folder / "events").touch()
        return self

    def __exit__(self, *_):
        for console in sorted(self.folder.glob("*.console")):
            print(console.name, console.read_text()[-3000:])  # pytest shows it when a test fails
        shutil.rmtree(self.folder)

    def guest(self, machine):
        return TalosGuest(self, machine.name)

    def events(self, *kinds):
        """Who was asked, in order, to bootstrap, recover, install, apply, stage, reboot, upgrade, reset and so on."""
        events = [tuple(line.split()) for line in (self.folder / "events").read_text().splitlines()]
        return [event for event in events if not kinds or event[1] in kinds]

    def forget(self, kind):
        (self.folder / "events").write_text("".join(f"{name} {it}\n" for name, it in self.events() if it != kind))

    def nodes(self, kind):
        return [name for name, _ in self.events(kind)]


class TalosGuest:
    def __init__(self, site, name):
        self._site, self._name = site, name
        self.disk = site.folder / "disks" / name
        self.disk.mkdir(parents=True)
        self._namespace = None
        self._uuid = str(uuid.uuid4())

    @property
    def config(self):
        return (self.disk / "config.yaml").read_text()

    @property
    def image(self):
        return json.loads((self.disk / "image.json").read_text())

    @property
    def erased(self):
        """The disk that the installer wrote to."""
        return (self.disk / "erased").read_text()

    def boot(self, machine):
        hardware = {
            "files": {name: content.decode() for name, content in machine.files.items()},
            "installer": machine.installer,
            "clock_lag": self._site.clock_lag,
            "disks": self._site.disks[self._name],
            "image_version": self._site.image_version,
            "platform": "nocloud",
            "arch": "amd64",
            "uuid": self._uuid,
            **self._site.machines[self._name],
        }
        (self.disk / "hardware.json").write_text(json.dumps(hardware))
        self._namespace = Namespace().start()
        self._unplug = plug_in(machine, self._namespace)
        with (self._site.folder / f"{self._name}.console").open("a") as console:
            self._namespace.popen(
                *(sys.executable, "-m", "tests.standins.talos.node", self._site.folder, self._name),
                cwd=REPOSITORY,
                env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )

    def halt(self):
        """Also how a test makes a node die while its VM goes on running."""
        if self._namespace:
            self._unplug()
            self._namespace.close()
            self._namespace = None

    def wipe(self):
        shutil.rmtree(self.disk)
        (self._site.folder / "discovery" / f"{self._name}.json").unlink(missing_ok=True)

"""What a Proxmox cluster holds."""

import hashlib
import itertools
import re
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from . import properties
from .errors import ApiError

FOLDERS = {"iso": "template/iso", "import": "import", "snippets": "snippets", "vztmpl": "template/cache"}


@dataclass
class Disk:
    """A VM's volume. `identity` tells apart two volumes that had the same name at different times."""

    volid: str
    owner: int
    size: int
    format: str = "raw"
    origin: str | None = None
    identity: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass
class Storage:
    name: str
    type: str
    content: set
    shared: bool = False
    #: Where the files are on this machine, and where its node sees them. Block storage has neither.
    path: Path | None = None
    configured_path: Path | None = None
    disks: dict = field(default_factory=dict)

    @property
    def has_linked_clones(self):
        return self.type != "lvm"

    def file(self, volume):
        """Where `iso/x.iso` is on disk."""
        content, _, name = volume.partition("/")
        if self.path is None or content not in FOLDERS or "/" in name:
            raise ApiError(f"unable to parse volume name '{volume}'")
        return self.path / FOLDERS[content] / name

    def files(self):
        return {
            f"{self.name}:{content}/{path.name}": path
            for content, folder in FOLDERS.items()
            if self.path and content in self.content
            for path in sorted((self.path / folder).glob("[!.]*"))
        }

    def allocate(self, vmid, size, disk_format=None, origin=None, name=None, base=None):
        disk_format = disk_format or "raw"
        if self.path is None and disk_format != "raw":
            raise ApiError(f"unsupported format '{disk_format}'")
        names = [name] if name else (f"vm-{vmid}-disk-{index}" for index in itertools.count())
        volids = (f"{self.name}:{vmid}/{each}.{disk_format}" if self.path else f"{self.name}:{each}" for each in names)
        taken = {re.sub(r":(\d+/)?base-[^/]+/", ":", each) for each in self.disks}
        volid = next((each for each in volids if each not in taken), None)
        if volid is None:
            raise ApiError(f"disk image '{name}' already exists")
        # A linked clone's name starts with its base's, except on LVM-thin.
        if base and "base-" in base and self.type != "lvmthin":
            volid = f"{base}/{volid.partition(':')[2]}"
        self.disks[volid] = Disk(volid, vmid, size, disk_format, origin)
        return self.disks[volid]


@dataclass
class Node:
    name: str
    storages: dict = field(default_factory=dict)
    interfaces: dict = field(default_factory=dict)
    staged_interfaces: dict | None = None
    #: The physical NICs. Proxmox lists them, and writes them into the interfaces file, even if that lacks them.
    nics: tuple = ("eno1", "eno2")
    online: bool = True
    memory: int = 64 << 30
    cpu_model: str = "AMD EPYC 7302P 16-Core Processor"

    def storage(self, name):
        if name not in self.storages:
            raise ApiError(f"storage '{name}' does not exist")
        return self.storages[name]

    def storage_of(self, volid):
        return self.storage(volid.partition(":")[0])

    def disk(self, volid):
        """The VM disk of that id, or None for a file, an empty drive or a volume that is gone."""
        storage = self.storages.get(volid.partition(":")[0])
        return storage.disks.get(volid) if storage else None

    def file(self, volid):
        return self.storage_of(volid).file(volid.partition(":")[2])


@dataclass
class Vm:
    vmid: int
    node: Node
    config: dict
    pending: dict = field(default_factory=dict)
    pending_delete: set = field(default_factory=set)
    #: The pending deletions that destroy their disk.
    forced: set = field(default_factory=set)
    #: The config that each snapshot keeps, by name.
    snapshots: dict = field(default_factory=dict)
    running: bool = False
    pool: str | None = None
    starts: int = 0
    ha: bool = False
    #: The state that the HA manager has it in, where that is not simply its power.
    ha_state: str = ""
    migrations: int = 0
    ignores_acpi: bool = False
    #: What the guest agent reports, as {MAC: [address]}; None while it is not running.
    agent_addresses: dict | None = None
    #: The error with which an agent that runs answers.
    agent_error: str = ""
    #: The files of the cloud-init drive, as last generated.
    cloudinit: dict = field(default_factory=dict)
    created: float = field(default_factory=time.monotonic)

    @property
    def name(self):
        return self.config.get("name", f"VM {self.vmid}")

    @property
    def status(self):
        return "running" if self.running else "stopped"

    @property
    def hastate(self):
        return self.ha_state or ("started" if self.running else "stopped")

    @property
    def digest(self):
        state = (sorted(self.config.items()), sorted(self.pending.items()), sorted(self.pending_delete))
        return hashlib.sha1(repr(state).encode()).hexdigest()

    def merged(self):
        return {key: value for key, value in {**self.config, **self.pending}.items() if key not in self.pending_delete}

    def drives(self):
        return {
            key: properties.parse_drive(value) for key, value in self.config.items() if properties.DRIVE.fullmatch(key)
        }

    def nets(self):
        keys = sorted((key for key in self.config if re.fullmatch(r"net\d+", key)), key=lambda key: int(key[3:]))
        return {key: properties.parse_net(self.config[key]) for key in keys}

    def boot_order(self):
        return properties.split_list(properties.parse(self.config.get("boot", "")).get("order"))

    def disk(self, key):
        return self.node.disk(properties.parse_drive(self.config[key])["file"])

    def check_lock(self):
        if "lock" in self.config:
            raise ApiError(f"VM is locked ({self.config['lock']})")

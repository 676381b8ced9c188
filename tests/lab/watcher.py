"""Follows the domains of a real libvirtd, and keeps a stand-in guest running beside each."""

import os
import re
import select
import subprocess
import threading
import time
import traceback
import uuid
from contextlib import suppress
from xml.etree import ElementTree

import libvirt

from tests.lab.guests import Machine, Nic, read_seed

DISK_IDENTITY = "user.kiln-lab.disk"
IGNITION_KEYS = ("opt/com.coreos/config", "opt/org.flatcar-linux/config")
LARGEST_SEED = 32 * 2**20

# libvirt would print every error, also those that are caught.
libvirt.registerErrorHandler(lambda *_: None, None)


class Watcher:
    """`with Guests(factory) as guests, Watcher(hypervisor, guests):` raises, at its end, what a guest raised."""

    def __init__(self, hypervisor, guests):
        self._hypervisor = hypervisor
        self._guests = guests
        self._boots = {}
        self._root_disks = {}
        self._last_reset = {}
        self._errors = []
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __enter__(self):
        self._connection = libvirt.open(self._hypervisor.uri)
        self._events = self._hypervisor.popen(
            *("virsh", "--connect=qemu:///system", "event", "--all", "--loop"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._events.kill()
        self._thread.join()
        self._events.communicate()
        with suppress(libvirt.libvirtError):
            self._connection.close()
        if self._errors:
            raise self._errors[0]

    def sync(self, rebooted=()):
        """Bring the guests in line with the domains now. This also happens by itself, at each event."""
        with self._lock:
            active = self._connection.listAllDomains(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE)
            for name in self._boots.keys() - {domain.name() for domain in active}:
                del self._boots[name]
                self._guests.stop(name)
            for name, (path, identity) in list(self._root_disks.items()):
                if name not in self._boots and _identity(path) != identity:
                    del self._root_disks[name]
                    self._guests.remove(name)
            for domain in active:
                # libvirt numbers each start anew.
                if self._boots.get(domain.name()) != domain.ID() or domain.name() in rebooted:
                    self._start(domain)

    def _follow(self):
        events = self._events.stdout.fileno()
        while True:
            printed = b""
            if select.select([events], [], [], 1)[0] and not (printed := os.read(events, 65536)):
                return
            try:
                self.sync(rebooted=list(self._reboots_in(printed.decode())))
            except libvirt.libvirtError:
                continue  # a domain went while it was being read
            except Exception as error:
                traceback.print_exc()
                self._errors.append(error)

    def _reboots_in(self, events):
        for name in re.findall(r"event 'reboot' for domain '(.*)'", events):
            # SeaBIOS answers a reset with up to two more.
            if time.monotonic() - self._last_reset.get(name, 0) > 3:
                self._last_reset[name] = time.monotonic()
                yield name

    def _start(self, domain):
        if domain.state()[0] != libvirt.VIR_DOMAIN_RUNNING:
            return
        xml = ElementTree.fromstring(domain.XMLDesc())
        self._boots[domain.name()] = domain.ID()
        disks = [disk for disk in xml.iterfind("devices/disk") if self._file_of(disk)]
        paths = {disk: self._hypervisor.path(self._file_of(disk)) for disk in disks}
        seeds = {disk: files for disk in disks if (files := _seed_at(paths[disk])) is not None}
        others = [disk for disk in disks if disk not in seeds]
        bootable = [disk for disk in others if disk.get("device") == "disk"]
        if not bootable:
            return
        root = paths[min(bootable, key=lambda disk: disk.find("boot") is None)]

        files = next(iter(seeds.values()), {})
        for key, path in _firmware_files(xml):
            if key in IGNITION_KEYS:
                files["ignition"] = self._hypervisor.path(path).read_bytes()
        nics = tuple(
            Nic(interface.find("mac").get("address"), interface.find("source").get("bridge"))
            for interface in xml.iterfind("devices/interface")
        )
        identity = _identity(root)
        self._root_disks[domain.name()] = root, identity
        installer = any(disk.get("device") == "cdrom" for disk in others)
        self._guests.start(Machine(domain.name(), identity, files, nics, self._hypervisor, installer))

    def _file_of(self, disk):
        if (source := disk.find("source[@volume]")) is not None:
            pool = self._connection.storagePoolLookupByName(source.get("pool"))
            return pool.storageVolLookupByName(source.get("volume")).path()
        return next((source.get("file") for source in disk.iterfind("source")), None)


def _firmware_files(xml):
    for entry in xml.iterfind("sysinfo[@type='fwcfg']/entry[@file]"):
        yield entry.get("name"), entry.get("file")
    for argument in xml.iterfind("{*}commandline/{*}arg"):
        yield from re.findall(r"^name=([^,]+),file=(.+)", argument.get("value"))


def _seed_at(path):
    return read_seed(path.read_bytes()) if path.stat().st_size <= LARGEST_SEED else None


def _identity(path):
    """A label on the file itself, because a new disk may get both the old one's name and its inode."""
    try:
        with suppress(FileExistsError):
            os.setxattr(path, DISK_IDENTITY, uuid.uuid4().hex.encode(), os.XATTR_CREATE)
        return os.getxattr(path, DISK_IDENTITY).decode()
    except FileNotFoundError:
        return None

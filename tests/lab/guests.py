"""Stand-in guests: something fast that answers on a VM's network, configured from what the VM was really given.

A hypervisor tells `Guests` when a VM starts, stops or goes. For libvirt, `tests.lab.watcher` does that.
"""

import io
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import pycdlib
from sandbox.commands import wait_for
from sandbox.namespace import Namespace


@dataclass(frozen=True)
class Nic:
    mac: str
    bridge: str


@dataclass(frozen=True)
class Machine:
    """One boot of a VM, on any hypervisor."""

    name: str
    # The root disk's identity, which changes exactly when the disk is a new one.
    disk: str
    # By name: user-data, meta-data, network-config and vendor-data from a seed or snippets; ignition from fw_cfg.
    files: Mapping[str, bytes]
    nics: tuple[Nic, ...]
    # The namespace that holds the NICs' bridges.
    host: Namespace
    # Whether an ISO other than the seed, such as an installer, is attached.
    installer: bool = False


class Guest(Protocol):
    """Lives as long as a root disk does."""

    def boot(self, machine: Machine) -> None:
        """Power on, and return without waiting for the guest's services."""

    def halt(self) -> None:
        """Power off, and keep what is on the disk."""

    def wipe(self) -> None:
        """Forget everything. Called once, on a halted guest."""


class Guests:
    """The guests of one or more hypervisors, by VM name. `factory(machine)` makes one for each new root disk."""

    def __init__(self, factory: Callable[[Machine], Guest]):
        self._factory = factory
        self._guests = {}
        self._lock = threading.RLock()
        self.machines = {}
        self.running = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self._guests):
            self.remove(name)

    def __getitem__(self, name):
        """The guest of a VM, which may take a moment to appear."""
        wait_for(lambda: name in self._guests, f"a guest for the VM {name}", seconds=20)
        with self._lock:
            return self._guests[name]

    def __contains__(self, name):
        return name in self._guests

    def disk(self, name):
        """The identity of the VM's root disk. None while one guest is being swapped for another."""
        machine = self.machines.get(name)
        return machine and machine.disk

    def start(self, machine):
        """Boot a VM's guest, or reboot it if it runs."""
        with self._lock:
            self.stop(machine.name)
            if machine.name in self._guests and self.machines[machine.name].disk != machine.disk:
                self.remove(machine.name)
            if machine.name not in self._guests:
                self._guests[machine.name] = self._factory(machine)
            self.machines[machine.name] = machine
            self.running.add(machine.name)
            self._guests[machine.name].boot(machine)

    def stop(self, name):
        with self._lock:
            if name in self.running:
                self._guests[name].halt()
                self.running.remove(name)

    def remove(self, name):
        with self._lock:
            self.stop(name)
            if name in self._guests:
                self._guests.pop(name).wipe()
                del self.machines[name]


def plug_in(machine, namespace):
    """Give a guest's namespace the VM's NICs as eth0, eth1 and so on, still down. Return what unplugs them."""
    ports = []
    for index, nic in enumerate(machine.nics):
        # Spanning tree would keep a new port closed for seconds.
        machine.host.ip(f"link set {nic.bridge} type bridge stp_state 0")
        ports.append(machine.host.plug(namespace, f"eth{index}", bridge=nic.bridge, mac=nic.mac))

    def unplug():
        if machine.host.running:
            for port in ports:
                machine.host.attempt("ip", "link", "delete", port)

    return unplug


def read_seed(content):
    """The files of a NoCloud ISO by name, or None for any other image."""
    if content[0x8028:0x8048].strip(b" \0").lower() != b"cidata":
        return None
    iso = pycdlib.PyCdlib()
    iso.open_fp(io.BytesIO(content))
    files = {}
    for name in next(iso.walk(rr_path="/"))[2]:
        with iso.open_file_from_iso(rr_path=f"/{name}") as file:
            files[name] = file.read()
    return files

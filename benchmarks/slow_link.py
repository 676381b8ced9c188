"""A hypervisor that the controller reaches only over SSH, through a relay that delays every byte."""

from __future__ import annotations

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sandbox.hypervisor import Hypervisor
from sandbox.namespace import Namespace

from tests.lab.lan import USER, Lan

ADDRESS = "192.168.10.2"
LOGIN = f"{USER}@{ADDRESS}"
ROUND_TRIP = 0.020


@contextmanager
def far_hypervisor() -> Iterator[tuple[Namespace, Hypervisor]]:
    """The controller and the hypervisor. A relay, since not every kernel has netem."""
    with Lan() as lan:
        hypervisor = lan.add_hypervisor(2)
        with lan.controller.entered():
            listener = socket.create_server(("127.0.0.1", 0))
            threading.Thread(target=_relay, args=(listener,), daemon=True).start()
        with listener, lan.controller.path("/run/ssh_config").open("a", buffering=1) as config:
            port = listener.getsockname()[1]
            print(f"Host {ADDRESS}\nHostName 127.0.0.1\nPort {port}\nHostKeyAlias {ADDRESS}", file=config)
            yield lan.controller, hypervisor


def _relay(listener: socket.socket) -> None:
    with suppress(OSError):
        while True:
            near, far = listener.accept()[0], socket.create_connection((ADDRESS, 22))
            for source, target in ((near, far), (far, near)):
                target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
                threading.Thread(target=_take, args=(source, under_way), daemon=True).start()
                threading.Thread(target=_deliver, args=(under_way, target), daemon=True).start()


def _take(source: socket.socket, under_way: queue.SimpleQueue[tuple[float, bytes]]) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 20):
            under_way.put((time.monotonic() + ROUND_TRIP / 2, data))
    under_way.put((0, b""))


def _deliver(under_way: queue.SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
    with suppress(OSError):
        while (packet := under_way.get())[1]:
            time.sleep(max(packet[0] - time.monotonic(), 0))
            target.sendall(packet[1])
        target.shutdown(socket.SHUT_WR)

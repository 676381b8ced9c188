"""A Talos machine that is no VM. Its mark is a node annotation in its config.

META's user keys would not do: maintenance mode lets only a SideroLink peer write or delete them, so a machine could
neither get its mark before its config nor lose it after a reset. The config comes and goes in one step with its mark.
"""

from __future__ import annotations

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address
from typing import Any

from ....module_utils.architectures import ARCHITECTURES
from ....module_utils.errors import KilnError
from ...nodes.waiting import NotYet, wait_for
from ...providers.bare import Bare, Sighting
from . import bundle
from .access import Access, context_for_adopting
from .bare_memory import BareMemory
from .claims import drop_claims, exchange_claims, read_claims
from .cluster import Cluster
from .hardware import BareMachines, FirstMarks, Hardware
from .machine_config import MARK, MachineConfig
from .node import InMaintenance, NodeApi, Stranger
from .patches import DIRECTIVE
from .talosconfig import new_context
from .talosctl import Talosctl, TalosctlError

_UNREAD = "unread "
# In TLS 1.3 a node turns a client away after the handshake, so its alert may be lost as the connection closes.
_WANTS_CERTIFICATE = re.compile("tls:|reading server preface|write: broken pipe|connection reset")


class BareTalos(Bare):
    @property
    def memory(self) -> BareMemory:
        return BareMemory(self.run, self.machine.name)

    def look(self) -> Sighting:
        """Which CA is in force is written in the mark that this is to read, so each is tried."""
        run = self.run
        if not bundle.at_hand(run.known_secrets):
            return self._look_with(context_for_adopting(run) if run.operation == "adopt" else {})
        every = bundle.every(run.secrets)
        for index, known in enumerate(every):
            # It may have moved on to a newer one since that was tried.
            sighting = self._look_with(new_context(known, *every[:index]))
            if not sighting.subject.startswith(_UNREAD):
                break
        return sighting

    def _look_with(self, context: dict[str, Any]) -> Sighting:
        run = self.run
        with Access(run, Talosctl.for_asking(run.cluster.settings), context) as access:
            node = access.at(self._address(), self.machine.jump)
            config: MachineConfig | None
            try:
                if not context:
                    _expect_maintenance(node)
                arch = ARCHITECTURES[node.version()["version"]["arch"]]
                config = node.inspect().active
                mark = config.mark
            except InMaintenance:
                # A machine that was reset is still this cluster's node, to be removed or refused like a VM.
                mark = run.part(FirstMarks).get(self.machine.name) or self.memory.last_mark
                arch, config = self._arch_in_maintenance(node), None
            except Stranger:
                return Sighting(_UNREAD + node.address, "x86_64", (node.address,), occupant="talos")
            hardware = run.part(BareMachines)[self.machine.name] = Hardware.of(node, config)
            claims = read_claims(node) if config and not run.inventory.hypervisors else ()
        return Sighting(hardware.identity, arch, hardware.addresses, mark, "talos" if config else "", claims)

    def mark(self, text: str) -> None:
        with Cluster(self.run) as cluster:
            try:
                _write_mark(cluster, cluster.at(self._address(), self.machine.jump), text)
            except InMaintenance:
                if text and not self.memory.was_installed:
                    self.run.part(FirstMarks)[self.machine.name] = text
                    return
        if text:
            self.memory.keep(text)
        else:
            self.memory.forget()

    def exchange_claims(self, add: Sequence[str], remove: Sequence[str]) -> Sequence[str]:
        """In maintenance mode it keeps none."""
        with Cluster(self.run) as cluster, suppress(InMaintenance):
            node = cluster.at(self._address(), self.machine.jump)
            node.version()
            return exchange_claims(node, add, remove)
        return ()

    def clear(self) -> None:
        """Talos itself stays on the disk, or a machine without its ISO would boot nothing."""
        with Cluster(self.run) as cluster, suppress(InMaintenance):
            node = cluster.at(self._address(), self.machine.jump)
            node.version()
            drop_claims(node)
            node.reset("STATE", "EPHEMERAL")

            def is_reset() -> None:
                try:
                    node.macs_in_maintenance()
                except TalosctlError as error:
                    raise NotYet(f"{error}. Without its config it takes its address from DHCP") from None

            wait_for(f"maintenance mode at {node.address}", is_reset, timeout=cluster.timeout, interval=2)
        self.memory.forget()

    def _address(self) -> str:
        """A node's certificate is for its addresses, and not for a name that only DNS knows."""
        host = self.machine.address or ""
        with suppress(ValueError):
            return str(ip_address(host))
        try:
            found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        except OSError as error:
            raise KilnError(f"cannot resolve {host} ({error.strerror}); give its address as vm_ip") from None
        return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])

    def _arch_in_maintenance(self, node: NodeApi) -> str:
        """There Talos does not say it, but only its arm64 images name this console. The installer fits either."""
        is_arm = any("console=ttyAMA" in each["cmdline"] for each in node.specs("cmdline", in_maintenance=True))
        return "aarch64" if is_arm else "x86_64"


def _expect_maintenance(node: NodeApi) -> None:
    """For a run without the cluster's secrets. It always raises."""
    try:
        node.macs_in_maintenance()
    except TalosctlError as error:
        raise (Stranger(str(error)) if _WANTS_CERTIFICATE.search(str(error)) else error) from None
    raise InMaintenance


def _write_mark(cluster: Cluster, node: NodeApi, text: str) -> None:
    running, generator = node.inspect(), cluster.generator
    patch = {"machine": {"nodeAnnotations": {MARK: text or {DIRECTIVE: "delete"}}}}
    active, stored = (
        config if config.mark == text else generator.patched(config, patch)
        for config in (running.active, running.stored)
    )
    if active != running.active:
        node.apply(generator.file(active.text))
    if stored.text != active.text and (active, stored) != (running.active, running.stored):
        node.stage(generator.file(stored.text))


BARE = BareTalos

"""etcd knows a server by the address that it joined with, and k3s does not come up at another."""

from __future__ import annotations

from dataclasses import dataclass

from ....module_utils.changes import Change, Kind
from ...model.machine import Machine
from . import layout
from .config import Config, items
from .probe import Seen

_KEYS = ("node-ip", "node-ip+")


@dataclass(frozen=True)
class Held:
    config: Config  # As wanted, but at the address that the server has.
    address: str | None = None  # To note on the node, if it is known.
    change: Change | None = None  # What has to wait for a rebuild.
    broken: bool = False  # The address has changed already.


def hold(machine: Machine, seen: Seen, wanted: Config, *, joined: bool) -> Held:
    def address_in(config: Config) -> str:
        return next(iter(items(config, "node-ip")), machine.address or "")

    if not joined:
        return Held(wanted, address_in(wanted))
    stored = seen.settings(layout.CONFIG)
    kept = {key: value for key, value in wanted.items() if key not in _KEYS}
    kept = dict(sorted((kept | {key: stored[key] for key in _KEYS if key in stored}).items()))
    if "flannel-iface" in wanted and not items(wanted, "node-ip"):
        wanted = kept  # k3s would move to that interface's address.
    noted = seen.files.get(layout.ETCD_ADDRESS, "").strip()
    # Without a note, only a running server shows that its stored address is the right one.
    known = noted or (address_in(stored) if seen.active and stored else "")
    note = noted or (known if seen.runs_as_stored else None)
    if known in ("", address_in(wanted)):
        return Held(wanted, note)
    advice = f"etcd knows it at {known}; go back to that, or run kiln.cluster.replace --limit {machine.name}"
    if known != address_in(stored):
        return Held(wanted, note, Change("address", known, address_in(wanted), Kind.REBUILD, advice=advice), True)
    change = Change("node-ip", known, address_in(wanted), Kind.REBUILD, advice=advice)
    return Held(kept, note, change)

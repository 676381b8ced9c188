"""Reads and changes domains."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..frame import ResourcePlan
from ..marks import Mark
from .connection import find, libvirt
from .consoles import Consoles
from .domain_devices import owned
from .domain_plan import Domain, DomainPlan, compare_domain
from .domain_spec import DomainSpec
from .host import Host
from .storage import pool_folders
from .xml import MARK_NAMESPACE, Element, child, parse, put, render, tag

_RESET_NVRAM_SINCE = 8_001_000


def read_domain(domain: Any, flags: int = 0) -> Domain:
    state = domain.state()[0]
    active = state != libvirt.VIR_DOMAIN_SHUTOFF
    config, live = domain.XMLDesc(flags | libvirt.VIR_DOMAIN_XML_INACTIVE), domain.XMLDesc(flags) if active else None
    return Domain(
        name=domain.name(),
        config=config,
        live=live,
        autostart=bool(domain.autostart()),
        paused=state == libvirt.VIR_DOMAIN_PAUSED,
        persistent=not active or bool(domain.isPersistent()),
        folders=pool_folders(domain.connect(), config, live or ""),
    )


class Domains:
    def __init__(
        self, connection: Any, host: Host, owner: str, shutdown_timeout: int, warn: Callable[[str], None]
    ) -> None:
        self._connection = connection
        self._host = host
        self._owner = owner
        self._shutdown_timeout = shutdown_timeout
        self._warn = warn
        self._consoles = Consoles(connection)

    def plan(self, item: dict[str, Any]) -> ResourcePlan:
        spec = DomainSpec.from_options(item)
        domain = find(self._connection.lookupByName, spec.name)
        # With its secrets, or a console password set by hand would be lost when the XML is stored again.
        found = read_domain(domain, libvirt.VIR_DOMAIN_XML_SECURE) if domain else None
        plan = compare_domain(spec, found, self._host, self._owner)
        if spec.state == "absent":
            return ResourcePlan(plan.changes, lambda: self.delete(domain))
        if spec.state == "released":
            return ResourcePlan(plan.changes, lambda: _set_mark(domain, None))
        return ResourcePlan(plan.changes, lambda: self._apply(spec, domain, plan))

    def _apply(self, spec: DomainSpec, domain: Any, plan: DomainPlan) -> None:
        if plan.stop and spec.force:
            domain.destroy()
        elif plan.stop:
            self._shut_down(domain)
        if spec.reset and domain and domain.hasManagedSaveImage():
            domain.managedSaveRemove()
        if plan.definition is not None:
            domain = self._connection.defineXML(render(plan.definition))
            if domain.isActive():
                self._apply_live(domain, plan, plan.definition)
        elif plan.mark:
            _set_mark(domain, plan.mark)
        if plan.autostart is not None:
            domain.setAutostart(plan.autostart)
        if plan.start and domain.isActive():
            domain.resume()
        elif plan.start:
            reset = spec.reset and self._host.version >= _RESET_NVRAM_SINCE
            domain.createWithFlags(libvirt.VIR_DOMAIN_START_RESET_NVRAM if reset else 0)

    def _apply_live(self, domain: Any, plan: DomainPlan, definition: Element) -> None:
        live = libvirt.VIR_DOMAIN_AFFECT_LIVE
        if any(change.field == "description" for change in plan.changes):
            domain.setMetadata(
                libvirt.VIR_DOMAIN_METADATA_DESCRIPTION, definition.findtext("description"), None, None, live
            )
        # As libvirt stored them, with their slots, so that the guest finds them in the same place after a restart.
        stored = child(parse(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE)), "devices")
        for kind, _, name in (field.partition(" ") for field in plan.hot_plugs):
            device = owned(stored, kind)[name]
            try:
                domain.attachDeviceFlags(render(device), live)
            except libvirt.libvirtError:
                put(device, "address")  # The running domain has something else in that slot.
                domain.attachDeviceFlags(render(device), live)

    def _shut_down(self, domain: Any) -> None:
        deadline = time.monotonic() + self._shutdown_timeout
        next_request = 0.0
        while domain.isActive():
            if time.monotonic() > deadline:
                self._warn(f"{domain.name()} did not shut down within {self._shutdown_timeout} s, and was powered off")
                domain.destroy()
            elif time.monotonic() > next_request:
                # Asked again and again, because a guest that is still booting ignores the button.
                next_request = time.monotonic() + 2
                with suppress(libvirt.libvirtError):
                    if domain.state()[0] == libvirt.VIR_DOMAIN_PAUSED:
                        domain.resume()
                    domain.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)
            time.sleep(0.1)

    def delete(self, domain: Any, state_flags: int | None = None) -> None:
        """`state_flags` say what becomes of its UEFI variables and TPM, which otherwise go."""
        root, persistent = parse(domain.XMLDesc()), domain.isPersistent()
        if domain.isActive():
            domain.destroy()
        self._consoles.delete(root)
        if persistent:
            domain.undefineFlags(
                (state_flags or libvirt.VIR_DOMAIN_UNDEFINE_NVRAM)
                | libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
                | libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
                | libvirt.VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
            )


def _set_mark(domain: Any, mark: Mark | None) -> None:
    """One call, which touches nothing else."""
    flags = libvirt.VIR_DOMAIN_AFFECT_CONFIG if domain.isPersistent() else 0
    flags |= libvirt.VIR_DOMAIN_AFFECT_LIVE if domain.isActive() else 0
    document = render(tag("mark", mark.dumps())) if mark else None
    domain.setMetadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, document, "kiln", MARK_NAMESPACE, flags)

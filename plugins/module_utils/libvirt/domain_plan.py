"""How a domain differs from what is wanted, and which kind of change each difference is. Pure functions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from ..changes import Change, Kind, creation, deletion
from ..errors import KilnError
from ..marks import Mark
from .adopted import FOUND_DEVICES, claim, differences, listing, still_listed, with_paths
from .domain_devices import owned
from .domain_spec import DomainSpec
from .domain_tuning import SCSI_CONTROLLER, thread_ids
from .domain_xml import describe, enrolled_keys, refit, skeleton, write_spec
from .host import Host
from .xml import Element, attribute, child, is_marked, parse, read_mark, write_mark

TRANSIENT = "it is transient, so it has no stored definition; run `virsh dumpxml {name} | virsh define /dev/stdin`"
_PCI_SLOTS = 32


@dataclass(frozen=True)
class Domain:
    name: str
    config: str
    live: str | None  # None while it is shut off.
    autostart: bool
    paused: bool = False
    persistent: bool = True
    folders: Mapping[str, str] | None = None  # Of the pools that its disks name.

    def views(self) -> tuple[Element, Element | None]:
        """As it is stored and as it runs; if it was adopted, with Kiln's aliases."""
        config = parse(self.config)
        listed = listing(config)
        if listed is None:
            return config, parse(self.live) if self.live else None
        config = claim(with_paths(self.config, self.folders or {}), listed)
        return config, claim(with_paths(self.live, self.folders or {}), listed) if self.live else None


@dataclass(frozen=True)
class DomainPlan:
    changes: list[Change]
    definition: Element | None = None  # To be stored.
    hot_plugs: Sequence[str] = ()  # The devices to attach to the running domain, as `disk NAME` or `nic NAME`.
    stop: bool = False
    start: bool = False
    autostart: bool | None = None
    mark: Mark | None = None  # To be written alone, where there is no `definition`.


def name_clash(name: str) -> KilnError:
    advice = "choose another name with vm_name, or take it over with the playbook adopt"
    return KilnError(f"a VM named {name} exists that is not this cluster's; {advice}")


def compare_domain(spec: DomainSpec, found: Domain | None, host: Host, owner: str) -> DomainPlan:
    if found is None:
        if spec.adopt:
            raise KilnError("there is no such VM to adopt")
        return DomainPlan([]) if spec.state in ("absent", "released") else _plan_creation(spec, host, owner)
    config, live = found.views()
    mark = read_mark(config, owner)
    if spec.state == "released":
        return DomainPlan([deletion("mark")] if mark and mark.owner == owner else [])
    if spec.adopt and not is_marked(config):
        return _plan_adoption(spec.adopt, spec.notes or {}, found, owner)
    if mark is None or mark.owner != owner:
        raise name_clash(spec.name)
    if spec.state == "absent":
        return DomainPlan([deletion("VM")])
    stop = live is not None and (spec.state == "stopped" or spec.restart)
    start = (
        spec.state == "running"
        if live is None
        else spec.state != "stopped" and (stop or (found.paused and spec.state == "running"))
    )
    listed = listing(config)
    wanted = _written(spec, config, live, host, listed)
    changes, hot_plugs = _compare_settings(config, None if stop else live, wanted)
    changes += _compare_keys(spec, config, wanted)
    if not found.persistent:
        changes.append(Change("definition", "transient", "stored"))
    definition = wanted if any(change.acts for change in changes) else None
    details = dict(mark.details if spec.notes is None else spec.notes)
    if listed is not None:
        details[FOUND_DEVICES] = still_listed(listed, wanted, None if stop else live)
    new_mark = None if details == mark.details else Mark(owner, mark.subject, details)
    if new_mark:
        write_mark(wanted, new_mark)
        changes.append(Change("mark", "out of date", "current"))
    if spec.arch and spec.arch != (arch := attribute(config, "os/type", "arch")):
        changes.append(Change("arch", arch, spec.arch, Kind.REFUSED, advice="delete the VM, and create it anew"))
    autostart = None if spec.autostart in (None, found.autostart) else spec.autostart
    if autostart is not None:
        changes.append(Change("autostart", str(found.autostart).lower(), str(autostart).lower()))
    if stop or start:
        before = "stopped" if live is None else "paused" if found.paused else "running"
        changes.append(Change("power", before, "restarted" if stop and start else "stopped" if stop else "running"))
    return DomainPlan(changes, definition, hot_plugs, stop, start, autostart, new_mark)


def _written(
    spec: DomainSpec, config: Element, live: Element | None, host: Host, listed: Mapping[str, str] | None
) -> Element:
    wanted = deepcopy(config)
    targets = () if live is None else live.iterfind("devices/disk/target")
    spec, kept = (spec, set()) if listed is None else differences(spec, config, listed)
    if listed is not None and spec.reset:
        refit(wanted)
    write_spec(wanted, spec, {target.get("dev", "") for target in targets}, host.version, kept)
    return wanted


def _plan_adoption(adopt: Mapping[str, Any], notes: Mapping[str, Any], found: Domain, owner: str) -> DomainPlan:
    if parse(found.config).findtext("uuid") != adopt["uuid"]:
        raise KilnError(f"the VM of that name is not the one with the UUID {adopt['uuid']}")
    if not found.persistent:
        raise KilnError(TRANSIENT.format(name=found.name))
    mark = Mark(owner, adopt["uuid"], {**notes, FOUND_DEVICES: dict(adopt.get("devices") or {})})
    return DomainPlan([creation("mark")], mark=mark)


def _plan_creation(spec: DomainSpec, host: Host, owner: str) -> DomainPlan:
    arch = spec.arch or host.arch
    if arch not in host.guests:
        raise KilnError(f"the hypervisor has no QEMU for {arch}; install it")
    spec = spec.for_new_domain(arch)
    root = skeleton(spec, arch, kvm=host.accelerates(arch))
    write_spec(root, spec, set(), host.version)
    write_mark(root, Mark(owner, root.findtext("uuid", ""), dict(spec.notes or {})))
    settings, start = describe(root), spec.state == "running"
    summary = (
        f"{settings['cpus']} CPUs, {settings['memory']}, {settings['firmware']}, {'running' if start else 'stopped'}"
    )
    return DomainPlan([creation("VM", summary)], root, start=start, autostart=spec.autostart or None)


def _compare_settings(config: Element, live: Element | None, wanted: Element) -> tuple[list[Change], list[str]]:
    """`live` is None if the domain is, or is about to be, shut off: then whatever is stored takes effect."""
    stored, after = describe(config), describe(wanted)
    running = after if live is None else describe(live)
    if after["cpu type"] == "host-model":
        running["cpu type"] = stored["cpu type"]  # libvirt expands it into a model at start.
    hot_plugs = [] if live is None else _hot_plugs((field for field in after if field not in running), live, wanted)
    changes = []
    for field in {**stored, **running, **after}:
        was, runs, will_be = (settings.get(field, "absent") for settings in (stored, running, after))
        if was == runs == will_be:
            continue
        needs_restart = runs != will_be and field != "description" and field not in hot_plugs
        kind = Kind.RESTART if needs_restart else Kind.LIVE
        changes.append(
            Change(field, runs if was == will_be else was, will_be, kind, stored=needs_restart and was == will_be)
        )
    return changes, hot_plugs


def _compare_keys(spec: DomainSpec, config: Element, wanted: Element) -> list[Change]:
    present = enrolled_keys(config)
    if None in (present, enrolled_keys(wanted)) or spec.enrolled_keys in (None, present):
        return []
    kind, advice = (Kind.LIVE, "") if spec.reset else (Kind.REBUILD, "set `reset`, which discards the UEFI variables")
    return [Change("enrolled keys", str(present).lower(), str(spec.enrolled_keys).lower(), kind, advice=advice)]


def _hot_plugs(new_fields: Iterable[str], live: Element, wanted: Element) -> list[str]:
    """The new disks and NICs that the running domain has room for."""
    free, plugged = _free_slots(live), []
    for field in new_fields:
        kind, _, name = field.partition(" ")
        device = owned(child(wanted, "devices"), kind)[name]
        bus = attribute(device, "target", "bus") or attribute(device, "model", "type")
        if attribute(device, "driver", "iothread") not in ("", *thread_ids(live)):
            continue
        if kind == "disk" and bus == "scsi" and live.find(f"devices/{SCSI_CONTROLLER}") is not None:
            plugged.append(field)
        elif bus == "virtio" and free:
            plugged.append(field)
            free -= 1
    return plugged


def _free_slots(live: Element) -> int:
    addresses = live.findall("devices/*/address[@type='pci']")
    if live.find("devices/controller[@model='pci-root']") is not None:
        return _PCI_SLOTS - len({"0x00", *(each.get("slot") for each in addresses if each.get("bus") == "0x00")})
    ports = {int(port.get("index", "0")) for port in live.iterfind("devices/controller[@model='pcie-root-port']")}
    return len(ports - {int(address.get("bus", "0"), 16) for address in addresses})

"""How a domain differs from what is wanted, and which kind of change each difference is. Pure functions."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import dataclass

from ..changes import Change, Kind, creation, deletion
from ..errors import KilnError
from ..marks import Mark
from .domain_devices import owned
from .domain_spec import DomainSpec
from .domain_tuning import thread_ids
from .domain_xml import describe, enrolled_keys, skeleton, write_spec
from .host import Host
from .xml import Element, attribute, child, parse, read_mark, write_mark


@dataclass(frozen=True)
class Domain:
    name: str
    config: str
    live: str | None  # None while it is shut off.
    autostart: bool
    paused: bool = False
    persistent: bool = True


@dataclass(frozen=True)
class DomainPlan:
    changes: list[Change]
    definition: Element | None = None  # To be stored.
    hot_plugs: Sequence[str] = ()  # The devices to attach to the running domain, as `disk NAME` or `nic NAME`.
    stop: bool = False
    start: bool = False
    autostart: bool | None = None


def name_clash(name: str) -> KilnError:
    return KilnError(f"a VM named {name} exists that is not this cluster's; choose another name with vm_name")


def compare_domain(spec: DomainSpec, found: Domain | None, host: Host, owner: str) -> DomainPlan:
    if found is None:
        return DomainPlan([]) if spec.state == "absent" else _plan_creation(spec, host, owner)
    config = parse(found.config)
    mark = read_mark(config, owner)
    if mark is None or mark.owner != owner:
        raise name_clash(spec.name)
    if spec.state == "absent":
        return DomainPlan([deletion("VM")])
    live = parse(found.live) if found.live else None
    stop = live is not None and (spec.state == "stopped" or spec.restart)
    start = (
        spec.state == "running"
        if live is None
        else spec.state != "stopped" and (stop or (found.paused and spec.state == "running"))
    )
    wanted = deepcopy(config)
    write_spec(
        wanted,
        spec,
        {target.get("dev", "") for target in live.iterfind("devices/disk/target")} if live is not None else set(),
        host.version,
    )
    changes, hot_plugs = _compare_settings(config, None if stop else live, wanted)
    changes += _compare_keys(spec, config, wanted)
    if spec.notes is not None and spec.notes != mark.details:
        write_mark(wanted, Mark(owner, mark.subject, dict(spec.notes)))
        changes.append(Change("mark", "out of date", "current"))
    if not found.persistent:
        changes.append(Change("definition", "transient", "stored"))
    definition = wanted if any(change.acts for change in changes) else None
    if spec.arch and spec.arch != (arch := attribute(config, "os/type", "arch")):
        changes.append(Change("arch", arch, spec.arch, Kind.REFUSED, advice="delete the VM, and create it anew"))
    autostart = None if spec.autostart in (None, found.autostart) else spec.autostart
    if autostart is not None:
        changes.append(Change("autostart", str(found.autostart).lower(), str(autostart).lower()))
    if stop or start:
        before = "stopped" if live is None else "paused" if found.paused else "running"
        changes.append(Change("power", before, "restarted" if stop and start else "stopped" if stop else "running"))
    return DomainPlan(changes, definition, hot_plugs, stop, start, autostart)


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
    ports = {int(port.get("index", "0")) for port in live.iterfind("devices/controller[@model='pcie-root-port']")}
    free = len(
        ports - {int(address.get("bus", "0"), 16) for address in live.iterfind("devices/*/address[@type='pci']")}
    )
    plugged = []
    for field in new_fields:
        kind, _, name = field.partition(" ")
        device = owned(child(wanted, "devices"), kind)[name]
        bus = attribute(device, "target", "bus") or attribute(device, "model", "type")
        if attribute(device, "driver", "iothread") not in ("", *thread_ids(live)):
            continue
        if kind == "disk" and bus == "scsi":
            plugged.append(field)
        elif bus == "virtio" and free:
            plugged.append(field)
            free -= 1
    return plugged

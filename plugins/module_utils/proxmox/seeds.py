"""First-boot data: what it holds, which files carry it, and how the VM is told of them."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..errors import KilnError
from ..serialise import dump_yaml
from . import cloudinit, names, properties
from .vm import Vm
from .wanted import SEED_PARTS, Seed, Wanted

# SCSI, because cloud kernels lack SATA and IDE drivers; the last slot, because CSI drivers take the lowest free one.
SEED_SLOT = "scsi30"


@dataclass(frozen=True)
class Delivery:
    """One VM's seed as files on a storage."""

    iso: str | None
    snippets: Mapping[str, str]  # Volume ids by part.
    parts: Mapping[str, str] = field(repr=False)

    @property
    def volumes(self) -> list[str]:
        return [self.iso] if self.iso else list(self.snippets.values())

    @property
    def iso_files(self) -> dict[str, str]:
        return {SEED_PARTS[part].replace("_", "-"): text for part, text in self.parts.items()}


def delivery(wanted: Wanted, vm: Vm) -> Delivery | None:
    seed = wanted.seed
    if seed is None:
        return None
    generation = max(wanted.generation or 0, vm.managed.generation)
    parts = {**seed.parts, "meta": _meta_data(wanted, seed, vm, generation)}
    stem = names.seed_stem(wanted.owner, vm.vmid, generation)
    if seed.delivery == "iso":
        # Named by content: an upload overwrites silently, even a file that a running VM has open.
        return Delivery(
            f"{wanted.file_storage}:iso/{stem}-{names.digest(json.dumps(parts, sort_keys=True), 12)}.iso", {}, parts
        )
    return Delivery(None, {part: f"{wanted.file_storage}:snippets/{stem}-{part}.yaml" for part in parts}, parts)


def _meta_data(wanted: Wanted, seed: Seed, vm: Vm, generation: int) -> str:
    """What cloud-init, Talos and the Proxmox cloud controller expect, under the caller's own keys."""
    import yaml

    try:
        given = dict(yaml.safe_load(seed.parts.get("meta", "")) or {})
    except (yaml.YAMLError, TypeError, ValueError):
        raise KilnError("the seed's meta_data is not a YAML map") from None
    options = {**vm.options, **wanted.settings}
    cpus, memory = properties.cpus(options), properties.memory(options) / 1024
    hostname = given.get("local-hostname", wanted.name)
    generated = {
        "instance-id": f"{names.digest(wanted.owner, 8)}-{vm.vmid}-{generation}",
        "hostname": hostname,
        "local-hostname": hostname,
        "provider-id": f"proxmox://{seed.region}/{vm.vmid}",
        "instance-type": f"{cpus}VCPU-{memory:g}GB",
        "zone": wanted.node,
        "region": seed.region,
    }
    return dump_yaml({**generated, **given})


def attachment(seed: Delivery, vm: Vm, storage: str) -> dict[str, str]:
    """The options that give the VM this seed and no other. An empty value removes an option."""
    if seed.iso:
        # A template's cloud-init drive is labelled cidata too, and the guest would read either.
        drives = dict.fromkeys(cloudinit.slots(vm), "")
        return {**drives, "cicustom": "", SEED_SLOT: f"{seed.iso},media=cdrom"}
    old_iso = {SEED_SLOT: ""} if ":iso/" in vm.options.get(SEED_SLOT, "") else {}
    return {**old_iso, **cloudinit_drive(vm, storage), "cicustom": properties.join(None, seed.snippets)}


def cloudinit_drive(vm: Vm, storage: str) -> dict[str, str]:
    return {} if cloudinit.slots(vm) else {SEED_SLOT: f"{storage}:cloudinit"}


def attached(vm: Vm, owner: str) -> set[str]:
    return {volume for volume in vm.files if names.seed_generation(volume, owner, vm.vmid) is not None}


def is_lost(vm: Vm, owner: str, files: Collection[str]) -> bool:
    """Whether the VM's seed was never attached, or was ejected or deleted. Someone else's guest needs none."""
    volumes = attached(vm, owner)
    return not vm.managed.foreign and not (volumes and all(volume in files for volume in volumes))


def superseded(vm: Vm, owner: str, files: names.Listing, current: Collection[str], generation: int) -> list[str]:
    """The VM's seed files that are neither in use nor staged for a later generation."""
    made = files.seeds(owner, vm.vmid).items()
    return sorted(volume for volume, made_for in made if made_for <= generation and volume not in current)

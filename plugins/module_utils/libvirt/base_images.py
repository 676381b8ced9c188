"""Base images: named by their content, and counted only once a second, empty volume proves them whole.

libvirt can neither rename a volume nor tell a truncated one. So each upload goes to a name of its own, which no other
run writes to, and the proof `IMAGE.base-CONTENT-ATTEMPT...ready` is made last.
"""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..changes import Change, creation, deletion
from ..errors import KilnError
from ..frame import ResourcePlan
from ..images.fetch import FetchedImage, fetch_image
from ..images.source import printable
from .connection import libvirt, still_needed
from .names import VolumeName
from .storage import Storage, describe_volume, refresh, upload_file

NAMELESS = "kept-"


@dataclass(frozen=True)
class Shelf:
    """One owner's base images in one pool."""

    ready: dict[str, VolumeName]  # The base volume by image name.
    proofs: list[VolumeName]  # Two runs at once may each have staged one name.
    debris: list[VolumeName]  # Bases without a proof, and proofs without a base.
    bases: dict[str, VolumeName]

    @classmethod
    def of(cls, volume_names: Iterable[str], owner: str) -> Shelf:
        ours = [
            name
            for name in (VolumeName.parse(name, owner) for name in sorted(volume_names))
            if name and name.kind == "base"
        ]
        bases = {_identity(name): name for name in ours if name.suffix != "ready"}
        proven = [name for name in ours if name.suffix == "ready" and name.detail in bases]
        whole = {*proven, *(bases[proof.detail] for proof in proven)}
        return cls(
            ready={proof.subject: bases[proof.detail] for proof in proven},
            proofs=proven,
            debris=[name for name in ours if name not in whole],
            bases=bases,
        )

    def base_of(self, proof: VolumeName) -> VolumeName:
        return self.bases[proof.detail]


def plan_base_image(storage: Storage, item: dict[str, Any], owner: str, in_use: str) -> ResourcePlan:
    name, pool_name = item["name"], item["pool"]
    if not re.fullmatch(r"[\w.-]{1,100}", name) or not re.fullmatch(r"\w+", owner):
        raise KilnError("use letters, digits, '-' and '.' for the name, and letters and digits for the owner")
    pool = storage.pool(pool_name, required=item["state"] == "present")
    shelf = Shelf.of(pool.listVolumes() if pool else (), owner)
    if item["state"] == "absent":
        return _plan_deletion(storage, pool_name, name, shelf, in_use)
    if name in shelf.ready and not item["refresh"]:
        return ResourcePlan(values=_values(storage, pool_name, shelf.ready[name]))
    if not item["src"]:
        raise KilnError("the image is not staged yet; give its src")
    source = printable(item["src"])
    step = ResourcePlan([Change("image", "as staged", source) if name in shelf.ready else creation("image", source)])

    def apply() -> None:
        for debris in shelf.debris:
            storage.plan_deletion(pool_name, str(debris), "keep").apply()
        with fetch_image(item["src"], item["checksum"], validate_certs=item["validate_certs"]) as image:
            same = (base for base in shelf.ready.values() if base.subject == image.digest[:20])
            base = next(same, None) or _upload(storage, pool_name, image, owner)
        prove(storage, pool_name, base, name)
        for former in (proof for proof in shelf.proofs if proof.subject == name and shelf.base_of(proof) != base):
            prove(storage, pool_name, shelf.base_of(former))
            storage.volume(pool_name, str(former)).delete()
        step.values.update(_values(storage, pool_name, base))

    step.apply = apply
    return step


def prove(storage: Storage, pool: str, base: VolumeName, name: str = "") -> None:
    """Without a name, no image stands for the base, which stays only for the disks that are built on it."""
    proof = str(VolumeName(name or NAMELESS + base.subject, f"base-{_identity(base)}", base.owner, "ready"))
    if not storage.volume(pool, proof):
        storage.create(pool, proof, 0, "raw")


def new_base(digest: str, owner: str, suffix: str) -> VolumeName:
    return VolumeName(digest[:20], f"base-{secrets.token_hex(3)}", owner, suffix)


def _identity(base: VolumeName) -> str:
    return f"{base.subject}-{base.detail}"


def _upload(storage: Storage, pool: str, image: FetchedImage, owner: str) -> VolumeName:
    base = new_base(image.digest, owner, image.format)
    volume = storage.create(pool, str(base), 0, "raw")
    try:
        storage.require_room(pool, os.stat(image.path).st_blocks * 512)
        upload_file(storage.connection, volume, image.path)
        refresh(storage.pool(pool))
        if describe_volume(pool, volume).physical != image.size:
            raise KilnError("the upload was cut short")
    except (libvirt.libvirtError, KilnError) as error:
        storage.abandon(volume)
        raise KilnError(f"cannot store the image in the pool {pool} ({error}); check that its disk has room") from None
    return base


def _values(storage: Storage, pool: str, base: VolumeName) -> dict[str, Any]:
    return {"volume": str(base), "path": storage.volume(pool, str(base)).path(), "format": base.suffix}


def _plan_deletion(storage: Storage, pool: str, name: str, shelf: Shelf, in_use: str) -> ResourcePlan:
    proofs = [proof for proof in shelf.proofs if proof.subject == name]
    # Another name may stand for the same content.
    bases = {shelf.base_of(proof) for proof in proofs} - {shelf.base_of(p) for p in shelf.proofs if p not in proofs}
    if users := [user for base in bases for user in storage.dependants(pool, storage.volume(pool, str(base)))]:
        return still_needed("image", f"it is used by {', '.join(sorted(users))}", in_use)

    def apply() -> None:
        for doomed in (*proofs, *bases):
            storage.volume(pool, str(doomed)).delete()

    return ResourcePlan([deletion("image")] if proofs else [], apply)

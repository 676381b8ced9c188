"""A plain `talosctl etcd snapshot`, which comes without the secrets and the versions that a backup has."""

from __future__ import annotations

import mmap
import re
from pathlib import Path

from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...model.run import Run
from ...state.folder import SECRETS
from ...state.secrets import Secrets
from . import bundle
from .patches import Patches
from .versions import KUBERNETES, Pins, check_pair, minor, numbers

# Kubernetes publishes its CA in these ConfigMaps, which Talos does not encrypt.
_CA_HOLDERS = (b"/kube-root-ca.crt", b"/extension-apiserver-authentication")
_API_SERVER = re.compile(rb"/kube-apiserver:(v\d+\.\d+\.\d+)")
_AESCBC = "cluster.aescbcEncryptionSecret"
_GIVE_THEM = "give the snapshot's as talos_secrets: the file of `talosctl gen secrets` that the cluster was made from"


def facts_for(run: Run, snapshot: Path) -> dict[str, str]:
    settings = run.cluster.settings
    kept, brought = bundle.kept(run.secrets), bundle.brought(settings)
    if brought not in (None, *bundle.every(run.secrets)):
        raise KilnError(
            f"talos_secrets: differs from the secrets in {run.state.path}; remove the variable, or destroy that "
            "cluster and move its state folder away"
        )
    if not (brought or _were_stored(run)):
        raise KilnError(f"talos_secrets: a plain snapshot holds no secrets, and new ones cannot read it; {_GIVE_THEM}")
    with snapshot.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        # Its last lines hold its signature, whatever became of its line endings.
        certificates = (bundle.authority("k8s", each).server_ca for each in bundle.every(run.secrets))
        signatures = (max(each.splitlines()[-3:-1], key=len).encode() for each in certificates)
        if all(data.find(each) < 0 for each in signatures) and any(data.find(name) >= 0 for name in _CA_HOLDERS):
            raise KilnError(f"talos_secrets: the snapshot is of a cluster with other secrets; {_GIVE_THEM}")
        ran = max((found.decode() for found in _API_SERVER.findall(data)), key=numbers, default=None)
        uses_aescbc = data.find(b"k8s:enc:aescbc:") >= 0 and kept["secrets"].get("aescbcencryptionsecret")
    servers = [server for server in run.inventory.members if server.role is Role.CONTROL_PLANE]
    if uses_aescbc and not all(Patches.of(server).sets(_AESCBC) for server in servers):
        raise KilnError(
            f"talos_patches: the snapshot's Secrets are encrypted with AES-CBC, which new configs leave out; "
            f"set {_AESCBC} on the control plane to the aescbcencryptionsecret of talos_secrets"
        )
    pins = Pins.choose(settings, {KUBERNETES: ran})
    if ran and minor(pins.kubernetes) != minor(ran):
        raise KilnError(f"{KUBERNETES}: the snapshot is of Kubernetes {ran}; restore at that version, then upgrade")
    try:
        check_pair(pins.talos, pins.kubernetes)
    except KilnError as error:
        raise KilnError(f"talos_version: {error}, or set the version of Talos that the cluster ran") from None
    return pins.facts


def _were_stored(run: Run) -> bool:
    contents = (run.state.read(SECRETS), run.cluster.settings["cluster_secrets"])
    return any(bundle.at_hand(Secrets.parse(content, SECRETS)) for content in contents if content)

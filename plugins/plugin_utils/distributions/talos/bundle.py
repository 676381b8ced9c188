"""Talos's secrets bundle, which is the `talos` section of the cluster's secrets file."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ....module_utils.errors import KilnError
from ...inventory.documents import load_mapping
from ...inventory.specs import Subject
from ...kubernetes.credentials import Authority
from ...state.secrets import FIRST, Secrets
from .talosctl import Talosctl

Bundle = dict[str, Any]

ADOPTED = "adopted"  # Beside the bundle in its section; see heritage.py.

AUTHORITIES = {"os": "machine", "k8s": "cluster"}  # Those that Talos can rotate, and their sections of a config.

_REQUIRED = (
    "cluster.id",
    "cluster.secret",
    "secrets.bootstraptoken",
    "trustdinfo.token",
    "certs.k8sserviceaccount.key",
    *(f"certs.{name}.{part}" for name in ("etcd", "k8s", "k8saggregator", "os") for part in ("crt", "key")),
)


def generate(talosctl: Talosctl, schema: str) -> Bundle:
    return dict(yaml.safe_load(talosctl.run("gen", "secrets", f"--talos-version={schema}", "--output-file=-")))


def extract(talosctl: Talosctl, server_config: Path) -> Bundle:
    source = f"--from-controlplane-config={server_config}"
    bundle = dict(yaml.safe_load(talosctl.run("gen", "secrets", source, "--output-file=-")))
    if missing := _first_missing(bundle):
        raise KilnError(f"the control plane's config has no {missing}, which Kiln needs; add it with talosctl")
    return bundle


def at_hand(secrets: Secrets | None) -> Bundle | None:
    return kept(secrets) if secrets and secrets.sections.get("talos") else None


def accepted(secrets: Secrets) -> list[Bundle]:
    """The one in force, and after it any whose CAs nodes accept too."""
    return [kept(secrets, generation) for generation in secrets.generations(Subject.AUTHORITIES)]


def every(secrets: Secrets) -> list[Bundle]:
    """All that the cluster has had, the newest first."""
    return [kept(secrets, generation) for generation in secrets.all_generations(Subject.AUTHORITIES)]


def brought(settings: Mapping[str, Any]) -> Bundle | None:
    """The user's own, from `talos_secrets`."""
    if not settings["talos_secrets"]:
        return None
    if len(settings["talos_secrets"]) > 1:
        raise KilnError("is a list; give the one file that `talosctl gen secrets` wrote")
    bundle = load_mapping(settings["talos_secrets"][0])
    if missing := _first_missing(bundle):
        raise KilnError(f"has no {missing}; give the whole file that `talosctl gen secrets` wrote")
    return bundle


def kept(secrets: Secrets, generation: str = FIRST) -> Bundle:
    bundle = {key: value for key, value in (secrets.sections.get("talos") or {}).items() if key != ADOPTED}
    if _first_missing(bundle):
        raise KilnError(
            f"the secrets of cluster {secrets.cluster} hold no whole Talos bundle; restore secrets.yml from Ansible "
            "Vault or a backup, or, if the cluster was made with another distribution, destroy it first"
        )
    renewal = secrets.renewal(generation)
    return bundle | {"certs": bundle["certs"] | dict(renewal.section)} if renewal else bundle


def authority(name: str, bundle: Bundle, *also_trusted: Bundle) -> Authority:
    """`name` is one of `AUTHORITIES`."""
    certs = [base64.b64decode(each["certs"][name]["crt"]).decode() for each in (bundle, *also_trusted)]
    # Talos gives a standard key a label of its own.
    key = base64.b64decode(bundle["certs"][name]["key"]).decode().replace("ED25519 PRIVATE KEY", "PRIVATE KEY")
    return Authority("".join(certs), certs[0], key)


def acceptance(others: Sequence[Bundle]) -> dict[str, list[dict[str, str]]]:
    """The settings with which a node accepts these bundles' CAs beside its own."""
    return {
        f"{section}.acceptedCAs": [{"crt": each["certs"][name]["crt"]} for each in others]
        for name, section in AUTHORITIES.items()
    }


def _first_missing(bundle: Bundle) -> str | None:
    for path in _REQUIRED:
        value: Any = bundle
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if not value or not isinstance(value, str):
            return path
    return None

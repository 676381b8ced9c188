"""What each node would be given if it were built now, from the inventory alone."""

from __future__ import annotations

import email
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ...module_utils.serialise import dump_yaml
from ..firstboot.seed import SSH_FIRST_BOOTS, render_seed
from ..inventory.problems import Problems
from ..inventory.specs import NO_HYPERVISOR, NodeSpec, Role
from ..inventory.values import Origin
from ..model.machine import Machine
from ..model.run import Run
from ..providers.registry import distributions
from ..resolving.reader import HostReader
from ..state.secrets import Secrets
from .masking import MASK
from .redaction import SECRET_KEY, Redactor

_FILE_NAMES = {"ignition": "ignition.json"}


def render(real: Run, own_secrets: Iterable[str], problems: Problems) -> dict[str, dict[str, str]]:
    """The selected nodes' files, by VM name. The cluster's secrets stay out of it: the run gets stand-ins for them."""
    inventory, cluster = real.inventory, real.cluster
    distribution = distributions()[cluster.distribution]
    secrets = Secrets(cluster.name, "0" * 12, "0" * 64, {cluster.distribution: distribution.mint(inventory)})
    run = Run(inventory, "render", real.selection, real.limited, True, real.scratch_dir, known_secrets=secrets)
    specs = [_with_macs(node) for node in inventory.nodes.values() if node.state != "absent"]
    run.machines = {
        spec.name: Machine(spec.name, spec.role, next(iter(spec.hypervisors), NO_HYPERVISOR), spec, None)
        for spec in specs
    }
    shared = [*own_secrets, *_strings(secrets.sections), secrets.client_key.public]
    rendered = {}
    for spec in specs:
        if run.selection.isdisjoint([spec.name, *spec.hypervisors]):
            continue
        files = dict(_first_boot(spec, secrets))
        if spec.role is not Role.VM and cluster.distribution != "none":
            files |= distribution.render(run, run.machines[spec.name], spec, problems)
            if spec.labels or spec.taints:
                files["labels-and-taints.yaml"] = dump_yaml({"labels": dict(spec.labels), "taints": list(spec.taints)})
        redactor = Redactor([*shared, secrets.host_key(spec.vm_name).public])
        rendered[spec.vm_name] = {name: redactor.file(text) for name, text in files.items()}
    return rendered


def secrets_among(host: str, variables: Mapping[str, Any], vaulted: Iterable[str]) -> Iterator[str]:
    """The values of the host's variables that are `vaulted`, or named like a secret. Any text may quote them."""
    reader = HostReader(host, variables, Origin(""), Problems())
    named = (key for key in map(str, variables) if key.startswith("vault_") or SECRET_KEY.search(key))
    for key in {*vaulted, *named}:
        if not key.startswith("ansible_"):  # These differ between the people who render.
            yield from _strings(reader.raw(key))


def _with_macs(node: NodeSpec) -> NodeSpec:
    """The real ones follow from the secrets."""
    nics = (replace(nic, mac=nic.mac or f"00:00:00:00:00:{number:02x}") for number, nic in enumerate(node.nics, 1))
    return replace(node, nics=tuple(nics), unfitted=None)


def _first_boot(spec: NodeSpec, secrets: Secrets) -> Iterator[tuple[str, str]]:
    seed = render_seed(spec, secrets, {}) if spec.first_boot in SSH_FIRST_BOOTS else {}
    for name, text in seed.items():
        if name == "user-data" and (message := email.message_from_string(text)).is_multipart():
            for number, part in enumerate(part for part in message.walk() if not part.is_multipart()):
                content = part.get_payload(decode=True)
                is_text = part.get_content_maintype() == "text"
                shown = content.decode(errors="replace") if is_text and isinstance(content, bytes) else MASK
                yield f"{name}.{number}" if number else name, shown
        elif name != "meta-data":  # It has nothing but the hostname, and an id that the secrets give.
            yield _FILE_NAMES.get(name, name), text


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
    elif value is not None and not isinstance(value, bool):
        yield from (line.strip() for line in str(value).splitlines() if line.strip())

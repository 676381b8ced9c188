"""Has talosctl generate, patch and validate configs."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from ....module_utils.atomic import write_atomically
from ....module_utils.serialise import dump_yaml
from ...inventory.specs import Document, Role
from .bundle import Bundle
from .machine_config import MachineConfig
from .network import Json
from .patches import BadConfig, documents_in
from .talosctl import Talosctl, TalosctlError
from .versions import Pins

_ADVICE = {
    "lookup failed": "this node's config has nothing there to delete, so give the patch only to the nodes that do",
    "only allowed on control plane": "give that part to the control plane alone, as talos_patches__servers",
    "install.extraKernelArgs": "move the arguments to talos_kernel_args",
    "install.extensions": "move them to talos_extensions",
}


@dataclass(frozen=True)
class Generator:
    talosctl: Talosctl
    folder: Path  # Private, and gone when the run ends.
    bundle: Bundle = field(repr=False)
    cluster_name: str
    pins: Pins

    def machine_config(
        self, role: Role, endpoint: str, own: Sequence[list[Json]], patches: Sequence[Document]
    ) -> MachineConfig:
        """A config that passes validation. `own` has Kiln's patches, each as its documents."""
        ours = [Document("the inventory's machine config", yaml.safe_dump_all(patch)) for patch in own if patch]
        layers = [*ours, *filter(documents_in, patches)]  # talosctl fails on an empty patch.
        try:
            return self._build(role, endpoint, layers)
        except TalosctlError as error:
            reason = str(error)
        # A later patch may mend an earlier one, so the culprit is the one after the longest start that passes.
        while len(layers) > 1 and not self._passes(role, endpoint, layers[:-1]):
            layers.pop()
        advice = "".join(f"; {advice}" for symptom, advice in _ADVICE.items() if symptom in reason)
        raise BadConfig(layers[-1].source, f"Talos refuses it: {reason.replace(f'{self.folder}/', '')}{advice}")

    def patched(self, config: MachineConfig, patch: Json) -> MachineConfig:
        files = self.file(config.text), "--patch", f"@{self.file(dump_yaml(patch))}"
        return MachineConfig(self.talosctl.run("machineconfig", "patch", *files))

    def normalised(self, config: MachineConfig) -> MachineConfig:
        """As talosctl would write it. A node gives its config back in the very words in which it got it."""
        return self.patched(config, {"machine": {"type": config.settings["machine.type"]}})

    def file(self, text: str) -> Path:
        file = self._named_for(text)
        if not file.exists():
            write_atomically(file, text.encode(), durable=False)
        return file

    def _build(self, role: Role, endpoint: str, layers: Sequence[Document]) -> MachineConfig:
        arguments = self._arguments(role, endpoint)
        # --config-patch would also patch the other role's config, and fail to delete what that lacks.
        flag = "--config-patch-control-plane" if role is Role.CONTROL_PLANE else "--config-patch-worker"
        arguments += [f"{flag}=@{self.file(layer.text)}" for layer in layers]
        # Files are named by content, so the arguments say all, and later tasks of the run can reuse the result.
        result = self._named_for(repr(arguments))
        if not result.exists():
            text = self.talosctl.run(*arguments)
            warnings = self.talosctl.validate(self.file(text))
            write_atomically(result, json.dumps({"text": text, "warnings": warnings}).encode(), durable=False)
        return MachineConfig(**json.loads(result.read_bytes()))

    def _passes(self, role: Role, endpoint: str, layers: Sequence[Document]) -> bool:
        try:
            self._build(role, endpoint, layers)
        except TalosctlError:
            return False
        return True

    def _arguments(self, role: Role, endpoint: str) -> list[str]:
        return [
            *("gen", "config", self.cluster_name, endpoint),
            f"--output-types={'controlplane' if role is Role.CONTROL_PLANE else 'worker'}",
            "--output=-",
            f"--with-secrets={self.file(dump_yaml(self.bundle))}",
            f"--talos-version={self.pins.schema}",
            f"--kubernetes-version={self.pins.kubernetes}",
            "--with-docs=false",
            "--with-examples=false",
        ]

    def _named_for(self, text: str) -> Path:
        return self.folder / f"talos-{hashlib.sha256(text.encode()).hexdigest()[:16]}"

"""A machine config, read for what it says and compared without showing what it holds."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import yaml

from ....module_utils.changes import Change, Kind
from .effects import AT_UPGRADE, Effect, reminder
from .patch import COMPONENTS
from .patches import leaves
from .versions import VERSION

# Any other value may be a secret: patches hold registry passwords, manifests and keys.
_SHOWN = re.compile(
    r"machine\.(sysctls|sysfs|nodeLabels|nodeTaints|certSANs|kubelet\.nodeIP|install\.disk)(\..*)?"
    r"|(machine|cluster)\.\w+\.(image|certSANs)"
    r"|(Hostname|Resolver|Link|LinkAlias|VLAN|Layer2VIP|TimeSync)Config\b.*"
)
MARK = "kiln.cluster/mark"  # The node annotation in which a machine that is no VM keeps its mark.
_MARK = f"machine.nodeAnnotations.{MARK}"
_REMINDERS = {f"machine.nodeAnnotations.{reminder(effect)}": effect for effect in AT_UPGRADE}


@dataclass(frozen=True)
class MachineConfig:
    text: str = field(repr=False)
    warnings: Sequence[str] = ()  # What `talosctl validate` said of it.

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Every value by its dotted path, which in a document other than the main one starts with its kind and name."""
        return {path: value for path, value in self._values.items() if path not in (*_REMINDERS, _MARK)}

    @property
    def mark(self) -> str:
        return str(self._values.get(_MARK, ""))

    @property
    def due(self) -> set[Effect]:
        """What `upgrade` has yet to do for these settings."""
        return {effect for path, effect in _REMINDERS.items() if path in self._values}

    @cached_property
    def documents(self) -> list[dict[str, Any]]:
        return list(filter(None, yaml.load_all(self.text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))))

    @cached_property
    def _values(self) -> dict[str, Any]:
        settings = {path: value for document in self.documents for path, value in leaves(document)}
        # What talosctl writes of its own accord for these differs between its versions, and means nothing.
        return {path: value for path, value in settings.items() if (path, value) not in NO_OPS}

    @property
    def installer(self) -> str:
        return str(self.settings.get("machine.install.image", ""))

    @property
    def images(self) -> dict[str, str]:
        """The images of Kubernetes' components, by section."""
        return {section: image for section in COMPONENTS if (image := self.settings.get(f"{section}.image"))}

    @property
    def kubernetes_versions(self) -> dict[str, str]:
        tags = {section: VERSION.search(image.rpartition("/")[2]) for section, image in self.images.items()}
        return {section: tag[0] for section, tag in tags.items() if tag}

    @property
    def has_cni(self) -> bool:
        return self.settings.get("cluster.network.cni.name") != "none"

    @property
    def disk_selector(self) -> dict[str, Any]:
        prefix = "machine.install.diskSelector."
        return {path.removeprefix(prefix): value for path, value in self.settings.items() if path.startswith(prefix)}

    def differences(self, other: MachineConfig) -> list[str]:
        return [path for path in self.settings | other.settings if self.settings.get(path) != other.settings.get(path)]

    def changes_to(self, wanted: MachineConfig, kind: Kind, digest: Callable[[object], str]) -> list[Change]:
        def show(path: str, settings: dict[str, Any]) -> str:
            if path not in settings:
                return "absent"
            value = settings[path]
            return str(value) if isinstance(value, bool) or _SHOWN.fullmatch(path) else f"hidden {digest(value)}"

        return [
            Change(path, show(path, self.settings), show(path, wanted.settings), kind)
            for path in self.differences(wanted)
        ]


NO_OPS: tuple[tuple[str, object], ...] = (
    ("debug", False),
    ("persist", True),
    ("machine.network", {}),
    ("machine.certSANs", []),
    ("machine.nodeAnnotations", {}),
    ("machine.registries", {}),
    ("cluster.allowSchedulingOnControlPlanes", False),
)

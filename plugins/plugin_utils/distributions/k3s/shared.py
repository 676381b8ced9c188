"""The settings that count for the whole cluster: servers must agree on some, and agents take some from the servers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from .config import FIXED, Config, enabled, items, setting


@dataclass(frozen=True)
class _Setting:
    default: str
    served_as: str  # Its name in a running server's /v1-k3s/config, where that can be compared.
    critical: bool = True  # A server turns away a new one that differs in it.
    for_agents: bool = True  # An agent reads it from a server, and only when it starts.


_SERVICE_LB = "servicelb in disable"
_TLS = "TLS options in kube-apiserver-arg"
_SETTINGS = {
    "disable-cloud-controller": _Setting("false", "DisableCCM"),
    "disable-helm-controller": _Setting("false", "DisableHelmController", for_agents=False),
    "disable-network-policy": _Setting("false", "DisableNPC"),
    "secrets-encryption": _Setting("false", "EncryptSecrets", for_agents=False),
    "secrets-encryption-provider": _Setting("aescbc", "EncryptProvider", for_agents=False),
    "embedded-registry": _Setting("false", "EmbeddedRegistry"),
    "flannel-backend": _Setting("vxlan", "FlannelBackend"),
    "flannel-ipv6-masq": _Setting("false", "FlannelIPv6Masq"),
    "flannel-external-ip": _Setting("false", "FlannelExternalIP"),
    "egress-selector-mode": _Setting("agent", "EgressSelectorMode"),
    "supervisor-metrics": _Setting("false", "SupervisorMetrics"),
    _SERVICE_LB: _Setting("false", "DisableServiceLB", for_agents=False),
    "datastore-endpoint": _Setting("", "", for_agents=False),
    "disable-kube-proxy": _Setting("false", "DisableKubeProxy", critical=False),
    "system-default-registry": _Setting("", "SystemDefaultRegistry", critical=False),
    "service-node-port-range": _Setting("30000-32767", "", critical=False),
    _TLS: _Setting("", "", critical=False),
}


def critical_settings(config: Config) -> dict[str, str]:
    fixed = {key: setting(config, key, default) for key, default in FIXED.items()}
    return fixed | {key: _value(config, key) for key, known in _SETTINGS.items() if known.critical}


def agent_settings(config: Config, lagging: Mapping[str, str] | None = None) -> dict[str, str]:
    """What an agent gets from servers that have `config` but for `lagging`. Defaults are left out."""
    values = {key: (lagging or {}).get(key, _value(config, key)) for key in _SETTINGS if _SETTINGS[key].for_agents}
    return {key: value for key, value in values.items() if value != _SETTINGS[key].default}


def lagging_settings(config: Config, served: Mapping[str, object]) -> dict[str, str]:
    """The values that a server runs with, wherever its config has others by now."""
    running = {key: setting(served, known.served_as) for key, known in _SETTINGS.items() if known.served_as in served}
    return {key: value for key, value in running.items() if value != _value(config, key)}


def _value(config: Config, key: str) -> str:
    if key == _SERVICE_LB:
        return str("servicelb" in items(config, "disable")).lower()
    if key == _TLS:
        listed = items(config, "kube-apiserver-arg")
        return ",".join(item for item in listed if item.startswith(("tls-min-version", "tls-cipher-suites", "TLS_")))
    default = _SETTINGS[key].default
    return str(enabled(config, key)).lower() if default == "false" else setting(config, key, default)

"""When a setting takes effect. Talos accepts many that it does not act on, and from 1.14 it no longer says which."""

from __future__ import annotations

import re
from enum import StrEnum


class Effect(StrEnum):
    NOW = "now"
    REBOOT = "reboot"
    INSTALL = "install"  # When the installer next runs.
    MANIFESTS = "manifests"  # Talos creates the objects that are missing, and only `upgrade-k8s` changes the others.
    NEW_VOLUME = "new volume"


AT_UPGRADE = (Effect.INSTALL, Effect.MANIFESTS)

# The first that matches the start of a setting's path.
_RULES = (
    (Effect.INSTALL, r"machine\.install\.(extraKernelArgs|grubUseUKICmdline|legacyBIOSSupport)"),
    (
        Effect.MANIFESTS,
        r"cluster\.(inlineManifests|extraManifests|extraManifestHeaders|externalCloudProvider\.manifests)",
    ),
    (Effect.MANIFESTS, r"cluster\.(proxy|coreDNS|network)|machine\.features\.(kubePrism|kubernetesTalosAPIAccess)"),
    (
        Effect.MANIFESTS,
        r"Kube(InlineManifest|ExternalManifest|Proxy|CoreDNS|FlannelCNI|Network|Prism|TalosAPIAccess)Config",
    ),
    (Effect.NEW_VOLUME, r"VolumeConfig (EPHEMERAL|STATE|IMAGECACHE)\.provisioning"),
    # etcd, containerd and the other services read these as they start.
    (Effect.REBOOT, r"cluster\.etcd|machine\.registries\.config\..+\.auth|RegistryAuthConfig|EnvironmentConfig"),
    (Effect.NOW, r"machine\.(ca|acceptedCAs|certSANs|time|install|network|sysfs|sysctls|logging|kernel|registries)"),
    (Effect.NOW, r"machine\.(controlPlane|kubelet|pods|seccompProfiles|nodeAnnotations|nodeLabels|nodeTaints)"),
    (Effect.NOW, r"machine\.features\.(hostDNS|imageCache|nodeAddressSortAlgorithm)"),
    (Effect.REBOOT, r"machine"),
)


def effect_of(path: str) -> Effect:
    return next((effect for effect, start in _RULES if re.match(rf"({start})\b", path)), Effect.NOW)


def reminder(effect: Effect) -> str:
    """The node annotation that says `upgrade` has work. It travels in the config itself, so no kill can lose it."""
    return f"kiln.cluster/{effect}-due"

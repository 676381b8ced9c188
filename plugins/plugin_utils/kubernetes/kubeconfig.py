"""The kubeconfig in the state folder, and the address that it points to."""

from __future__ import annotations

import base64
import ipaddress
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import yaml

from ...module_utils.serialise import dump_yaml
from ..inventory.specs import ClusterSpec
from ..model.run import Run
from ..state.folder import KUBECONFIG, SSH_CONFIG
from .credentials import Authority, Credentials
from .user_kubeconfig import merge_context

API_PORT = 6443
_SOCKS_PORT = 1080
THROUGH_THE_PROXY = f"HTTPS_PROXY=socks5://127.0.0.1:{_SOCKS_PORT} "  # Goes before a command.


@dataclass(frozen=True)
class Kubeconfig:
    url: str
    credentials: Credentials

    @classmethod
    def parse(cls, text: str | None) -> Kubeconfig | None:
        """None for whatever is not a kubeconfig with its certificates inline."""
        try:
            document = yaml.safe_load(text or "")
            cluster, user = document["clusters"][0]["cluster"], document["users"][0]["user"]
            encoded = (cluster["certificate-authority-data"], user["client-certificate-data"], user["client-key-data"])
            return cls(cluster["server"], Credentials(*(base64.b64decode(item).decode() for item in encoded)))
        except (yaml.YAMLError, LookupError, TypeError, ValueError):
            return None

    def dumps(self, name: str) -> str:
        """Everything bears the cluster's name, so that the file merges with other clusters'."""
        ca, cert, key = (
            base64.b64encode(pem.encode()).decode()
            for pem in (self.credentials.server_ca, self.credentials.cert, self.credentials.key)
        )
        user = f"admin@{name}"
        return dump_yaml(
            {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": name, "cluster": {"server": self.url, "certificate-authority-data": ca}}],
                "users": [{"name": user, "user": {"client-certificate-data": cert, "client-key-data": key}}],
                "contexts": [{"name": name, "context": {"cluster": name, "user": user}}],
                "current-context": name,
            }
        )


def api_url(host: str, port: int = API_PORT) -> str:
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def endpoint_url(cluster: ClusterSpec, port: int = API_PORT) -> str | None:
    """The API's address if the inventory gives one: `cluster_endpoint`, else the VIP."""
    given = cluster.endpoint or cluster.vip
    if given is None:
        return None
    with suppress(ValueError):
        return api_url(str(ipaddress.ip_address(given)), port)
    parts = urlsplit(given if "://" in given else f"//{given}")
    return api_url(parts.hostname or "", parts.port or port)


def converge_kubeconfig(run: Run, authority: Authority, urls: Sequence[str]) -> bool:
    """Write the kubeconfig unless it is good as it is, with any of `urls`. Says whether that is a change."""
    current = Kubeconfig.parse(run.state.read(KUBECONFIG))
    url = current.url if current and current.url in urls else urls[0]
    wanted = Kubeconfig(url, authority.keep_or_renew(current.credentials if current else None))
    _suggest_kubectl(run)
    text = wanted.dumps(run.cluster.name)
    written = wanted != current and run.state.write(KUBECONFIG, text, check_mode=run.check_mode)
    return merge_context(run, yaml.safe_load(text)) or written


def _suggest_kubectl(run: Run) -> None:
    command = shlex.join(["kubectl", "--kubeconfig", str(run.state.path / KUBECONFIG), "get", "nodes"])
    jump = next((server.jump for server in run.control_plane if server.jump), None)
    commands = [command]
    if jump:
        lasting = {str(run.scratch_dir / SSH_CONFIG): str(run.state.path / SSH_CONFIG)}
        proxy = shlex.join(["ssh", "-fND", str(_SOCKS_PORT), *(lasting.get(word, word) for word in jump)])
        commands = [proxy, THROUGH_THE_PROXY + command]
    run.commands += [command for command in commands if command not in run.commands]

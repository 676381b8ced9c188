"""k3s on a node as anyone may have installed it. It is read from the files, so it is what the next start would use."""

from __future__ import annotations

import csv
import io
import posixpath
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from cryptography import x509
from cryptography.x509.oid import NameOID

from ....module_utils.errors import KilnError
from ...inventory.specs import Role
from ...kubernetes.credentials import Authority
from ...nodes.scripts import TELL, parse_told
from . import datastore, keys, layout, precedence
from .config import RESERVED, data_dir, enabled, is_server_only, setting
from .layout import Paths
from .probe import parse_version
from .units import Service

Ask = Callable[[str], str]  # Runs a script on the node.

_SERVICES = """
cat /proc/sys/kernel/hostname | tell hostname
for name in $(systemctl list-unit-files --no-legend 'k3s*.service' | sed 's/[.]service.*//'); do
    if systemctl is-active --quiet "$name"; then state=active
    elif systemctl is-enabled --quiet "$name" 2>/dev/null; then state=enabled
    else continue; fi
    systemctl show --property=FragmentPath --property=DropInPaths "$name" | cut -d= -f2- | tell "$state $name"
done
for file in /etc/init.d/k3s*; do if [ -e "$file" ]; then echo "$file"; fi; done | tell openrc
"""
_READ = """for file in {}; do if [ -f "$file" ]; then tell "$file" <"$file"; fi; done\n"""
_LIST = """for path in {}; do if [ -e "$path" ]; then echo "$path"; fi; done | tell existing\n"""
_PARTIAL = ("disable-agent", "disable-apiserver", "disable-etcd", "rootless")


@dataclass(frozen=True)
class Installation:
    paths: Paths
    binary: str
    version: str
    node_name: str
    settings: Mapping[str, Any] = field(repr=False)  # All that is in effect, as one config.yaml.
    environment: Mapping[str, str] = field(repr=False)  # Without what stands for a setting.
    unit: str  # The path of the service's unit.
    units: Mapping[str, str] = field(repr=False)  # That and its drop-ins, by path.
    sources: tuple[str, ...]  # Every file that a setting may come from.
    files: Mapping[str, str] = field(repr=False)  # k3s's own, such as its CA.
    existing: frozenset[str]
    state: str = "active"  # The service's.
    enabled: bool = True

    @property
    def role(self) -> Role:
        return Role.CONTROL_PLANE if self.paths.is_server else Role.WORKER

    @property
    def is_kilns(self) -> bool:
        return self.units[self.unit].startswith(layout.SIGNATURE) and self.paths.freeze not in self.units

    @property
    def datastore(self) -> str:
        if self.paths.etcd_log in self.existing:
            return datastore.ETCD
        return datastore.EXTERNAL if setting(self.settings, "datastore-endpoint") else datastore.SQLITE

    @property
    def config(self) -> dict[str, Any]:
        """The settings that are the user's to give."""
        ignored = {*RESERVED, *(["datastore-endpoint"] if self.datastore == datastore.ETCD else [])}
        mine = (key for key in self.settings if self.paths.is_server or not is_server_only(key))
        return {key: self.settings[key] for key in mine if key not in ignored}

    @property
    def registries(self) -> dict[str, Any]:
        """Empty where k3s reads another file, which stays the user's."""
        is_read = setting(self.settings, "private-registry", layout.REGISTRIES) == layout.REGISTRIES
        return precedence.load_map(layout.REGISTRIES, self.files.get(layout.REGISTRIES, "")) if is_read else {}

    @property
    def server_ca(self) -> str:
        return self.files.get(self.paths.authority[0]) or self.files.get(self.paths.trusted_ca, "")

    @property
    def authority(self) -> Authority:
        return Authority(*(self.files[path] for path in self.paths.authority))

    @property
    def node_password(self) -> str:
        return self.files[layout.NODE_PASSWORD].strip()

    @property
    def passwords(self) -> dict[str, str]:
        return read_passwords(self.files[self.paths.passwords])


def read_passwords(text: str) -> dict[str, str]:
    """From k3s's `passwd`: those of the tokens, by the users `server` and `node`."""
    return {row[1]: row[0] for row in csv.reader(text.splitlines()) if len(row) > 1}


def write_passwords(server: str, node: str) -> str:
    rows = [(server, "server", "server", "k3s:server"), (node, "node", "node", "k3s:agent")]
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_installation(ask: Ask) -> Installation | None:
    """None for a node without k3s. Raises KilnError for a k3s that Kiln cannot take as it is."""
    if (found := _find_service(ask)) is None:
        return None
    service, units = found
    environment_files = _read(ask, service.environment_files)
    environment = service.environment(environment_files.values())
    binary, *arguments = service.command(environment)
    command, flags = precedence.parse_arguments(arguments)
    if posixpath.basename(binary) != "k3s" or command not in ("server", "agent"):
        raise KilnError(f"{service.name}.service does not run `k3s server` or `k3s agent` itself; make it do so")
    config = precedence.config_file(flags, environment)
    configs = {
        path: text
        for path, text in _read(ask, [config, f"{config}.d/*"]).items()
        if path == config or path.lower().endswith((".yaml", ".yml"))
    }
    settings = precedence.effective(flags, configs, environment)
    if partial := [key for key in _PARTIAL if enabled(settings, key)]:
        raise KilnError(f"it runs with {', '.join(partial)}, and Kiln's nodes run every component, as root")
    paths = Paths(command == "server", data_dir(settings), service.name)
    if paths.is_server and service.name != "k3s":
        raise KilnError(f"its server is the service {service.name}; install it again as k3s")
    needed = [paths.kubelet_certificate, layout.NODE_PASSWORD]
    needed += [*paths.authority, paths.passwords] if paths.is_server else [paths.trusted_ca]
    listed = [paths.etcd_log, f"{paths.manifests}/*", f"{paths.data_dir}/agent/etc/containerd/*.tmpl"]
    told = _told(
        ask,
        _READ.format(_globs([*needed, layout.REGISTRIES]))
        + _LIST.format(_globs(listed))
        + f"{shlex.quote(binary)} --version | tell version\n"
        + "".join(f"systemctl is-{what} {service.name} | tell {what}\n" for what in ("active", "enabled")),
    )
    if lacking := [path for path in needed if path not in told]:
        raise KilnError(f"it has not joined a cluster, as it lacks {lacking[0]}; let k3s come up first")
    return Installation(
        paths,
        binary,
        parse_version(told.pop("version")),
        _node_name(told[paths.kubelet_certificate]),
        settings,
        {name: value for name, value in environment.items() if name not in keys.VARIABLES},
        next(iter(units)),
        units,
        (*units, *environment_files, *configs),
        existing=frozenset(told.pop("existing").splitlines()),
        state=told.pop("active").strip(),
        enabled=told.pop("enabled").strip() == "enabled",
        files=told,
    )


def _find_service(ask: Ask) -> tuple[Service, dict[str, str]] | None:
    """The one that runs, or else the one that would at boot. An installer may leave the other role's unit too."""
    told = _told(ask, _SERVICES)
    for state in ("active ", "enabled "):
        found = []
        for name in (key.removeprefix(state) for key in told if key.startswith(state)):
            listed = told[state + name].split()
            # systemd lists the drop-ins of its last reload.
            texts = _read(ask, [*listed, f"{layout.UNITS}/{name}.service.d/*.conf"])
            order = sorted(texts, key=lambda path: (path.endswith(".conf"), posixpath.basename(path)))
            service = Service(name, told["hostname"].strip(), tuple(texts[path] for path in order))
            is_k3s = name in ("k3s", "k3s-agent", "k3s-node") or "/k3s " in "".join(service.values("ExecStart"))
            if is_k3s and service.values("ExecStart") and service.values("Type")[-1:] != ["oneshot"]:
                found.append((service, {path: texts[path] for path in order}))
        if len(found) > 1:
            raise KilnError(f"it has the services {' and '.join(each.name for each, _ in found)}; disable one")
        if found:
            return found[0]
    if told["openrc"]:
        raise KilnError("its k3s runs under OpenRC, and Kiln needs systemd")
    return None


def _node_name(certificate: str) -> str:
    try:
        subject = x509.load_pem_x509_certificate(certificate.encode()).subject
        return str(subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value).removeprefix("system:node:")
    except (ValueError, IndexError):
        raise KilnError("its kubelet's certificate is damaged; restart k3s, which fetches another") from None


def _read(ask: Ask, patterns: list[str]) -> dict[str, str]:
    """The files that exist, in the order of their patterns and then of their names."""
    told = _told(ask, _READ.format(_globs(patterns))) if patterns else {}
    return {path: told[path] for pattern in patterns for path in sorted(told) if fnmatchcase(path, pattern)}


def _globs(patterns: Iterable[str]) -> str:
    return " ".join("*".join(map(shlex.quote, pattern.split("*"))) for pattern in patterns)


def _told(ask: Ask, script: str) -> dict[str, str]:
    return parse_told(ask(TELL + script))

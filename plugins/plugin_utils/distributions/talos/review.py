"""What `talosctl validate` lets through: patches that would lock Kiln out, stack with its own, or do nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...inventory.problems import Problems
from ...inventory.specs import NodeSpec, Role, nic_variable
from ...kubernetes.kubeconfig import API_PORT
from ..kubelet import may_set_label
from .blueprint import installs, reads_kernel_args
from .bundle import Bundle
from .links import INTERFACES, links, named
from .machine_config import MachineConfig
from .node import PORT
from .patch import device_prefix
from .patches import Patches, maps, title

_VARIABLE = "talos_patches"


def review(
    spec: NodeSpec, config: MachineConfig, bundle: Bundle, problems: Problems, *, has_footing: bool = False
) -> None:
    patches = Patches.of(spec)
    if has_footing or spec.bare:  # Kiln says nothing of its links.
        spec = replace(spec, nics=())
    for message in (*_identity(spec, config, bundle), *_firewall(spec, config)):
        problems.add(spec.name, _VARIABLE, message)
    warnings = (f"Talos warns: {warning}" for warning in config.warnings)
    unfit = () if has_footing else _unfit_for_a_new_node(spec, config, patches)
    for message in (*warnings, *unfit, *_without_effect(spec, config, patches), *_stacked(spec, config, patches)):
        problems.warn(spec.name, _VARIABLE, message)


def _identity(spec: NodeSpec, config: MachineConfig, bundle: Bundle) -> Iterator[str]:
    settings, is_server = config.settings, spec.role is Role.CONTROL_PLANE
    if settings.get("machine.type") != ("controlplane" if is_server else "worker"):
        yield "machine.type contradicts the node's group; remove it"
    for path, authority in (("machine.ca", "os"), ("cluster.ca", "k8s")):
        if settings.get(f"{path}.crt") != bundle["certs"][authority]["crt"]:
            yield f"{path} is not the cluster's, and would lock Kiln out; remove it, and bring yours as talos_secrets"
    hostname = str(settings.get("machine.network.hostname") or settings.get("HostnameConfig.hostname") or "")
    in_full = settings.get("machine.kubelet.registerWithFQDN")
    name = settings.get("machine.kubelet.extraArgs.hostname-override") or (
        hostname if in_full else hostname.partition(".")[0]
    )
    if name and str(name).lower() != spec.hostname:
        yield f"the node would register as {name}, and Kiln looks for {spec.hostname}; name it with vm_hostname alone"
    if is_server and settings.get("cluster.controlPlane.localAPIServerPort", API_PORT) != API_PORT:
        yield f"Kiln reaches each API server on port {API_PORT}; remove cluster.controlPlane.localAPIServerPort"
    if settings.get("machine.kubelet.skipNodeRegistration"):
        yield "Kiln waits for every node to register; remove machine.kubelet.skipNodeRegistration"


def _firewall(spec: NodeSpec, config: MachineConfig) -> Iterator[str]:
    if config.settings.get("NetworkDefaultActionConfig.ingress") != "block":
        return
    selectors = [each["portSelector"] for each in config.documents if each.get("kind") == "NetworkRuleConfig"]
    ranges = [str(ports).split("-") for each in selectors if each["protocol"] == "tcp" for ports in each["ports"]]
    for port in (PORT, API_PORT) if spec.role is Role.CONTROL_PLANE else (PORT,):
        if not any(int(ends[0]) <= port <= int(ends[-1]) for ends in ranges):
            yield f"the firewall would lock Kiln out; add a NetworkRuleConfig that lets the controller reach TCP {port}"


def _unfit_for_a_new_node(spec: NodeSpec, config: MachineConfig, patches: Patches) -> Iterator[str]:
    settings = config.settings
    if settings.get("machine.install.extraKernelArgs") and not reads_kernel_args(spec, config):
        yield "machine.install.extraKernelArgs does nothing beside the UKI's command line; use talos_kernel_args"
    disk = patches.last("machine.install.disk")
    if not installs(spec) and (disk not in (None, f"{device_prefix(spec)}a") or config.disk_selector):
        yield "a disk image stays on the root disk, whichever machine.install chooses; remove the choice"
    if not (settings.get("machine.network.hostname") or settings.get("HostnameConfig.hostname")):
        yield f"the config has lost its hostname, and Kiln looks for {spec.hostname}; keep the HostnameConfig"


def _without_effect(spec: NodeSpec, config: MachineConfig, patches: Patches) -> Iterator[str]:
    if spec.role is Role.WORKER:
        if patches.sets("machine.nodeTaints"):
            yield "Kubernetes lets no worker change its own taints; use node_taints in place of machine.nodeTaints"
        for path in config.settings:
            if (label := path.removeprefix("machine.nodeLabels.")) != path and not may_set_label(label):
                yield f"Kubernetes lets no worker give itself the label {label}; put it in node_labels"
    for nic in spec.nics:
        alias = f"nic-{nic.name}"
        aliases = [each for each in config.documents if each.get("kind") == "LinkAliasConfig"]
        first, *later = [each["name"] for each in aliases if str(nic.mac) in str(each["selector"]).lower()] or [alias]
        for name in later:
            yield f"LinkAliasConfig {name} does nothing, as a link has one alias; call that link {first}"


def _stacked(spec: NodeSpec, config: MachineConfig, patches: Patches) -> Iterator[str]:
    titles = set(map(title, config.documents))
    said = list(links(patches, spec.nics))
    for link in said:
        for nic in link.nics:
            name = nic.vlan_interface if nic.guest_vlan else f"nic-{nic.name}"
            variable, meant = nic_variable(spec, nic, "ip"), f"{link.place} adds to Kiln's own settings for {name}"
            if link.is_static and f"DHCPv4Config {name}" in titles:
                yield f"{meant}, so it keeps its DHCP lease too; give the address as {variable}"
            elif link.dhcp and nic.ip in nic.static:
                yield f"{meant}, so it keeps {nic.ip} too; set {variable} to dhcp"
            elif link.place == INTERFACES and link.addresses and nic.static:
                yield f"{meant}, and replaces none; leave addresses and routes to {variable} and its like"
            elif link.gateways and (nic.gateway or nic.gateway6) and _has_two_gateways(config, name, link.gateways):
                yield f"{meant}, so it has two default routes; give the one as {nic_variable(spec, nic, 'gateway')}"
    masters = [each for each in config.documents if each.get("kind") in ("BondConfig", "BridgeConfig")]
    masters += [
        {"kind": INTERFACES, "name": entry.get("interface"), "links": entry[kind].get("interfaces")}
        for entry in maps(config.settings.get(INTERFACES))
        for kind in ("bond", "bridge")
        if entry.get(kind)
    ]
    for master in masters:
        for nic in (nic for name in master.get("links") or () for nic in named(name, spec.nics) if nic.ip != "none"):
            advice = f"set {nic_variable(spec, nic, 'ip')} to none, and let Kiln reach the node through another NIC"
            yield f"{title(master)} takes in nic-{nic.name}, whose own address then stops working; {advice}"
    if spec.address and f"{spec.address}/" not in config.text:
        yield f"the config has lost the address {spec.address}, at which Kiln reaches the node; change vm_ip instead"


def _has_two_gateways(config: MachineConfig, name: str, theirs: tuple[tuple[str, object], ...]) -> bool:
    routes = maps(config.settings.get(f"LinkConfig {name}.routes") or config.settings.get(f"VLANConfig {name}.routes"))
    ours = {route["gateway"] for route in routes if "destination" not in route and "metric" in route}
    return any(a != b and (":" in a) == (":" in b) for a in ours for b, metric in theirs if metric is None)

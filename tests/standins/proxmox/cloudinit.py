"""The content of Proxmox's own cloud-init drive."""

import hashlib
from urllib.parse import unquote

import yaml

from . import properties
from .errors import ApiError

PARTS = {"user": "user-data", "network": "network-config", "meta": "meta-data", "vendor": "vendor-data"}


def regenerate(vm):
    if not any(map(properties.is_cloudinit, vm.drives().values())):
        return
    custom = {part: _read(vm, volid) for part, volid in properties.parse(vm.config.get("cicustom", "")).items()}
    parts = {"user": _user_data(vm.config), "network": _network_config(vm), "vendor": b"", **custom}
    parts.setdefault("meta", f"instance-id: {hashlib.sha1(parts['user'] + parts['network']).hexdigest()}\n".encode())
    if sum(map(len, parts.values())) > 3 << 20:
        raise ApiError("Cloud-Init sum of snippets too big (> 3 MiB)")
    vm.cloudinit = {PARTS[part]: content for part, content in parts.items()}


def _read(vm, volid):
    if ":snippets/" not in volid:
        raise ApiError(f"{volid} is not in the snippets directory")
    path = vm.node.file(volid)
    if not path.exists():
        raise ApiError(f"volume '{volid}' does not exist")
    if path.stat().st_size > 1 << 20:
        raise ApiError(f"file '{path}' too long - aborting")
    return path.read_bytes()


def _user_data(config):
    name = config.get("name", "")
    fqdn = f"{name}.{config['searchdomain']}" if "searchdomain" in config and "." not in name else name
    data = {"hostname": name.partition(".")[0], "manage_etc_hosts": True, "fqdn": fqdn, "chpasswd": {"expire": False}}
    data |= {"disable_root": False} if config.get("ciuser") == "root" else {"users": ["default"]}
    if "ciuser" in config:
        data["user"] = config["ciuser"]
    if "cipassword" in config:
        data["password"] = config["cipassword"]
    if "sshkeys" in config:
        data["ssh_authorized_keys"] = unquote(config["sshkeys"]).splitlines()
    if config.get("ciupgrade") != "0":
        data["package_upgrade"] = True
    return b"#cloud-config\n" + yaml.safe_dump(data).encode()


def _network_config(vm):
    interfaces = []
    for key, net in vm.nets().items():
        if ip := properties.parse(vm.config.get(f"ipconfig{key[3:]}", "")):
            static = {"type": "static", "address": ip.get("ip"), **({"gateway": ip["gw"]} if "gw" in ip else {})}
            subnets = [{"type": "dhcp4"} if ip.get("ip", "dhcp") == "dhcp" else static]
            mac = net["macaddr"].lower()
            interfaces.append({"type": "physical", "name": f"eth{key[3:]}", "mac_address": mac, "subnets": subnets})
    dns = {"address": vm.config.get("nameserver", "").split(), "search": vm.config.get("searchdomain", "").split()}
    if any(dns.values()):
        interfaces.append({"type": "nameserver", **dns})
    return yaml.safe_dump({"version": 1, "config": interfaces}).encode()

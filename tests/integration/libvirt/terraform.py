"""VMs made without Kiln, on a real libvirtd, in the shapes that the Terraform provider dmacvicar/libvirt gives them.

| | 0.8 | 0.9, as in its examples |
|---|---|---|
| Machine | i440fx, with QEMU's default CPU | q35 |
| Seed | an IDE CD-ROM, by path | a SATA CD-ROM, by volume |
| Console | SPICE | VNC |
| Also | the agent's channel, an RNG and a serial console | |
"""

import hashlib
import io
import json
from ipaddress import ip_network
from xml.etree import ElementTree

import pycdlib

QEMU = "{http://libvirt.org/schemas/domain/qemu/1.0}"


def element(tag, /, *content, **attributes):
    made = ElementTree.Element(tag, {key: str(value) for key, value in attributes.items()})
    for item in content:
        if isinstance(item, ElementTree.Element):
            made.append(item)
        else:
            made.text = str(item)
    return made


def mac_of(name, index=0):
    return "52:54:00:" + hashlib.sha256(f"{name}/{index}".encode()).digest()[:3].hex(":")


class Terraform:
    """Makes a pool, a NAT network and the volume `base.qcow2` at once, and a VM for each call of `domain`."""

    def __init__(self, hypervisor, image, *, pool="terraform", network="k8snet", cidr="192.168.160.0/24"):
        self.hypervisor = hypervisor
        self.pool, self.network = pool, network
        self.folder = f"/var/lib/libvirt/images/{pool}"
        self._virsh("pool-define", element("pool", element("name", pool), _target(self.folder), type="dir"))
        for command in ("pool-build", "pool-start", "pool-autostart"):
            hypervisor.virsh(command, pool)
        self.add_network(network, cidr)
        self.base = self.upload("base.qcow2", image.read_bytes())

    def add_network(self, name, cidr):
        """Its DHCP range is the whole subnet."""
        subnet = ip_network(cidr)
        dhcp = element("dhcp", element("range", start=subnet[2], end=subnet[-2]))
        definition = element(
            "network",
            element("name", name),
            element("forward", element("nat", element("port", start=1024, end=65535)), mode="nat"),
            element("bridge", stp="on"),
            element("domain", name=f"{name}.local"),
            element("dns", enable="yes"),
            element("ip", dhcp, family="ipv4", address=subnet[1], prefix=subnet.prefixlen),
        )
        self._virsh("net-define", definition)
        self.hypervisor.virsh("net-start", name)
        self.hypervisor.virsh("net-autostart", name)

    def volume(self, name, size, *, format="qcow2", base=None):
        """Return its path. `size` is in bytes."""
        target = element("target", element("format", type=format), element("permissions", element("mode", "644")))
        definition = element("volume", element("name", name), element("capacity", size, unit="bytes"), target)
        if base:
            definition.append(element("backingStore", element("path", base), element("format", type="qcow2")))
        self._virsh("vol-create", definition, self.pool)
        return f"{self.folder}/{name}"

    def upload(self, name, content):
        path = self.hypervisor.path(f"{self.folder}/{name}")
        path.write_bytes(content)
        path.chmod(0o644)
        self.hypervisor.virsh("pool-refresh", self.pool)
        return f"{self.folder}/{name}"

    def domain(
        self,
        name,
        *,
        version="0.8",
        address=None,
        user_data=None,
        network_config=None,
        meta_data=None,
        seed=None,
        ignition=None,
        memory=128,
        cpus=1,
        disk=2**30,
        data_disks=(),
        by_path=False,
        networks=None,
        running=True,
        xslt=None,
    ):
        """Make a VM, and return its first MAC, which is `mac_of(name)`.

        `address` is reserved for it in DHCP. `user_data`, `network_config` and `meta_data` make it a seed; `seed` is
        the path of one that exists. They and `ignition` are text or data. `memory` is in MiB, and `disk` and each of
        `data_disks` in bytes. `by_path` gives disks of type `file`. `xslt` may edit the domain's element.
        """
        old = version == "0.8"
        paths = [self.volume(f"{name}.qcow2", disk, base=self.base)]
        paths += [self.volume(f"{name}-data{index}.qcow2", size) for index, size in enumerate(data_disks)]
        devices = element("devices")
        for letter, path in zip("abcdefgh", paths, strict=False):
            devices.append(self._disk(path, "disk", "qcow2", f"vd{letter}", "virtio", by_path))
        if user_data is not None:
            seed = self.seed(name, user_data, network_config, meta_data)
        if seed and old:
            devices.append(self._disk(seed, "cdrom", "raw", "hdd", "ide", by_path=True))
            devices[-1].append(element("serial", "cloudinit"))
        elif seed:
            devices.append(self._disk(seed, "cdrom", "raw", "sda", "sata", by_path))
        for index, network in enumerate(networks or [self.network]):
            parts = element("mac", address=mac_of(name, index).upper()), element("source", network=network)
            devices.append(element("interface", *parts, element("model", type="virtio"), type="network"))
        devices.extend(self._old_devices() if old else [element("graphics", type="vnc", listen="127.0.0.1")])
        root = element(
            "domain",
            element("name", name),
            element("memory", memory, unit="MiB"),
            element("vcpu", cpus),
            element("os", element("type", "hvm", arch="x86_64", machine="pc" if old else "q35")),
            element("features", *map(element, ("pae", "acpi", "apic") if old else ("acpi",))),
            devices,
            type="qemu",
        )
        if ignition is not None:
            path = self.upload(f"{name}.ign", _text(ignition).encode())
            words = ("-fw_cfg", f"name=opt/com.coreos/config,file={path}")
            root.append(element(f"{QEMU}commandline", *(element(f"{QEMU}arg", value=word) for word in words)))
        if xslt:
            xslt(root)
        if address:
            host = ElementTree.tostring(element("host", mac=mac_of(name), name=name, ip=address), encoding="unicode")
            network = (networks or [self.network])[0]
            self.hypervisor.virsh("net-update", network, "add-last", "ip-dhcp-host", host, "--live", "--config")
        self._virsh("define", root)
        if running:
            self.hypervisor.virsh("start", name)
        return mac_of(name)

    def seed(self, name, user_data, network_config=None, meta_data=None):
        """Return the path of a new NoCloud ISO."""
        files = {
            "user-data": user_data if isinstance(user_data, str) else f"#cloud-config\n{_text(user_data)}",
            "meta-data": _text({"instance-id": name, "local-hostname": name} if meta_data is None else meta_data),
            "network-config": _text(network_config or ""),
        }
        iso, image = pycdlib.PyCdlib(), io.BytesIO()
        iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
        for file, text in files.items():
            short, content = f"/{file[:8].upper().replace('-', '_')}.;1", text.encode()
            iso.add_fp(io.BytesIO(content), len(content), short, rr_name=file, joliet_path=f"/{file}")
        iso.write_fp(image)
        return self.upload(f"{name}-init.iso", image.getvalue())

    def _disk(self, path, device, format, target, bus, by_path):
        source = {"file": path} if by_path else {"pool": self.pool, "volume": path.rpartition("/")[2]}
        return element(
            "disk",
            element("driver", name="qemu", type=format),
            element("source", **source),
            element("target", dev=target, bus=bus),
            type="file" if by_path else "volume",
            device=device,
        )

    def _old_devices(self):
        # Some builds of QEMU lack SPICE, and their users ask for VNC.
        console = "spice" if "<value>spice</value>" in self.hypervisor.virsh("domcapabilities") else "vnc"
        return [
            element("graphics", type=console, autoport="yes"),
            element("channel", element("target", type="virtio", name="org.qemu.guest_agent.0"), type="unix"),
            element("rng", element("backend", "/dev/urandom", model="random"), model="virtio"),
            element("console", element("target", type="serial", port=0), type="pty"),
        ]

    def _virsh(self, command, definition, *before):
        self.hypervisor.path("/run/terraform.xml").write_bytes(ElementTree.tostring(definition))
        self.hypervisor.virsh(command, *before, "/run/terraform.xml")


def _target(folder):
    return element("target", element("path", folder))


def _text(document):
    return document if isinstance(document, str) else json.dumps(document)

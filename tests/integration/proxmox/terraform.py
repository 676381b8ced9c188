"""VMs as Terraform's providers bpg/proxmox and Telmate/proxmox make them: through the API, and without Kiln.

    terraform = Terraform(pve)
    login = cloud_init("10.8.0.11/24", "10.8.0.1", user="ops", keys=[public_key])
    terraform.bpg_imported(101, "server", **login)
    terraform.telmate_clone(102, "agent", terraform.template(), **login | {"ipconfig0": "ip=dhcp"})

Keywords are VM options as the API takes them, and None leaves one out. Each VM is started unless `started=False`, and
with that its stand-in guest.
"""

from urllib.parse import quote

from tests.standins.proxmox import access, properties

CLOUD_IMAGE = "import/cloud.qcow2"
# bpg spells out every default.
BPG_DISK = "aio=io_uring,backup=1,cache=none,discard=ignore,iothread=0,replicate=1,ssd=0"
BPG_NIC = "model=virtio,bridge=vmbr0,firewall=0"
_BPG = {
    "acpi": 1,
    "agent": "enabled=1,fstrim_cloned_disks=0,type=virtio",
    "balloon": 0,
    "bios": "seabios",
    "cores": 2,
    "cpu": "cputype=x86-64-v2-AES",
    "keyboard": "en-us",
    "memory": 2048,
    "net0": BPG_NIC,
    "numa": 0,
    "onboot": 1,
    "ostype": "l26",
    "protection": 0,
    "scsihw": "virtio-scsi-pci",
    "sockets": 1,
    "tablet": 1,
    "tags": "k8s;terraform",
}
_TELMATE = {
    "agent": 1,
    "balloon": 0,
    "bios": "seabios",
    "boot": "order=scsi0",
    "cores": 2,
    "cpu": "host",
    "description": "Managed by Terraform.",
    "hotplug": "network,disk,usb",
    "kvm": 1,
    "memory": 2048,
    "net0": "virtio,bridge=vmbr0",
    "numa": 0,
    "onboot": 0,
    "protection": 0,
    "scsihw": "virtio-scsi-single",
    "sockets": 1,
    "tablet": 1,
}


def cloud_init(address="dhcp", gateway=None, *, user=None, keys=(), password=None, dns=(), search=None):
    """The options from which Proxmox generates first-boot data."""
    return {
        "ipconfig0": f"gw={gateway},ip={address}" if gateway else f"ip={address}",
        "ciuser": user,
        "cipassword": password,
        "sshkeys": quote("".join(f"{key.strip()}\n" for key in keys), safe="") or None,
        "nameserver": " ".join(dns) or None,
        "searchdomain": search,
        "ciupgrade": 0,  # No guest here has a mirror.
    }


class Terraform:
    def __init__(self, pve):
        self.pve = pve
        self._token = pve.add_token("terraform@pve!provider", {"/": access.administrator(pve.major)})

    def template(self, vmid=9000, name="debian-cloud", *, node="pve1", storage="local-lvm", **options):
        """As Proxmox's manual makes one from a cloud image."""
        defaults = {
            "scsi0": f"{storage}:0,import-from={self._image(node)}",
            "ide2": f"{storage}:cloudinit",
            "net0": "virtio,bridge=vmbr0",
            "scsihw": "virtio-scsi-pci",
            "boot": "order=scsi0",
            "serial0": "socket",
            "vga": "serial0",
        }
        self._send("POST", f"/nodes/{node}/qemu", vmid=vmid, name=name, **defaults | options)
        self._send("POST", f"/nodes/{node}/qemu/{vmid}/template")
        return self.pve.vms[vmid]

    def bpg_imported(self, vmid, name, *, node="pve1", storage="local-lvm", slot="virtio0", size="20G", **options):
        """A `disk` with `import_from`, and an `initialization` block."""
        tuning = BPG_DISK.replace(",ssd=0", "") if slot.startswith("virtio") else BPG_DISK
        disk = f"file={storage}:0,{tuning},import-from={self._image(node)}"
        own = {slot: disk, "ide2": f"file={storage}:cloudinit,media=cdrom", "boot": f"order={slot};net0"}
        return self._create(vmid, name, node, (slot, size), **own | options)

    def bpg_installer(self, vmid, name, iso, *, node="pve1", storage="local-lvm", size=20, **options):
        """A blank disk and a `cdrom`, on UEFI. `iso` is a volume that exists."""
        own = {
            "bios": "ovmf",
            "machine": "q35",
            "efidisk0": f"file={storage}:1,format=raw,efitype=4m,pre-enrolled-keys=0",
            "scsi0": f"file={storage}:{size},{BPG_DISK}",
            "ide3": f"file={iso},media=cdrom",
            "boot": "order=scsi0;ide3",
            "vga": "memory=16,type=std",
        }
        return self._create(vmid, name, node, None, **own | options)

    def bpg_clone(self, vmid, name, template, *, full=True, size="20G", **options):
        """A `clone` block. What the resource does not set stays as the template has it."""
        kept = {key: _BPG[key] for key in ("agent", "balloon", "cores", "cpu", "memory", "net0", "onboot", "tags")}
        return self._clone(vmid, name, template, full, size, BPG_DISK, **kept | options)

    def telmate_clone(self, vmid, name, template, *, full=True, size="20G", **options):
        """A `proxmox_vm_qemu` with `clone`."""
        return self._clone(vmid, name, template, full, size, "replicate=0", **_TELMATE | options)

    def snippet(self, name, text, node="pve1"):
        """The providers write these over SSH. Give the volume as in `cicustom=f"user={volume}"`."""
        self.pve.add_file(f"local:snippets/{name}", text.encode(), node)
        return f"local:snippets/{name}"

    def _image(self, node):
        header = b"QFI\xfb\0\0\0\3" + bytes(16) + (3 << 30).to_bytes(8, "big")
        self.pve.add_file(f"local:{CLOUD_IMAGE}", header, node)
        return f"local:{CLOUD_IMAGE}"

    def _create(self, vmid, name, node, resize, *, started=True, **options):
        self._send("POST", f"/nodes/{node}/qemu", vmid=vmid, name=name, **_BPG | options)
        return self._finish(self.pve.vms[vmid], resize, started)

    def _clone(self, vmid, name, template, full, size, disk_options, *, node=None, started=True, **options):
        source = f"/nodes/{template.node.name}/qemu/{template.vmid}"
        self._send("POST", f"{source}/clone", newid=vmid, name=name, full=int(full), target=node)
        vm = self.pve.vms[vmid]
        root = vm.boot_order()[0]
        disk = f"{properties.parse_drive(vm.config[root])['file']},{disk_options}"
        self._send("POST", f"/nodes/{vm.node.name}/qemu/{vmid}/config", **{root: disk} | options)
        return self._finish(vm, (root, size), started)

    def _finish(self, vm, resize, started):
        path = f"/nodes/{vm.node.name}/qemu/{vm.vmid}"
        if resize:
            self._send("PUT", f"{path}/resize", disk=resize[0], size=resize[1])
        if started:
            self._send("POST", f"{path}/status/start")
        return vm

    def _send(self, method, path, **parameters):
        given = {key: str(value) for key, value in parameters.items() if value is not None}
        self.pve.call(self._token, method, path, given)

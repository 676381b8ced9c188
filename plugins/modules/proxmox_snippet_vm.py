#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: proxmox_snippet_vm
short_description: Manage Proxmox VE virtual machines and their first-boot data
description:
  - Makes a VM from a cloud image, a template or an installer ISO, gives it its first-boot data, and keeps it as
    described. What is not given is left as it is, and so is whatever someone else attached.
  - A change that a running VM cannot take is stored as pending, and reported as needing a restart.
  - The API is called from the controller. The task's connection is opened only to write snippets.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.proxmox
  - kiln.cluster.proxmox.owner
attributes:
  action:
    description: Has an action plugin, so the libraries are needed on the controller only.
    support: full
requirements:
  - pycdlib, for a seed that is delivered as an ISO
options:
  node:
    description: The node on which VMs are created.
    type: str
    required: true
  owner_tag:
    description: The tag that every VM gets, by which it is known even while its node is offline.
    type: str
    default: kiln
  file_storage:
    description: The storage for seeds.
    type: str
    default: local
  storage_concurrency:
    description: How many VMs may be creating disks on one storage at a time.
    type: int
    default: 4
  reserved_vmids:
    description: Ids that are never picked for a VM without O(vmid).
    type: list
    elements: int
    default: []
  unrelated_vmids:
    description:
      - VMs on offline nodes that are known to be none of these.
      - Proxmox hides such a VM's name, so any other that has O(owner_tag) keeps new VMs from being created.
    type: list
    elements: int
    default: []
  name:
    description: The VM's name. It is looked for on every node, so a VM that was migrated is changed where it is.
    type: str
  vmid: &vmid
    description: The VM's id; the next free one unless given. With it, O(name) renames the VM.
    type: int
  state: &state
    description:
      - V(running), the default, and V(stopped) also set the power state, and V(present) leaves it alone.
      - V(restarted) shuts the VM down and starts it, so that pending changes take effect.
      - V(staged) only delivers the seed for O(generation), ahead of a rebuild.
      - V(absent) deletes the VM with its disks and seed. It fails while a disk that someone else added would go too.
      - V(adopted) only tags and marks the existing VM with O(vmid) and O(name), and notes which of its disks, NICs
        and devices the given ones are. Its own first-boot data and boot order stay until O(generation) is raised.
      - V(released) only takes the tag and the mark off.
    type: str
    choices: [running, stopped, restarted, present, staged, absent, adopted, released]
  image: &image
    description:
      - The volume that the root disk is a copy of, such as V(local:import/debian.qcow2).
      - Of several that a wildcard matches, the newest is taken. See M(kiln.cluster.proxmox_image).
    type: str
  template: &template
    description:
      - The name or id of a template to clone.
      - It may be on another node if its disks are on shared storage. Of several with the name, the one on O(node) is
        taken.
    type: str
  full_clone: &full_clone
    description: Copy the template's disks to the root disk's storage, instead of linking to them.
    type: bool
  iso: &iso
    description:
      - An installer, such as V(local:iso/talos.iso). The root disk is blank, and comes first in the boot order.
    type: str
  generation: &generation
    description:
      - Raising this number destroys the root disk and makes a new one from O(image), O(template) or O(iso). The VM and
        its other disks stay.
      - Nothing else replaces a root disk. A new VM's is 0 unless given.
    type: int
  description: &description
    description: The notes. The ownership mark follows them, in a comment that the web interface hides.
    type: str
  tags: &tags
    description: Tags. Those that someone else added stay.
    type: list
    elements: str
  pool: &pool
    description: The resource pool, which must exist.
    type: str
  onboot: &onboot
    description: Whether the VM starts with its node.
    type: bool
  agent: &agent
    description: Whether the VM has a channel for the QEMU guest agent.
    type: bool
  bios: &bios
    description: The firmware. V(ovmf) adds an EFI disk beside the root disk.
    type: str
    choices: [seabios, ovmf]
  secure_boot: &secure_boot
    description: Whether a new EFI disk has the vendors' keys enrolled.
    type: bool
  tpm: &tpm
    description: Add a TPM 2.0. It is never removed, since it may hold keys.
    type: bool
  machine: &machine
    description: The machine type, such as V(q35).
    type: str
  cpu_type: &cpu_type
    description: The CPU model. A VM that is no clone starts with V(host).
    type: str
  cpu_flags: &cpu_flags
    description: Flags such as V(+aes) and V(-pcid).
    type: list
    elements: str
  sockets: &sockets
    description: CPU sockets.
    type: int
  cores: &cores
    description: Cores per socket.
    type: int
  memory: &memory
    description: Such as V(2G); a bare number is MiB.
    type: str
  scsi_controller: &scsi_controller
    description: Proxmox's C(scsihw). A VM that is no clone starts with V(virtio-scsi-pci).
    type: str
  serial_console: &serial_console
    description: Whether there is a serial port for C(qm terminal). A VM that is no clone starts with one.
    type: bool
  display: &display
    description: Proxmox's C(vga), such as V(std) or V(serial0).
    type: str
  root_disk: &root_disk
    description: The disk that the VM boots from. Required for a new VM that is no clone.
    type: dict
    suboptions: &disk
      storage:
        description: The storage of a new disk. A linked clone's disk stays on its template's.
        type: str
      size:
        description: Such as V(20G); a bare number is GiB. A disk grows, also while the VM runs, and never shrinks.
        type: str
      format:
        description: The format of a new disk. The default is the storage's.
        type: str
        choices: [raw, qcow2, vmdk]
      bus:
        description: The bus of a new disk, V(scsi) unless given.
        type: str
        choices: [scsi, virtio, sata]
      cache:
        description: The host's cache mode.
        type: str
        default: none
        choices: [none, writethrough, writeback, unsafe, directsync]
      discard:
        description: Whether the guest's TRIM frees space on the storage.
        type: bool
        default: true
      ssd:
        description: Whether the guest sees an SSD. The V(virtio) bus cannot show that.
        type: bool
        default: false
      backup:
        description: Whether Proxmox's backups include the disk.
        type: bool
        default: true
      iothread:
        description: Whether its I/O has a thread of its own. On SCSI, the controller becomes V(virtio-scsi-single).
        type: bool
      wwn:
        description: The World Wide Name of a SCSI or SATA disk, such as V(0x5000c50015ea71ad).
        type: str
  disks: &disks
    description: More disks. One that leaves the list stays on the VM.
    type: list
    elements: dict
    suboptions:
      name:
        description: Identifies the disk, and is its serial number in the guest.
        type: str
        required: true
      state:
        description: V(absent) destroys the disk and its data.
        type: str
        default: present
        choices: [present, absent]
      <<: *disk
  nics: &nics
    description: Network cards. One that leaves the list is removed; those that someone else added stay.
    type: list
    elements: dict
    suboptions:
      name:
        description:
          - Identifies the NIC, so that it keeps its slot and MAC as others come and go. The default is its position.
        type: str
      bridge:
        description: A bridge or an SDN VNet.
        type: str
        required: true
      model:
        description: The emulated card.
        type: str
        default: virtio
        choices: [virtio, e1000, e1000e, rtl8139, vmxnet3]
      mac:
        description: The MAC address. Unless it is given, Proxmox picks one and it is kept.
        type: str
      vlan:
        description: The VLAN tag.
        type: int
      mtu:
        description: The MTU.
        type: int
      queues:
        description: The queues of a virtio NIC.
        type: int
      firewall:
        description: Whether Proxmox's firewall applies.
        type: bool
        default: false
      ip:
        description: For the network-config that Proxmox generates, an address with its prefix or V(dhcp).
        type: str
      gateway:
        description: The IPv4 gateway, likewise.
        type: str
      ip6:
        description: An IPv6 address with its prefix, V(dhcp) or V(auto), likewise.
        type: str
      gateway6:
        description: The IPv6 gateway, likewise.
        type: str
  devices: &devices
    description: Host devices, by resource mapping. One that leaves the list is removed.
    type: list
    elements: dict
    suboptions:
      name:
        description: Identifies the device.
        type: str
        required: true
      pci:
        description: The name of a PCI mapping.
        type: str
      usb:
        description: The name of a USB mapping.
        type: str
      pcie:
        description: Whether a PCI device is on a PCI Express port, which needs the machine type V(q35).
        type: bool
      rombar:
        description: Whether the guest sees a PCI device's ROM.
        type: bool
  seed: &seed
    description:
      - First-boot data, kept on O(file_storage), rewritten when its content changes, and removed with the VM.
      - Without it, a VM that has addresses or C(ci*) options gets the data that Proxmox generates.
    type: dict
    suboptions:
      delivery:
        description:
          - V(iso) uploads a NoCloud ISO, which needs only the token.
          - V(snippets) writes C(cicustom) files with mode 0600 on the task's host, which must be O(node).
        type: str
        default: iso
        choices: [iso, snippets]
      user_data:
        description: The user-data, as text.
        type: str
        required: true
      meta_data:
        description:
          - YAML whose keys add to, or replace, the generated C(instance-id), C(hostname), C(local-hostname),
            C(provider-id), C(instance-type), C(zone) and C(region).
        type: str
      network_config:
        description: The network-config, as text.
        type: str
      vendor_data:
        description: The vendor-data, as text.
        type: str
      region:
        description: The region in meta-data, and in the provider id C(proxmox://REGION/VMID).
        type: str
        default: proxmox
  options: &options
    description:
      - Other VM options by their names in Proxmox, such as C(balloon). They win over the arguments above.
      - One that leaves the map goes back to the value that it displaced, else to the module's default, or is removed.
      - Disks and NICs cannot be made this way, nor the module's own replaced.
    type: dict
  ha: &ha
    description:
      - Whether it is a resource of the HA manager. Adding or removing it takes C(Sys.Console) on C(/).
      - However it came to be one, it is started, stopped and migrated through that manager.
    type: bool
  move: &move
    description:
      - Migrate the VM to O(node), and its disks to their storages. Without this, it is changed where it is.
      - V(offline) shuts it down first. Its own local ISOs are ejected, so give O(seed) and O(iso) to get them back.
    type: str
    choices: [online, offline]
  mark: &mark
    description: Data of your own to keep in the ownership mark.
    type: dict
  vms:
    description: Many VMs, worked on at once, instead of the options of one.
    type: list
    elements: dict
    suboptions:
      name:
        description: The VM's name.
        type: str
        required: true
      vmid: *vmid
      state: *state
      image: *image
      template: *template
      full_clone: *full_clone
      iso: *iso
      generation: *generation
      description: *description
      tags: *tags
      pool: *pool
      onboot: *onboot
      agent: *agent
      bios: *bios
      secure_boot: *secure_boot
      tpm: *tpm
      machine: *machine
      cpu_type: *cpu_type
      cpu_flags: *cpu_flags
      sockets: *sockets
      cores: *cores
      memory: *memory
      scsi_controller: *scsi_controller
      serial_console: *serial_console
      display: *display
      root_disk: *root_disk
      disks: *disks
      nics: *nics
      devices: *devices
      seed: *seed
      options: *options
      ha: *ha
      move: *move
      mark: *mark
"""

EXAMPLES = """
- name: A VM from a staged image, with nothing but a token
  kiln.cluster.proxmox_snippet_vm:
    api_url: https://pve1.example.org:8006
    api_token: "{{ vault_proxmox_token }}"
    node: pve1
    name: web
    image: local:import/debian-13.qcow2
    cores: 2
    memory: 4G
    root_disk: {storage: local-lvm, size: 20G}
    disks:
      - {name: data, storage: ceph, size: 100G, format: raw, backup: false}
    nics:
      - {bridge: vmbr0, vlan: 20}
    seed:
      user_data: "{{ lookup('ansible.builtin.file', 'user-data.yml') }}"

- name: Clones of a template, with snippets written over SSH
  kiln.cluster.proxmox_snippet_vm:
    api_url: https://pve1.example.org:8006
    api_token: "{{ vault_proxmox_token }}"
    node: pve1
    vms:
      - name: db-1
        template: debian-13
        nics:
          - {bridge: vmbr0, ip: 192.0.2.11/24, gateway: 192.0.2.1}
        seed:
          delivery: snippets
          user_data: "{{ lookup('ansible.builtin.template', 'db.yml.j2') }}"
      - name: db-0
        state: absent
  delegate_to: pve1
"""

RETURN = """
vmid:
  description: The VM's id.
  returned: for one VM, unless it never existed
  type: int
node:
  description: The node that the VM is on.
  returned: for one VM, unless it never existed
  type: str
changes:
  description: Each difference, with its kind.
  returned: for one VM
  type: list
  elements: str
  sample: ["memory: 2G -> 4G (needs a restart)"]
vms:
  description: The C(name), C(changed), C(changes), C(vmid) and C(node) of each VM.
  returned: with O(vms)
  type: list
  elements: dict
"""

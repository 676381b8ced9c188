#!/usr/bin/python
# Copyright: The Kiln maintainers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = """
module: libvirt_domain
short_description: Manage a libvirt VM
description:
  - Makes a q35 (on arm64, virt) VM with virtio devices, a logged serial console and a channel for the guest agent. It
    uses KVM where libvirt offers it, and else emulation.
  - Changes are made in place. New disks and NICs, the description, autostart and the power state apply at once; the
    rest is stored, and reported until the VM has restarted.
  - An option that is left out is left as it is. Devices that were added by hand are kept. No disk is ever deleted.
author: The Kiln maintainers (!UNKNOWN)
extends_documentation_fragment:
  - kiln.cluster.attributes
  - kiln.cluster.libvirt
  - kiln.cluster.libvirt.owner
options:
  name:
    description: The VM's name.
    type: str
  state: &state
    description: With V(present), the power state is left as it is. V(released) only takes the owner's mark off.
    type: str
    choices: [present, running, stopped, absent, released]
    default: present
  restart: &restart
    description: Shut a running VM down and start it again, so that stored changes take effect.
    type: bool
    default: false
  reset: &reset
    description: Discard the saved state and the UEFI variables, as for a new root disk.
    type: bool
    default: false
  force: &force
    description: Power the VM off at once, where it would be asked to shut down.
    type: bool
    default: false
  adopt: &adopt
    description:
      - If the VM has no mark, give it the owner's, with O(notes), and change nothing else in this call.
      - From then on, only the options that differ from the VM are written.
    type: dict
    suboptions:
      uuid: {description: "The VM's UUID, so that no namesake is taken.", type: str, required: true}
      devices:
        description:
          - Which devices the other options' names stand for. C(disk-NAME) has a path, C(nic-NAME) a MAC, and
            C(device-NAME) a PCI or USB address. The rest count as added by hand.
        type: dict
  notes: &notes
    description: Data to keep in the VM's mark.
    type: dict
  description: &description
    description: Free text.
    type: str
  arch: &arch
    description: The guest's architecture. A new VM gets the host's.
    type: str
    choices: [x86_64, aarch64]
  cpus: &cpus
    description: Virtual CPUs, in all. A new VM gets 1.
    type: int
  cpu_sockets: &cpu_sockets
    description: The sockets over which O(cpus) are divided; 1 if left out.
    type: int
  cpu_type: &cpu_type
    description: V(host), which a new VM gets, V(host-model), or a CPU model.
    type: str
  memory: &memory
    description: Such as V(2G). A bare number is MiB. A new VM gets 1G.
    type: str
  firmware: &firmware
    description: A new VM gets V(bios) where that is possible.
    type: str
    choices: [bios, uefi]
  secure_boot: &secure_boot
    description: UEFI with Secure Boot.
    type: bool
  enrolled_keys: &enrolled_keys
    description:
      - Whether Secure Boot starts with the vendors' keys, as it does if this is left out. With V(false) the firmware is
        in setup mode, for a guest that enrols its own.
      - The keys live in the UEFI variables, so a VM that has Secure Boot already takes a change only with O(reset).
    type: bool
  tpm: &tpm
    description: An emulated TPM 2.0, which needs swtpm.
    type: bool
  display: &display
    description: V(vnc) listens on the host's loopback.
    type: str
    choices: [none, vnc]
  guest_agent: &guest_agent
    description: A channel for the QEMU guest agent. A new VM gets one.
    type: bool
  autostart: &autostart
    description: Whether it starts with the host, as a new VM does.
    type: bool
  ignition: &ignition
    description: The path of an Ignition config on the hypervisor, passed through fw_cfg; empty for none.
    type: str
  disks: &disks
    description: The disks. The first is booted, and then one named V(installer). One that leaves the list is detached.
    type: list
    elements: dict
    suboptions:
      name: {description: "Its name, which is also its serial number.", type: str, required: true}
      path: {description: Its file on the hypervisor., type: str, required: true}
      device: {description: Its kind., type: str, choices: [disk, cdrom], default: disk}
      format: {description: A disk's format., type: str, choices: [qcow2, raw], default: qcow2}
      bus: {description: By default virtio; scsi for a CD-ROM., type: str, choices: [virtio, scsi, sata]}
      cache: {description: The cache mode., type: str, choices: [none, writeback, writethrough, directsync, unsafe]}
      discard: {description: Whether the guest's trims free space., type: bool, default: true}
      ssd: {description: Whether a SCSI or SATA disk shows as solid-state., type: bool, default: false}
      iothread: {description: Whether its I/O has a thread of its own. SCSI disks share one., type: bool}
      wwn: {description: "A SCSI disk's World Wide Name, such as 0x5000c50015ea71ad.", type: str}
  nics: &nics
    description: The NICs, each on a network or a bridge.
    type: list
    elements: dict
    suboptions:
      name: {description: "Its name, by which it keeps its slot.", type: str, required: true}
      network: {description: A libvirt network., type: str}
      bridge: {description: A bridge of the host., type: str}
      mac: {description: Its MAC address., type: str}
      model: {description: Its model., type: str, default: virtio}
      vlan: {description: A VLAN that the host tags for it. A Linux bridge needs libvirt 11 for this., type: int}
      mtu: {description: Its MTU., type: int}
      queues: {description: The queues of a virtio NIC., type: int}
  devices: &devices
    description: Host devices to pass through.
    type: list
    elements: dict
    suboptions:
      name: {description: Its name., type: str, required: true}
      pci: {description: "A PCI address, such as 0000:01:00.0.", type: str}
      usb: {description: "A USB vendor and product, such as 046d:c52b.", type: str}
      rombar: {description: Whether the guest sees a PCI device's ROM., type: bool}
  domains:
    description: Many in one call, which is much faster than a loop. Each item takes the options above.
    type: list
    elements: dict
    suboptions:
      name: {description: As above., type: str, required: true}
      state: *state
      restart: *restart
      reset: *reset
      force: *force
      adopt: *adopt
      notes: *notes
      description: *description
      arch: *arch
      cpus: *cpus
      cpu_sockets: *cpu_sockets
      cpu_type: *cpu_type
      memory: *memory
      firmware: *firmware
      secure_boot: *secure_boot
      enrolled_keys: *enrolled_keys
      tpm: *tpm
      display: *display
      guest_agent: *guest_agent
      autostart: *autostart
      ignition: *ignition
      disks: *disks
      nics: *nics
      devices: *devices
  shutdown_timeout:
    description: Seconds that a guest gets to shut down before it is powered off.
    type: int
    default: 120
"""

EXAMPLES = """
- name: Run a VM
  kiln.cluster.libvirt_domain:
    name: web
    state: running
    cpus: 2
    memory: 2G
    disks:
      - {name: root, path: /srv/lab/web.qcow2}
      - {name: seed, path: /srv/lab/web.iso, device: cdrom}
    nics:
      - {name: lan, network: lab, mac: "52:54:00:12:34:56"}
"""

RETURN = """
changes:
  description: Each difference, with its kind.
  returned: without O(domains)
  type: list
  elements: str
domains:
  description: For each item, its C(name), C(changed) and the other values on this page.
  returned: with O(domains)
  type: list
  elements: dict
"""

from ..module_utils.libvirt.modules.libvirt_domain import MODULE

if __name__ == "__main__":
    MODULE.main()

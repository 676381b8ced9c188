<domain type="qemu">
  <name>@NAME@</name>
  <memory unit="MiB">512</memory>
  <vcpu>1</vcpu>
  <os><type machine="q35">hvm</type></os>
  <features><acpi/></features>
  <devices>
    <disk type="file" device="disk">
      <driver type="qcow2"/>
      <source file="/var/lib/libvirt/images/peers/@NAME@.qcow2"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    <disk type="file" device="cdrom">
      <source file="/var/lib/libvirt/images/peers/@NAME@.iso"/>
      <target dev="sda" bus="scsi"/>
    </disk>
    <controller type="scsi" model="virtio-scsi"/>
    <interface type="network"><source network="peers"/><model type="virtio"/></interface>
    <serial type="pty"/>
  </devices>
</domain>

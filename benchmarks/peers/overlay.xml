<volume>
  <name>@NAME@.qcow2</name>
  <capacity unit="G">10</capacity>
  <allocation>0</allocation>
  <target><format type="qcow2"/></target>
  <backingStore><path>/var/lib/libvirt/images/peers/base.qcow2</path><format type="qcow2"/></backingStore>
</volume>

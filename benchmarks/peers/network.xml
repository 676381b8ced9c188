<network>
  <name>peers</name>
  <forward mode="nat"/>
  <ip address="10.20.0.1" prefix="20">
    <dhcp><range start="10.20.15.1" end="10.20.15.254"/></dhcp>
  </ip>
</network>

---
cluster_name: flatcar
vm_image: flatcar-stable
vm_network: flatcar
libvirt_networks:
  flatcar:
    cidr: 192.168.160.0/24
    domain: k8s.internal
    local_only: true

# vm_ssh_keys: ~/.ssh/id_ed25519.pub
vm_ignition:
  storage:
    files:
      # Flatcar fetches its updates, and leaves the reboots to you.
      - path: /etc/flatcar/update.conf
        overwrite: true
        mode: 420
        contents: {source: "data:,REBOOT_STRATEGY=off%0A"}

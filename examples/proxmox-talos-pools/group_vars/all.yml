---
cluster_name: zones
cluster_distribution: talos

# The version and extensions of the template's image.
talos_version: v1.12.11
talos_extensions: [siderolabs/qemu-guest-agent]

vm_image: {template: talos}
vm_disk: 32G
vm_nics:
  public: {bridge: vmbr0, ip: none, ip6: auto}
  private: {bridge: vmbr1, ip: "{{ private_ip }}", gateway: 172.16.0.1}

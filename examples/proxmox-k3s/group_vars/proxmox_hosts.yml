---
proxmox_api_url: https://pve1.example.org:8006
proxmox_api_token: "{{ lookup('ansible.builtin.env', 'PROXMOX_API_TOKEN') }}"
# With Proxmox's own certificate, the first run stops and prints the proxmox_fingerprint to put here.

proxmox_storage: local-lvm
proxmox_file_storage: local # Needs the content types iso and import.

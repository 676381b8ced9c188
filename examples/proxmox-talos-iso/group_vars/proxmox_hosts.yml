---
proxmox_api_url: https://pve-1.example.com:8006
proxmox_api_token: "{{ lookup('env', 'PROXMOX_API_TOKEN') }}"
proxmox_storage: local-lvm
proxmox_file_storage: local

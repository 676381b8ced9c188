from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = """
options:
  api_url:
    description:
      - The address of any node of the Proxmox cluster, such as V(https://pve1.example.org:8006).
      - A bare host name means port 8006. Can also be set by E(PROXMOX_API_URL).
    type: str
    required: true
  api_token:
    description: An API token, as V(user@realm!name=secret). Can also be set by E(PROXMOX_API_TOKEN).
    type: str
    required: true
  ca_file:
    description: The CA to trust instead of the system's, such as a copy of C(/etc/pve/pve-root-ca.pem).
    type: path
  fingerprint:
    description: The SHA-256 fingerprint of the one certificate to trust. It takes the place of a CA.
    type: str
  validate_certs:
    description: Whether to verify the certificate. O(fingerprint) is checked regardless.
    type: bool
    default: true
  task_timeout:
    description: How many seconds to wait for each Proxmox task.
    type: int
    default: 1800
requirements:
  - proxmoxer
  - requests
"""

    OWNER = """
options:
  owner:
    description: Whose mark to put on what is made. Nothing that lacks this owner's mark is changed or deleted.
    type: str
    default: standalone
"""

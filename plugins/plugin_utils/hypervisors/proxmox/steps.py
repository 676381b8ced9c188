"""The steps on a Proxmox VE node."""

from __future__ import annotations

from ...providers.table import Phase, Step


class ProxmoxStep(Step):
    SURVEY = "survey", Phase.SURVEY, "proxmox_info"
    BRIDGES = "bridges", Phase.BRIDGES, "proxmox_bridge", "interfaces"
    IMAGES = "images", Phase.IMAGES, "proxmox_image", "images"
    VMS = "vms", Phase.VMS, "proxmox_snippet_vm", "vms", "owner_tag", "file_storage", "unrelated_vmids"
    # The same, over SSH.
    SNIPPET_VMS = "snippet_vms", Phase.VMS, "proxmox_snippet_vm", "vms", "owner_tag", "file_storage", "unrelated_vmids"
    LEFTOVER_FILES = "leftover_files", Phase.LEFTOVERS, "proxmox_image", "images"
    LEFTOVER_BRIDGES = "leftover_bridges", Phase.LEFTOVERS, "proxmox_bridge", "interfaces"
    GUESTS = "guests", Phase.GUESTS, "proxmox_guest_info"

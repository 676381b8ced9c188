"""The steps on a libvirt hypervisor."""

from __future__ import annotations

from ...providers.table import Phase, Step


class LibvirtStep(Step):
    SURVEY = "survey", Phase.SURVEY, "libvirt_info"
    FACTS = "facts", Phase.SETUP, "ansible.builtin.setup"
    REPOSITORIES = "repositories", Phase.SETUP, "ansible.builtin.command"
    PACKAGES = "packages", Phase.SETUP, "ansible.builtin.command"
    SERVICES = "services", Phase.SETUP, "ansible.builtin.command"
    START_POOLS = "pool", Phase.SETUP, "libvirt_pool"
    SURVEY_AGAIN = "survey again", Phase.SETUP, "libvirt_info"
    POOLS = "pools", Phase.POOLS, "libvirt_pool", "pools", "owner"
    NETWORKS = "networks", Phase.NETWORKS, "libvirt_network", "networks", "owner"
    IMAGES = "images", Phase.IMAGES, "libvirt_base_image", "images", "owner", "proxy"
    FALSE_STARTS = "false starts", Phase.VMS, "libvirt_overlay_volume", "volumes"  # What an interrupted run began.
    DISKS = "disks", Phase.VMS, "libvirt_overlay_volume", "volumes"
    SEEDS = "seeds", Phase.VMS, "cloudinit_seed", "seeds"
    IGNITION = "ignition", Phase.VMS, "libvirt_file_volume", "volumes"
    DOMAINS = "domains", Phase.VMS, "libvirt_domain", "domains", "owner", "shutdown_timeout"
    MOVES = "moves", Phase.VMS, "libvirt_move", "moves", "owner"
    OLD_DISKS = "old disks", Phase.LEFTOVERS, "libvirt_overlay_volume", "volumes", "in_use"
    # Only an adopted VM's mark knows its volumes, so it forgets them, or goes, after they have gone.
    ADOPTED_DOMAINS = "adopted domains", Phase.LEFTOVERS, "libvirt_domain", "domains", "owner"
    OLD_IMAGES = "old images", Phase.LEFTOVERS, "libvirt_base_image", "images", "owner", "in_use"
    OLD_NETWORKS = "old networks", Phase.LEFTOVERS, "libvirt_network", "networks", "owner", "in_use"
    OLD_POOLS = "old pools", Phase.LEFTOVERS, "libvirt_pool", "pools", "owner", "in_use"
    GUESTS = "guests", Phase.GUESTS, "libvirt_guest_info"

"""A stateful stand-in for the API of Proxmox VE 8.4 and 9, over real HTTPS. Start at `Proxmox`."""

from .cluster import Proxmox
from .errors import ApiError

__all__ = ["ApiError", "Proxmox"]

"""The endpoints. Importing a file registers its routes."""

from . import cluster, config, lifecycle, migration, network, power, storage

__all__ = ["cluster", "config", "lifecycle", "migration", "network", "power", "storage"]

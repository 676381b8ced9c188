"""Keeps claims as tiny ISO files, which takes no privilege beyond those for seeds."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

from ....module_utils.marks import CLAIM_PREFIX
from ....module_utils.proxmox import files, tasks
from ....module_utils.proxmox.api import Api
from ....module_utils.proxmox.directory import list_files
from ...inventory.specs import HypervisorSpec
from .variables import connection, node_name

_CONTENT = b"A run of Kiln is changing the cluster in this file's name, and deletes the file when it ends.\n"
_TASK_TIMEOUT = 60


def claims_among(volumes: Iterable[str], hypervisor: HypervisorSpec) -> list[str]:
    folder = _folder(hypervisor)
    return [
        each.removeprefix(folder).removesuffix(".iso") for each in volumes if each.startswith(folder + CLAIM_PREFIX)
    ]


def exchange_claims(hypervisor: HypervisorSpec, add: Sequence[str], remove: Sequence[str]) -> list[str]:
    api, node = Api(connection(hypervisor) | {"task_timeout": _TASK_TIMEOUT}), node_name(hypervisor)

    def present() -> list[str]:
        return claims_among(list_files(api, node, hypervisor.settings["proxmox_file_storage"]), hypervisor)

    def attempt() -> list[str]:
        before = set(present())
        for name in set(add) - before:
            files.upload(api, node, f"{_folder(hypervisor)}{name}.iso", io.BytesIO(_CONTENT))
        for name in before.intersection(remove):
            files.delete(api, node, f"{_folder(hypervisor)}{name}.iso")
        return present()

    return tasks.persist(attempt, lambda: None)


def _folder(hypervisor: HypervisorSpec) -> str:
    return f"{hypervisor.settings['proxmox_file_storage']}:iso/"

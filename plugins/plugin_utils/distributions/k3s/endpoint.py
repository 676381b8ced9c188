"""The address at which agents and users reach the API."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from ....module_utils.errors import KilnError
from ...kubernetes.api import Api
from ...kubernetes.kubeconfig import api_url, converge_kubeconfig, endpoint_url
from ...model.machine import Machine
from ...nodes.waiting import wait_for
from .config import api_port
from .fleet import Fleet


def vip_url(fleet: Fleet) -> str | None:
    vip = fleet.run.cluster.vip
    return api_url(vip, api_port(fleet.run.inventory)) if vip else None


def answering_vip(fleet: Fleet, api: Api, timeout: float) -> str | None:
    """The VIP's URL, if there is one and it answers within `timeout`."""
    with suppress(KilnError):
        return wait_for_vip(fleet, api, timeout)
    return None


def wait_for_vip(fleet: Fleet, api: Api, timeout: float) -> str | None:
    if vip := fleet.run.cluster.vip:
        wait_for(f"the API at {vip}", lambda: api.check_ready(api.servers[0], vip), timeout=timeout)
    return vip_url(fleet)


def write_kubeconfig(fleet: Fleet, ready: Sequence[Machine], answering: str | None) -> bool:
    """It moves to the VIP only once that is `answering`, and does not leave it for a passing outage."""
    run = fleet.run
    endpoint = endpoint_url(run.cluster, api_port(run.inventory))
    if endpoint and (answering or urlsplit(endpoint).hostname != run.cluster.vip):
        return converge_kubeconfig(run, fleet.authority, [endpoint])
    staying = [server for server in ready if not server.leaving] or ready
    return converge_kubeconfig(run, fleet.authority, [*map(fleet.url, staying), *filter(None, [endpoint])])

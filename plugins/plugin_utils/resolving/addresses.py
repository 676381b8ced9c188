"""Finds what is wrong with a NIC's addresses and routes, once it has been fitted to a hypervisor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from ipaddress import ip_address, ip_interface

from ..inventory.specs import NicSpec, family_of

Findings = Iterator[tuple[str, str]]  # A NIC's option, and what is wrong with it.

_SUFFIX = {4: "", 6: "6"}


def nic_mistakes(nic: NicSpec) -> list[tuple[str, str]]:
    return list(_address_mistakes(nic)) or [*_router_mistakes(nic), *_route_mistakes(nic)]


def address_option(nic: NicSpec, address: str) -> str:
    """The option that holds this one of the NIC's static addresses."""
    return f"ip{_SUFFIX[family_of(address)]}" if address in nic.static else "extra_ips"


def _address_mistakes(nic: NicSpec) -> Findings:
    for written in nic.all_static:
        option, address = address_option(nic, written), ip_interface(written)
        network = address.network
        ends = [network.network_address, *([network.broadcast_address] if address.version == 4 else [])]
        if "/" not in written:
            example = f"{written}/{24 if address.version == 4 else 64}"
            yield option, f"{written} has no prefix, and no network gives one; write it like {example}"
        elif address.ip.is_multicast or address.ip.is_loopback or address.ip.is_unspecified:
            yield option, f"{address.ip} cannot be a NIC's address; choose one from the node's network"
        elif network.num_addresses > 2 and address.ip in ends:
            yield option, f"{address.ip} is the first or last address of {network}; choose one in between"
        elif str(address.ip) in (route.via for route in nic.all_routes):
            yield option, f"{address.ip} is the gateway's address; choose another in {network}"


def _router_mistakes(nic: NicSpec) -> Findings:
    for family, gateway in ((4, nic.gateway), (6, nic.gateway6)):
        if gateway in nic.gateways and family_of(gateway) != family:
            yield f"gateway{_SUFFIX[family]}", f"{gateway} is no IPv{family} address; IPv6 has a gateway6 of its own"
            return
    # An IPv4 provider says that its router is elsewhere by handing out a /32. With a wider prefix it is a slip.
    for option, router, message in _stray_routers(nic):
        if family_of(router) == 4:
            yield option, f"{message}. If it really is on this link, write the node's address with /32"


def _stray_routers(nic: NicSpec) -> Iterator[tuple[str, str, str]]:
    """The routers that are outside the NIC's networks, although it has more than lone addresses."""
    for router in nic.off_link:
        networks = nic.networks(family_of(router))
        if networks and all(net.num_addresses > 1 for net in networks) and not ip_address(router).is_link_local:
            option = f"gateway{_SUFFIX[family_of(router)]}" if router in nic.gateways else "routes"
            yield option, router, f"{router} is outside the node's network {networks[0]}; correct either"


def _route_mistakes(nic: NicSpec) -> Findings:
    for route in nic.routes:
        family = family_of(route.via)
        if not (nic.is_dynamic(family) or nic.networks(family)):
            yield "routes", f"the NIC has no IPv{family} address from which to reach {route.via}; give it one"
        elif route.is_default and nic.is_dynamic(family) and not route.metric:
            yield "routes", "the network gives a default route too; give yours a metric, below 100 to prefer it"
    for (to, _), count in Counter((route.to, route.metric) for route in nic.all_routes).items():
        if count > 1:
            yield "routes", f"the NIC has {count} routes to {to}, counting its gateway; give each its own metric"


def nic_doubts(nic: NicSpec) -> Findings:
    """What may be meant, or has no effect."""
    for option, _, message in _stray_routers(nic):
        yield option, f"{message}, unless it really is on this link"
    for family, gateway in ((4, nic.gateway), (6, nic.gateway6)):
        if gateway and gateway not in nic.gateways:
            advice = "give it one, or put the route in vm_routes" if nic.is_dynamic(family) else "give it one"
            yield f"gateway{_SUFFIX[family]}", f"is not used, as the NIC has no static IPv{family} address; {advice}"
    if nic.gateway in nic.off_link and not nic.dns:
        yield "dns", f"is not set, so names are looked up at the router {nic.gateway}; name your provider's servers"

"""When an object is ready to serve, and what the pods say while it is not."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from urllib.parse import quote

from ...module_utils.errors import KilnError
from ..kubernetes.api import Api, Json
from ..kubernetes.objects import Objects, Ref
from .wanted import DEFINITION

WEBHOOKS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
_CONDITIONS = {
    ("apiextensions.k8s.io", DEFINITION): "Established",
    ("apiregistration.k8s.io", "APIService"): "Available",
    ("batch", "Job"): "Complete",
    ("", "Pod"): "Ready",
}
_WORKLOADS = ("Deployment", "StatefulSet", "DaemonSet")
_EVENTS_SHOWN = 12


def to_await(refs: Iterable[Ref]) -> list[Ref]:
    return [
        ref
        for ref in refs
        if (ref.group, ref.kind) in _CONDITIONS
        or (ref.group == "apps" and ref.kind in _WORKLOADS)
        or ref.kind in WEBHOOKS
    ]


def on_host_network(objects: Mapping[Ref, Json]) -> bool:
    workloads = (objects[ref] for ref in objects if ref.group == "apps" and ref.kind in _WORKLOADS)
    return any(_dig(body, "spec", "template", "spec").get("hostNetwork") for body in workloads)


def lack(objects: Objects, ref: Ref) -> str:
    """Why it is not ready. One that is gone, such as a Job that has cleaned up after itself, lacks nothing."""
    found = objects.find(ref)
    if found is None or found.get("status", {}).get("phase") == "Succeeded":
        return ""
    if ref.kind in WEBHOOKS:
        return next(filter(None, (_unserved(objects.api, hook) for hook in found.get("webhooks", ()))), "")
    if ref.kind in _WORKLOADS:
        return _missing_pods(found)
    conditions = {each["type"]: each for each in found.get("status", {}).get("conditions") or ()}
    if conditions.get("Failed", {}).get("status") == "True":
        raise KilnError(f"{ref} has failed: {conditions['Failed'].get('message')}")
    wanted = _CONDITIONS[ref.group, ref.kind]
    return "" if conditions.get(wanted, {}).get("status") == "True" else f"is not {wanted}"


def watches(objects: Objects, webhooks: Json, ref: Ref) -> bool:
    """Whether a webhook configuration has a rule for the object's kind."""

    def matches(rule: Json) -> bool:
        return bool(
            {"*", ref.group} & set(rule["apiGroups"])
            and {"*", "*/*", objects.resource(ref)["name"]} & set(rule["resources"])
        )

    return any(matches(rule) for hook in webhooks.get("webhooks", ()) for rule in hook.get("rules", ()))


def events(api: Api, namespaces: Iterable[str]) -> str:
    """The latest of the pods that are not ready, and of the controllers that cannot make theirs."""
    listed: list[Json] = []
    for root in (f"/api/v1/namespaces/{quote(name)}" for name in sorted({name or "default" for name in namespaces})):
        well = {pod["metadata"]["name"] for pod in api.items(f"{root}/pods") if _is_well(pod)}
        listed += [
            event
            for event in api.items(f"{root}/events")
            if (event["involvedObject"]["kind"] == "Pod" or event.get("type") == "Warning")
            and event["involvedObject"].get("name") not in well
        ]
    listed.sort(key=lambda event: event.get("lastTimestamp") or event["metadata"]["creationTimestamp"])
    lines = [
        "    {kind} {name}: ".format_map(event["involvedObject"]) + f"{event.get('reason')}: {event.get('message')}"
        for event in listed[-_EVENTS_SHOWN:]
    ]
    return "\n".join(["  The pods' events:", *(lines or ["    (none)"])])


def _is_well(pod: Json) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", ())}
    return conditions.get("Ready") == "True" or pod["status"].get("phase") == "Succeeded"


def _missing_pods(workload: Json) -> str:
    spec, status = workload["spec"], workload.get("status", {})
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return "has not been seen by its controller"
    if workload["kind"] == "DaemonSet":
        names = ("desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable", "currentNumberScheduled")
        wanted, new, ready, present = (status.get(name, 0) for name in names)
    else:
        wanted = spec["replicas"]
        new, ready, present = (status.get(name, 0) for name in ("updatedReplicas", "availableReplicas", "replicas"))
    strategy = spec.get("updateStrategy", {})
    keeps_old = strategy.get("type") == "OnDelete" or _dig(strategy, "rollingUpdate").get("partition")
    if not (keeps_old or spec.get("paused")):
        ready = max(ready - (present - new), 0)  # Any of the ready pods may be an old one.
    return f"has {ready} of {wanted} pods ready" if ready < wanted else ""


def _unserved(api: Api, hook: Json) -> str:
    if not (service := hook["clientConfig"].get("service")):
        return ""
    slices = api.items(
        f"/apis/discovery.k8s.io/v1/namespaces/{service['namespace']}/endpointslices"
        f"?labelSelector=kubernetes.io/service-name={service['name']}"
    )
    is_served = any(_dig(end, "conditions").get("ready", True) for each in slices for end in each["endpoints"] or ())
    return "" if is_served else f"has no ready pod behind the Service {service['name']}"


def _dig(body: Json, *keys: str) -> Json:
    for key in keys:
        body = body[key] if isinstance(body.get(key), dict) else {}
    return body

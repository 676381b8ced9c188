"""The libvirt back end."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from ....module_utils.errors import KilnError
from ....module_utils.libvirt.connection import is_remote, without_prompts
from ...inventory.problems import Problems
from ...inventory.specs import HypervisorSpec, Inventory, NicSpec, NodeSpec
from ...model.survey import Survey
from ...providers.backend import Arguments, Backend, Batches, Order, Passage, Plan, Request, Results, Route
from ...providers.table import Phase, Step
from .access import manages, needs_root, run_script
from .fitting import check_networks, fit_node
from .host_plan import HostPlan
from .host_setup import install_arguments, needs_epel, package_names, service_arguments
from .images import STAGED
from .observed import Observed, read_survey
from .steps import LibvirtStep
from .variables import VARIABLES, folder_of, pool_of

_ROOT_STEPS = (LibvirtStep.FACTS, LibvirtStep.REPOSITORIES, LibvirtStep.PACKAGES, LibvirtStep.SERVICES)
_UNBOUNDED_MEMORY = 2**60


class Libvirt(Backend):
    steps = LibvirtStep
    carrier = "kiln.cluster.libvirt_steps"
    carried = tuple(step for step in LibvirtStep if step.phase in (Phase.NETWORKS, Phase.VMS) and step != "moves")
    variables = VARIABLES

    def check(self, inventory: Inventory, hypervisor: HypervisorSpec, problems: Problems) -> None:
        check_networks(hypervisor, problems)

    def fit(self, node: NodeSpec, hypervisor: HypervisorSpec, problems: Problems) -> NodeSpec:
        return fit_node(node, hypervisor, problems)

    def is_private(self, nic: NicSpec, hypervisor: HypervisorSpec, survey: Survey | None = None) -> bool:
        # Without a survey, of the networks that Kiln does not manage only libvirt's own is known to be NAT.
        found = survey.detail.networks.get(nic.network) if survey else None
        return nic.network in (*hypervisor.settings["libvirt_networks"], "default") or bool(found and found.is_nat)

    def jump(self, hypervisor: HypervisorSpec) -> tuple[str, ...]:
        uri = urlsplit(hypervisor.settings["libvirt_uri"])
        if not uri.hostname or "ssh" not in uri.scheme:
            return () if hypervisor.local else hypervisor.ssh
        query = {key: values[0] for key, values in parse_qs(uri.query).items()}
        flags = {"-l": uri.username, "-p": uri.port, "-i": query.get("keyfile")}
        return (*(word for flag, value in flags.items() if value for word in (flag, str(value))), uri.hostname)

    def route(self, hypervisor: HypervisorSpec, step: Step) -> Route:
        if step is LibvirtStep.MOVES:
            return Route()
        return Route(
            on_controller=is_remote(hypervisor.settings["libvirt_uri"]),
            become=manages(hypervisor) if step in _ROOT_STEPS else needs_root(hypervisor),
            libraries=("libvirt", "pycdlib"),
        )

    def survey_batches(
        self, inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec, others: Sequence[str] = ()
    ) -> Batches:
        disks = (disk for node in inventory.nodes.values() for disk in (node.root_disk, *node.extra_disks))
        pools = {pool_of(inventory, hypervisor), *(disk.storage for disk in disks if disk.storage)}
        folder = folder_of(inventory, hypervisor)
        survey = {"uri": hypervisor.settings["libvirt_uri"], "refresh": sorted(pools), "folders": [folder]}
        survey |= {"others": list(others)} if others else {}
        batches: Batches = {LibvirtStep.SURVEY: survey, LibvirtStep.SURVEY_AGAIN: survey}
        if owner:
            batches[LibvirtStep.START_POOLS] = {"uri": survey["uri"], "owner": owner}
        if manages(hypervisor):
            facts = {"gather_subset": ["!all", "!min", "distribution", "service_mgr", "platform"]}
            batches |= {step: facts if step is LibvirtStep.FACTS else {} for step in _ROOT_STEPS}
        return batches

    def is_due(self, step: Step, results: Results) -> bool:
        if step.phase is not Phase.SETUP:
            return True
        survey = results[LibvirtStep.SURVEY]
        match step:
            case LibvirtStep.SURVEY_AGAIN:
                return len(results) > 1
            case LibvirtStep.START_POOLS:
                # An inactive pool hides its volumes, which the plan would take for missing.
                return bool(survey.get("inactive"))
            case LibvirtStep.SERVICES:
                return not survey["answered"]
        return not survey.get("has_pycdlib") and (step is not LibvirtStep.REPOSITORIES or needs_epel(_facts(results)))

    def finalise(self, step: Step, arguments: Arguments, results: Results) -> Arguments:
        match step:
            case LibvirtStep.REPOSITORIES:
                return install_arguments(_facts(results), ["epel-release"])
            case LibvirtStep.PACKAGES:
                return install_arguments(_facts(results), package_names(_facts(results)))
            case LibvirtStep.SERVICES:
                return service_arguments(_facts(results))
            case LibvirtStep.START_POOLS:
                return {**arguments, "pools": [{"name": name} for name in results[LibvirtStep.SURVEY]["inactive"]]}
            case LibvirtStep.DISKS | LibvirtStep.DOMAINS if LibvirtStep.IMAGES in results:
                paths = {STAGED + image["name"]: image["path"] for image in results[LibvirtStep.IMAGES]["images"]}
                return dict(_substituted(arguments, paths))
        return arguments

    def read_survey(
        self, inventory: Inventory, owner: str | None, hypervisor: HypervisorSpec, results: Results
    ) -> Survey:
        result = results.get(LibvirtStep.SURVEY_AGAIN) or results[LibvirtStep.SURVEY]
        if result["answered"]:
            survey = replace(read_survey(result, inventory, owner, hypervisor), claims=result["claims"])
            if not result["others"]:
                return survey
            from .others import with_others

            return with_others(survey, result, owner, hypervisor.name)
        if not result["installed"] and manages(hypervisor) and LibvirtStep.SURVEY_AGAIN not in results:
            # A run that may not install it.
            pool = pool_of(inventory, hypervisor)
            return Survey(free_memory=_UNBOUNDED_MEMORY, detail=Observed(), default_storage=pool)
        raise KilnError(result["reason"])

    def exchange_claims(self, hypervisor: HypervisorSpec, add: Sequence[str], remove: Sequence[str]) -> Sequence[str]:
        python = self.route(hypervisor, LibvirtStep.SURVEY).python(hypervisor)
        argument = json.dumps([without_prompts(hypervisor.settings["libvirt_uri"]), add, remove])
        output = run_script(hypervisor, python, Path(__file__).with_name("claims_script.py"), argument)
        return list(json.loads(output.rpartition("\n")[2]))  # A login shell may have printed lines of its own.

    def plan(self, request: Request, problems: Problems) -> Plan:
        return HostPlan(request, problems).plan()

    def passage(self, request: Request, order: Order) -> Passage:
        from .move_plan import MovePlan

        return MovePlan(request, order).passage()

    def guests_batch(
        self, owner: str, hypervisor: HypervisorSpec, nodes: Sequence[NodeSpec], *, wait: int, console: bool
    ) -> Batches:
        guests = [{"name": node.vm_name, "mac": node.nics[0].mac} for node in nodes]
        uri = hypervisor.settings["libvirt_uri"]
        return {LibvirtStep.GUESTS: {"uri": uri, "guests": guests, "wait": wait, "console": console}}


def _facts(results: Results) -> Arguments:
    return dict(results[LibvirtStep.FACTS]["ansible_facts"])


def _substituted(value: Any, paths: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {
            key: paths.get(item, item) if key in ("base", "path") else _substituted(item, paths)
            for key, item in value.items()
        }
    return [_substituted(item, paths) for item in value] if isinstance(value, list) else value


BACKEND = Libvirt()

"""The frame of a module that takes one resource or a list of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .changes import Change, as_diff, raise_refusals
from .errors import KilnError

Options = Mapping[str, Mapping[str, Any]]


@dataclass
class ResourcePlan:
    """The plan for one resource. `apply` may add to `values`, which the module returns."""

    changes: list[Change] = field(default_factory=list)
    apply: Callable[[], object] = lambda: None
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def acts(self) -> bool:
        return any(change.acts for change in self.changes)


class BatchModule:
    """Accepts the `resource` options either directly or as the items of the list `plural`."""

    def __init__(self, *, plural: str, resource: Options, shared: Options, key: str = "name") -> None:
        self.plural = plural
        self.key = key
        listed = {**resource, key: {**resource[key], "required": True}}
        self.ansible = AnsibleModule(
            argument_spec={**shared, **resource, plural: {"type": "list", "elements": "dict", "options": listed}},
            required_one_of=[(key, plural)],
            mutually_exclusive=[(name, plural) for name in resource],
            supports_check_mode=True,
        )
        self.params: dict[str, Any] = self.ansible.params
        self.check_mode: bool = self.ansible.check_mode
        self.single = self.params[plural] is None
        self.items: list[dict[str, Any]] = (
            [{name: self.params[name] for name in resource}] if self.single else self.params[plural]
        )

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn a KilnError into the module's failure."""
        try:
            yield
        except KilnError as error:
            self.ansible.fail_json(msg=str(error), invocation={})

    def run(
        self,
        plan: Callable[[dict[str, Any]], ResourcePlan],
        *,
        workers: int = 1,
        errors: tuple[type[Exception], ...] = (),
    ) -> None:
        """Plan and apply each resource, and exit. One failure does not stop the others."""
        expected: tuple[type[Exception], ...] = (KilnError, OSError, *errors)

        def converge(item: dict[str, Any]) -> tuple[ResourcePlan, str]:
            step = ResourcePlan()
            try:
                planned = plan(item)
                raise_refusals(planned.changes)
                step = planned
                if step.acts and not self.check_mode:
                    step.apply()
            except expected as error:
                return step, f"{item[self.key]}: {error}"
            return step, ""

        with ThreadPoolExecutor(workers) as pool:
            self._exit(list(pool.map(converge, self.items)))

    def _exit(self, outcomes: list[tuple[ResourcePlan, str]]) -> None:
        named = [(item[self.key], outcomes[index][0]) for index, item in enumerate(self.items)]
        reports = [
            {self.key: name, "changed": step.acts, "changes": [str(change) for change in step.changes], **step.values}
            for name, step in named
        ]
        result = reports[0] if self.single else {self.plural: reports, "changed": any(r["changed"] for r in reports)}
        if self.ansible._diff:
            result["diff"] = [as_diff(str(name), step.changes) for name, step in named if step.changes]
        if not self.single:
            result["invocation"] = {}  # Masking every secret in every item's echo takes quadratic time.
        failures = [failure for _, failure in outcomes if failure]
        if failures:
            self.ansible.fail_json(msg="\n".join(failures), **result)
        self.ansible.exit_json(**result)

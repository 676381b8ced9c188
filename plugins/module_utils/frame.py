"""The frame of Kiln's modules, most of which take one resource or a list of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from ansible.module_utils.basic import AnsibleModule
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator

from .changes import Change, as_diff, raise_refusals
from .errors import KilnError

Options = Mapping[str, Mapping[str, Any]]
Result = dict[str, Any]


@dataclass
class ResourcePlan:
    """`apply` may add to `values`, which the module returns."""

    changes: list[Change] = field(default_factory=list)
    apply: Callable[[], object] = lambda: None
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def acts(self) -> bool:
        return any(change.acts for change in self.changes)


@dataclass
class Call:
    """What a module's logic is given."""

    module: Module
    params: dict[str, Any]
    check_mode: bool
    diff: bool
    warn: Callable[[str], None]

    @property
    def items(self) -> list[dict[str, Any]]:
        listed: list[dict[str, Any]] | None = self.params[self.module.plural]
        return [{name: self.params[name] for name in self.module.resource}] if listed is None else listed

    def converge(
        self, plan: Callable[[dict[str, Any]], ResourcePlan], workers: int = 1, errors: tuple[type[Exception], ...] = ()
    ) -> Result:
        """Plan and apply each resource. One failure does not stop the others."""
        expected: tuple[type[Exception], ...] = (KilnError, OSError, *errors)
        key, plural = self.module.key, self.module.plural

        def attempt(item: dict[str, Any]) -> tuple[str, ResourcePlan, str]:
            accepted = ResourcePlan()
            try:
                planned = plan(item)
                raise_refusals(planned.changes)
                accepted = planned
                if accepted.acts and not self.check_mode:
                    accepted.apply()
            except expected as error:
                return item[key], accepted, f"{item[key]}: {error}"
            return item[key], accepted, ""

        with ThreadPoolExecutor(workers) as pool:
            outcomes = list(pool.map(attempt, self.items))
        reports = [
            {key: name, "changed": done.acts, "changes": [str(change) for change in done.changes], **done.values}
            for name, done, _ in outcomes
        ]
        # Masking every secret in the echo of every item would take quadratic time.
        listed = {plural: reports, "changed": any(report["changed"] for report in reports), "invocation": {}}
        result: Result = reports[0] if self.params[plural] is None else listed
        if self.diff:
            result["diff"] = [as_diff(str(name), done.changes) for name, done, _ in outcomes if done.changes]
        failures = [failure for _, _, failure in outcomes if failure]
        return {**result, "failed": True, "msg": "\n".join(failures)} if failures else result


@dataclass(frozen=True)
class Module:
    """It takes the `resource` options, if it has any, either directly or as the items of the list `plural`."""

    logic: Callable[[Call], Result]
    options: Options
    resource: Options = field(default_factory=dict)
    plural: str = ""
    key: str = "name"

    def main(self) -> None:
        ansible = AnsibleModule(**self._rules(), supports_check_mode=True)
        result = self._answer(Call(self, ansible.params, ansible.check_mode, ansible._diff, ansible.warn))
        (ansible.fail_json if result.pop("failed", False) else ansible.exit_json)(**result)

    def call(self, arguments: Mapping[str, Any], *, check_mode: bool, diff: bool) -> Result:
        """The same, within this process."""
        checked = ArgumentSpecValidator(**self._rules()).validate(dict(arguments))
        if checked.error_messages:
            return {"failed": True, "msg": "; ".join(checked.error_messages)}
        warnings: list[str] = []
        result = self._answer(Call(self, checked.validated_parameters, check_mode, diff, warnings.append))
        return {**result, "warnings": warnings} if warnings else result

    def _answer(self, call: Call) -> Result:
        try:
            return {"changed": False, **self.logic(call)}
        except KilnError as error:
            return {"failed": True, "msg": str(error), "invocation": {}}

    def _rules(self) -> dict[str, Any]:
        if not self.resource:
            return {"argument_spec": dict(self.options)}
        item = {**self.resource, self.key: {**self.resource[self.key], "required": True}}
        listing = {"type": "list", "elements": "dict", "options": item}
        return {
            "argument_spec": {**self.options, **self.resource, self.plural: listing},
            "required_one_of": [(self.key, self.plural)],
            "mutually_exclusive": [(name, self.plural) for name in self.resource],
        }

"""What Kiln has installed. It lies in the cluster, so a colleague sees it, and a backup has it."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, field

from ...module_utils.errors import KilnError
from ..kubernetes.api import Api
from ..kubernetes.objects import Ref

_FORMAT = "1"
_NAME = "kiln-addons"
_MAPS = "/api/v1/namespaces/kube-system/configmaps"
_LISTS = ("objects", "made", "runs")


@dataclass
class Entry:
    digest: str = ""  # Of its inputs, once they have been applied in full.
    namespace: str = ""
    source: str = ""  # A chart's repository and name.
    version: str = ""
    revision: int = 0
    objects: list[Ref] = field(default_factory=list)  # All that a manifest has ever had,
    made: list[Ref] = field(default_factory=list)  # and those that were not there before it.
    runs: list[Ref] = field(default_factory=list)  # Its objects that can be ready or not.
    is_starting: bool = False  # They have not been waited for yet.
    on_host_network: bool = False  # It has pods that need no CNI, so it may be one.


class Ledger:
    def __init__(self, api: Api, claim: Callable[[], None]) -> None:
        """`claim` is called before each change, to keep other runs out."""
        self._api, self._claim = api, claim
        self._stored = api.find(f"{_MAPS}/{_NAME}")
        data = dict(self._stored.get("data", {})) if self._stored else {}
        if data.pop("format", _FORMAT) != _FORMAT:
            raise KilnError(f"a newer Kiln has written the ConfigMap {_NAME} in kube-system; upgrade Kiln")
        self.entries = {key: _parse(text) for key, text in data.items()}

    def save(self) -> None:
        """The API refuses it if another run has saved since this one read."""
        self._claim()
        data = {"format": _FORMAT} | {key: _dump(entry) for key, entry in self.entries.items()}
        if self._stored:
            self._stored = self._api.request("PUT", f"{_MAPS}/{_NAME}", self._stored | {"data": data})
        else:
            self._stored = self._api.request("POST", _MAPS, {"metadata": {"name": _NAME}, "data": data})


def _parse(text: str) -> Entry:
    fields = json.loads(text)
    return Entry(**fields | {name: [Ref(*ref) for ref in fields[name]] for name in _LISTS})


def _dump(entry: Entry) -> str:
    return json.dumps(asdict(entry) | {name: list(map(astuple, getattr(entry, name))) for name in _LISTS})

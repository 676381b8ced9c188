"""The folder of rendered files, in which Kiln changes and removes only what its list there names."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...module_utils.atomic import replacing
from ...module_utils.errors import KilnError
from ..inventory.problems import name_some

# Anyone may edit the list in a pull request, so it can name nothing outside the folder.
_ENTRY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def refuse_within(inventories: Collection[Path], folder: Path, variable: str) -> None:
    for inventory in inventories:
        with suppress(ValueError):
            below = folder.resolve().relative_to(inventory.resolve()).parts
            if not any(part.startswith(".") for part in below):
                raise KilnError(
                    f"{variable}: Ansible would read the files in {folder} as part of the inventory; "
                    f"choose a folder outside it, such as ../{folder.name}"
                )


@dataclass(frozen=True)
class Edit:
    name: str
    before: str | None
    after: str | None


@dataclass(frozen=True)
class RenderFolder:
    path: Path
    cluster: str

    def converge(
        self, rendered: Mapping[str, Mapping[str, str]], spared: Collection[str], *, check_mode: bool
    ) -> list[Edit]:
        """`rendered` has each VM's files. The VMs in `spared` keep theirs as they are."""
        wanted = {f"{vm}/{name}": text for vm, files in rendered.items() for name, text in files.items()}
        try:
            listed = set(filter(_ENTRY.fullmatch, (self._read(self._list) or "").splitlines()))
            kept = {name for name in listed if name.partition("/")[0] in spared}
            names = sorted({*wanted, *listed} - kept)
            edits = [Edit(name, self._read(name), wanted.get(name)) for name in names]
            edits = [edit for edit in edits if edit.before != edit.after]
            self._refuse_foreign(edits, listed)
            if not check_mode:
                self._note(listed | wanted.keys())  # First, so that a killed run leaves no file unlisted.
                for edit in edits:
                    self._write(edit.name, edit.after)
                self._note(kept | wanted.keys())
        except OSError as error:
            raise KilnError(f"cluster_render_dir: cannot use {self.path} ({error.strerror}); choose another") from None
        return edits

    @property
    def _list(self) -> str:
        return f".kiln-rendered-{self.cluster}"

    def _refuse_foreign(self, edits: Collection[Edit], listed: Collection[str]) -> None:
        foreign = [
            edit.name
            for edit in edits
            if (edit.before is not None and edit.name not in listed) or (self.path / edit.name).parent.is_symlink()
        ]
        if foreign:
            advice = "move that away, or choose another folder"
            raise KilnError(f"cluster_render_dir: Kiln did not make {name_some(foreign)} in {self.path}; {advice}")

    def _note(self, names: Collection[str]) -> None:
        if (text := "".join(f"{name}\n" for name in sorted(names))) != self._read(self._list):
            self._write(self._list, text)

    def _read(self, name: str) -> str | None:
        try:
            return (self.path / name).read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return None

    def _write(self, name: str, text: str | None) -> None:
        file = self.path / name
        if text is None:
            file.unlink()
            with suppress(OSError):  # It holds other files.
                file.parent.rmdir()
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file, mode=0o644, durable=False) as stream:
            stream.write(text.encode())

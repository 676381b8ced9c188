"""How values get into a script on a node, and how its answers come back."""

from __future__ import annotations

import base64
import re
import shlex
from pathlib import Path

# `command | tell NAME` gives the command's output that name.
TELL = """tell() { printf 'kiln %s %s\\n' "$(base64 | tr -d '\\n')" "$1"; }\n"""


def read_script(name: str) -> str:
    return Path(__file__).with_name(name).read_text()


def assignments(**values: str) -> str:
    return "".join(f"{name}={shlex.quote(value)}\n" for name, value in values.items())


def parse_told(output: str) -> dict[str, str]:
    """What a script gave to `tell`, by name. A login script may print lines of its own."""
    lines = re.findall(r"^kiln (\S*) (.+)$", output, re.MULTILINE)
    return {name: base64.b64decode(content).decode(errors="replace") for content, name in lines}

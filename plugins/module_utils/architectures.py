"""The CPU architectures. Kiln calls them as Linux does; many downloads call them as Go does."""

from __future__ import annotations

GO_NAMES = {"x86_64": "amd64", "aarch64": "arm64"}
# From either name to Kiln's.
ARCHITECTURES = {name: name for name in GO_NAMES} | {go: name for name, go in GO_NAMES.items()}

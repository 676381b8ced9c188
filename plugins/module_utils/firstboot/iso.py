"""The NoCloud seed: a small ISO labelled cidata, which cloud-init and Talos both read."""

from __future__ import annotations

import importlib.util
import io
import struct
from collections.abc import Mapping

from ..images.formats import iso_size

# Importing pycdlib takes 0.2 s, which a run that writes no seed should not pay.
HAS_PYCDLIB = importlib.util.find_spec("pycdlib") is not None

LABEL = "cidata"


def build_iso(files: Mapping[str, str]) -> bytes:
    """An ISO with `files` in its root. It embeds the time, so compare seeds with `read_iso`, never by bytes."""
    import pycdlib

    iso = pycdlib.PyCdlib()
    iso.new(vol_ident=LABEL, joliet=3, rock_ridge="1.09")
    for number, (name, text) in enumerate(sorted(files.items())):
        content = text.encode()
        # ISO 9660's own names cannot hold a hyphen; guests see the Rock Ridge or Joliet name.
        iso.add_fp(io.BytesIO(content), len(content), f"/FILE{number}.;1", rr_name=name, joliet_path=f"/{name}")
    output = io.BytesIO()
    iso.write_fp(output)
    iso.close()
    return output.getvalue()


def read_iso(data: bytes) -> dict[str, str] | None:
    """The files in a seed's root, or None unless `data` is a whole seed."""
    import pycdlib
    from pycdlib.pycdlibexception import PyCdlibException

    declared_size = iso_size(data)
    if declared_size is None or len(data) < declared_size:
        return None
    iso = pycdlib.PyCdlib()
    files = {}
    try:
        iso.open_fp(io.BytesIO(data))
        for name in next(iso.walk(joliet_path="/"))[2]:
            content = io.BytesIO()
            iso.get_file_from_iso_fp(content, joliet_path=f"/{name}")
            files[name] = content.getvalue().decode()
    except (PyCdlibException, struct.error, LookupError, ValueError):
        return None
    return files

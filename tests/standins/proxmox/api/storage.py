"""Storages, and the files on them."""

import bz2
import gzip
import hashlib
import ipaddress
import re
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import zstandard

from .. import drives
from ..errors import ApiError, bad_parameters
from ..routing import route

STORAGE = "/nodes/{node}/storage/{storage}"
EXTENSIONS = {"iso": r"\.(iso|img)$", "import": r"\.(qcow2|raw|vmdk|ova)$", "vztmpl": r"\.tar\.(gz|xz|zst|bz2)$"}
UNPACK = {"gz": gzip.decompress, "bz2": bz2.decompress, "zst": zstandard.decompress}
READ = ("Datastore.Audit", "Datastore.AllocateSpace")


def _entry(storage):
    content = ",".join(sorted(storage.content))
    return {"storage": storage.name, "type": storage.type, "content": content, "shared": int(storage.shared)}


def _visible(call, node):
    return [storage for name, storage in node.storages.items() if call.token.has(f"/storage/{name}", *READ)]


@route("GET", "/storage")
def definitions(call):
    storages = {each.name: each for node in call.cluster.nodes.values() for each in _visible(call, node)}
    return [
        {**_entry(each), **({"path": str(each.configured_path)} if each.path else {})} for each in storages.values()
    ]


@route("GET", "/nodes/{node}/storage")
def statuses(call):
    status = {"active": 1, "enabled": 1, "total": 2 << 40, "avail": 1 << 40}
    return [{**_entry(each), **status} for each in _visible(call, call.node)]


def _storage(call, *any_privilege):
    call.token.need(f"/storage/{call.where['storage']}", *any_privilege)
    return call.node.storage(call.where["storage"])


@route("GET", STORAGE + "/content")
def content(call):
    storage = _storage(call, *READ)
    entries = [
        {"volid": disk.volid, "content": "images", "vmid": disk.owner, "size": disk.size, "format": disk.format}
        for disk in storage.disks.values()
    ]
    for volid, path in storage.files().items():
        kind, status = re.search(":([a-z]+)/", volid)[1], path.stat()
        if kind != "snippets" or call.token.has(f"/storage/{storage.name}", "Datastore.Allocate"):
            entries.append({"volid": volid, "content": kind, "size": status.st_size, "ctime": int(status.st_mtime)})
    return [entry for entry in entries if call.parameters.get("content", entry["content"]) == entry["content"]]


@route("GET", STORAGE + "/content/{volume}")
def attributes(call):
    storage, volid = call.node.storage(call.where["storage"]), call.where["volume"]
    if (disk := storage.disks.get(volid)) is None:
        raise ApiError(f"volume_size_info on '{volid}' failed - no format")
    if not call.token.has(f"/storage/{storage.name}", "Datastore.Allocate"):
        owner = call.cluster.vms.get(disk.owner)
        call.token.need(f"/storage/{storage.name}", "Datastore.Audit")
        call.token.need(f"/vms/{disk.owner}", "VM.Config.Disk", pool=owner and owner.pool)
    return {"size": disk.size, "used": 0, "format": disk.format, "path": f"/dev/{volid}"}


@route("DELETE", STORAGE + "/content/{volume}")
def delete(call):
    storage = _storage(call, "Datastore.Allocate")
    volume = call.where["volume"].removeprefix(f"{storage.name}:")

    def work(task):
        if disk := storage.disks.pop(f"{storage.name}:{volume}", None):
            call.cluster.guests.disk_deleted(disk)
        elif storage.file(volume).exists():
            storage.file(volume).unlink()
        else:
            task.warn(f"disk image '{volume}' does not exist")

    return call.fork("imgdel", storage.name, work)


def _destination(call):
    storage, kind = _storage(call, "Datastore.AllocateTemplate"), call.parameters["content"]
    if storage.path is None:
        raise ApiError(f"can't upload to storage type '{storage.type}', not a file based storage!")
    if kind not in EXTENSIONS:
        raise bad_parameters({"content": f"upload content type '{kind}' not allowed"})
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", Path(call.parameters["filename"]).name)
    if not re.search(EXTENSIONS[kind], name):
        raise bad_parameters({"filename": "wrong file extension"})
    if kind not in storage.content:
        raise ApiError(f"storage '{storage.name}' does not support '{kind}' content")
    return storage.file(f"{kind}/{name}")


def _verify(call, data):
    if "checksum" in call.parameters:
        got = hashlib.new(call.parameters["checksum-algorithm"], data).hexdigest()
        if got != call.parameters["checksum"].lower():
            raise ApiError(f"checksum mismatch: got '{got}' != expect '{call.parameters['checksum']}'")


def _store(call, path, data):
    path.write_bytes(data)
    if call.parameters["content"] == "import":
        try:
            drives.image_size(path)
        except ApiError:
            path.unlink()
            raise


@route("POST", STORAGE + "/upload")
def upload(call):
    path = _destination(call)

    def work(task):
        call.cluster.workers.spend_time(task)
        _verify(call, call.upload)
        _store(call, path, call.upload)

    return call.fork("imgcopy", "", work, node=call.cluster.contacted_node)


def _need_network(call):
    token = call.token
    if not (token.has("/", "Sys.Audit") and token.has("/", "Sys.Modify")):
        token.need(f"/nodes/{call.node.name}", "Sys.AccessNetwork")


def _fetch(call, method):
    """Nodes reach loopback and nothing else, and not even that while `nodes_can_download` is off."""
    url = call.parameters["url"]
    try:
        if not (call.cluster.nodes_can_download and ipaddress.ip_address(urlsplit(url).hostname).is_loopback):
            raise OSError("Network is unreachable")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with call.cluster.workers.unlocked(), opener.open(urllib.request.Request(url, method=method)) as reply:
            return reply.headers, reply.read()
    except (OSError, ValueError) as error:
        raise ApiError(f"download failed: {error}") from None


@route("GET", "/nodes/{node}/query-url-metadata")
def url_metadata(call):
    _need_network(call)
    headers, _ = _fetch(call, "HEAD")
    return {"mimetype": headers.get_content_type(), "size": int(headers.get("Content-Length", 0))}


@route("POST", STORAGE + "/download-url")
def download(call):
    _need_network(call)
    path, compression = _destination(call), call.parameters.get("compression")

    def work(task):
        if compression and (call.parameters["content"] != "iso" or compression not in UNPACK):
            raise ApiError("no decompression method found")
        if path.exists():
            if "checksum" not in call.parameters:
                raise ApiError(f"refusing to override existing file '{path}'")
            _verify(call, path.read_bytes())
            return
        task.log.append(f"downloading {call.parameters['url']} to {path}")
        call.cluster.workers.spend_time(task)
        _, data = _fetch(call, "GET")
        _verify(call, data)
        _store(call, path, UNPACK[compression](data) if compression else data)

    return call.fork("download", path.name, work)

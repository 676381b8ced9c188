"""Small helpers for reading and editing libvirt's XML."""

from __future__ import annotations

from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from ..marks import Mark

__all__ = ["Element"]

MARK_NAMESPACE = "urn:kiln:cluster"
_MARK = f"{{{MARK_NAMESPACE}}}mark"

ElementTree.register_namespace("kiln", MARK_NAMESPACE)
ElementTree.register_namespace("qemu", "http://libvirt.org/schemas/domain/qemu/1.0")


def tag(tag_name: str, /, *content: Element | str | int | None, **attributes: object) -> Element:
    """An element with these children or this text. Whatever is None is left out."""
    element = Element(tag_name, {key: str(value) for key, value in attributes.items() if value is not None})
    for item in content:
        if isinstance(item, Element):
            element.append(item)
        elif item is not None:
            element.text = str(item)
    return element


def parse(document: str) -> Element:
    return ElementTree.fromstring(document)


def render(element: Element) -> str:
    return ElementTree.tostring(element, encoding="unicode")


def attribute(element: Element, path: str, name: str, default: str = "") -> str:
    found = element.find(path)
    return default if found is None else found.get(name, default)


def child(parent: Element, name: str) -> Element:
    """The parent's child of this name, added if need be."""
    found = parent.find(name)
    return ElementTree.SubElement(parent, name) if found is None else found


def put(parent: Element, path: str, *replacements: Element | None) -> None:
    """Replace the children that match `path`."""
    for old in parent.findall(path):
        parent.remove(old)
    parent.extend(element for element in replacements if element is not None)


def read_mark(root: Element, owner: str | None = None) -> Mark | None:
    """The mark of a domain or network, unless it was copied from another."""
    mark = Mark.loads(root.findtext(f"metadata/{_MARK}"), owner)
    return mark if mark and mark.subject == root.findtext("uuid") else None


def is_marked(root: Element) -> bool:
    """Whether it has a mark of its own, of any owner and in any format."""
    return root.findtext("uuid", "") in root.findtext(f"metadata/{_MARK}", "")


def write_mark(root: Element, mark: Mark | None) -> None:
    put(child(root, "metadata"), _MARK, tag(_MARK, mark.dumps()) if mark else None)

"""The items of a HEIF file (ISO/IEC 23008-12): its pictures, their properties and their references."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

_IN_FILE, _IN_META = 0, 1


@dataclass(eq=False)
class Item:
    kind: bytes = b""
    is_hidden: bool = False
    extents: list[memoryview] = field(default_factory=list)
    properties: dict[bytes, bytes] = field(default_factory=dict)
    """In the order in which they apply."""
    references: dict[bytes, list["Item"]] = field(default_factory=dict)

    @property
    def data(self) -> bytes:
        return b"".join(self.extents)


class Cursor:
    """Reads big-endian fields in turn, and raises `ValueError` past the end."""

    def __init__(self, data: bytes | memoryview, start: int = 0) -> None:
        self.rest = memoryview(data)[start:]

    def take(self, length: int) -> memoryview:
        if not 0 <= length <= len(self.rest):
            raise ValueError("it ends before its header says")
        taken, self.rest = self.rest[:length], self.rest[length:]
        return taken

    def number(self, length: int, signed: bool = False) -> int:
        return int.from_bytes(self.take(length), signed=signed)

    def version(self) -> int:
        """A full box starts with this, and with three bytes of flags."""
        return self.take(4)[0]

    def boxes(self) -> Iterator[tuple[bytes, "Cursor"]]:
        while len(self.rest) >= 8:
            size, kind = self.number(4), bytes(self.take(4))
            length = self.number(8) - 16 if size == 1 else size - 8 if size else len(self.rest)
            yield kind, Cursor(self.take(length))


def read_items(content: bytes) -> tuple[Item, list[Item]]:
    """The primary item, and all."""
    meta = next((box for kind, box in Cursor(content).boxes() if kind == b"meta"), None)
    if meta is None:
        raise ValueError("it holds no still picture")
    meta.version()
    boxes, items = dict(meta.boxes()), defaultdict[int, Item](Item)
    if missing := {b"pitm", b"iinf", b"iloc", b"iprp"} - boxes.keys():
        raise ValueError(f"it has no {min(missing).decode()} box")
    _read_kinds(boxes[b"iinf"], items)
    stores = {_IN_FILE: memoryview(content), _IN_META: boxes.get(b"idat", Cursor(b"")).rest}
    _read_extents(boxes[b"iloc"], items, stores)
    _read_properties(boxes[b"iprp"], items)
    if b"iref" in boxes:
        _read_references(boxes[b"iref"], items)
    primary = boxes[b"pitm"]
    return items[primary.number(4 if primary.version() else 2)], list(items.values())


def _read_kinds(box: Cursor, items: dict[int, Item]) -> None:
    box.take(4 if box.version() else 2)
    for _, entry in box.boxes():
        version, flags = entry.number(1), entry.number(3)
        item = items[entry.number(4 if version > 2 else 2)]
        item.kind, item.is_hidden = bytes(entry.take(6)[2:]), bool(flags & 1)


def _read_extents(box: Cursor, items: dict[int, Item], stores: dict[int, memoryview]) -> None:
    version = box.version()
    offset_size, length_size, base_size, index_size = (
        half for one in box.take(2) for half in divmod(one, 16)
    )
    id_size = 4 if version > 1 else 2
    for _ in range(box.number(id_size)):
        item = items[box.number(id_size)]
        store = stores.get(box.number(2) & 15 if version else _IN_FILE, memoryview(b""))
        box.take(2)
        base, room = box.number(base_size), len(store)
        for _ in range(box.number(2)):
            box.take(index_size if version else 0)
            extent = Cursor(store, base + box.number(offset_size))
            item.extents.append(extent.take(box.number(length_size) or len(extent.rest)))
            if (room := room - max(1, len(item.extents[-1]))) < 0:
                raise ValueError("an item is larger than the file")


def _read_properties(box: Cursor, items: dict[int, Item]) -> None:
    parts = list(box.boxes())
    known = [(name, bytes(one.rest)) for kind, part in parts if kind == b"ipco" for name, one in part.boxes()]
    # An item may have two colr boxes, so each goes by its type.
    known = [(body[:4], body[4:]) if name == b"colr" else (name, body) for name, body in known]
    for table in (part for kind, part in parts if kind == b"ipma"):
        version, size = table.number(1), 1 + (table.number(3) & 1)
        for _ in range(table.number(4)):
            item = items[table.number(4 if version else 2)]
            # The top bit only marks a property as essential.
            places = [table.number(size) % (1 << 8 * size - 1) for _ in range(table.number(1))]
            item.properties.update(known[place - 1] for place in places if place)


def _read_references(box: Cursor, items: dict[int, Item]) -> None:
    size = 4 if box.version() else 2
    for kind, entry in box.boxes():
        item = items[entry.number(size)]
        item.references[kind] = [items[entry.number(size)] for _ in range(entry.number(2))]

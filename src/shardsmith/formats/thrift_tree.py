"""Thrift structs as plain dicts, so that Parquet metadata can be edited without losing unknown fields."""

from typing import Any

from thrift.protocol.TCompactProtocol import TCompactProtocol
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer

Struct = dict[int, Any]
"""Field id to (Thrift type, value). A list's value is (type of the items, items)."""

I32, I64, LIST, STRUCT = TType.I32, TType.I64, TType.LIST, TType.STRUCT
_SCALARS = {
    TType.BOOL: "Bool",
    TType.BYTE: "Byte",
    TType.I16: "I16",
    TType.I32: "I32",
    TType.I64: "I64",
    TType.DOUBLE: "Double",
    TType.STRING: "Binary",
}


def loads(content: bytes) -> Struct:
    struct: Struct = _read(TCompactProtocol(TMemoryBuffer(content)), STRUCT)
    return struct


def dumps(struct: Struct) -> bytes:
    buffer = TMemoryBuffer()
    _write(TCompactProtocol(buffer), STRUCT, struct)
    return bytes(buffer.getvalue())


def value(struct: Struct, field: int) -> Any:
    """A field's value; for a list, its items."""
    kind, content = struct[field]
    return content[1] if kind == LIST else content


def list_of(kind: int, items: list[Any]) -> tuple[int, Any]:
    return LIST, (kind, items)


def _read(protocol: Any, kind: int) -> Any:
    if kind == LIST:
        item_kind, length = protocol.readListBegin()
        items = [_read(protocol, item_kind) for _ in range(length)]
        protocol.readListEnd()
        return item_kind, items
    if kind != STRUCT:
        return getattr(protocol, "read" + _SCALARS[kind])()
    struct = {}
    protocol.readStructBegin()
    while (header := protocol.readFieldBegin())[1] != TType.STOP:
        _, field_kind, field = header
        struct[field] = field_kind, _read(protocol, field_kind)
        protocol.readFieldEnd()
    protocol.readStructEnd()
    return struct


def _write(protocol: Any, kind: int, content: Any) -> None:
    if kind == LIST:
        item_kind, items = content
        protocol.writeListBegin(item_kind, len(items))
        for item in items:
            _write(protocol, item_kind, item)
        protocol.writeListEnd()
    elif kind == STRUCT:
        protocol.writeStructBegin("")
        for field, (field_kind, field_value) in sorted(content.items()):
            protocol.writeFieldBegin("", field_kind, field)
            _write(protocol, field_kind, field_value)
            protocol.writeFieldEnd()
        protocol.writeFieldStop()
        protocol.writeStructEnd()
    else:
        getattr(protocol, "write" + _SCALARS[kind])(content)

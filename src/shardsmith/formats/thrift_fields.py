"""A few fields of a Thrift struct, read by thrift's C decoder, which skips the rest."""

from typing import Any, ClassVar, Self

from thrift.protocol.TBase import TBase
from thrift.protocol.TCompactProtocol import TCompactProtocolAccelerated
from thrift.Thrift import TType
from thrift.transport.TTransport import TMemoryBuffer


class _Protocol(TCompactProtocolAccelerated):
    # Without its C extension, thrift would decode as UTF-8 the binary fields that it skips.
    readString = TCompactProtocolAccelerated.readBinary


class Fields(TBase):
    """A subclass names its fields, each as `(id, kind)`. A field that the bytes lack is None.

    A kind is a `TType`, another subclass, or a list that holds the kind of its items.
    """

    thrift_spec: ClassVar[tuple[Any, ...]]

    def __init_subclass__(cls, **fields: tuple[int, Any]) -> None:
        by_id = {}
        for name, (number, kind) in fields.items():
            thrift_type, details = _described(kind)
            by_id[number] = number, thrift_type, name, details, None
        cls.thrift_spec = tuple(map(by_id.get, range(max(by_id) + 1)))
        for name in fields:
            setattr(cls, name, None)

    @classmethod
    def first_in(cls, content: bytes) -> tuple[Self, int]:
        """The one with which `content` starts, and its length. On other bytes it may raise anything."""
        buffer, limit = TMemoryBuffer(content), len(content)
        (fields := cls()).read(_Protocol(buffer, string_length_limit=limit, container_length_limit=limit))
        return fields, buffer.cstringio_buf.tell()


def _described(kind: Any) -> tuple[int, Any]:
    """As a `thrift_spec` has it."""
    if isinstance(kind, list):
        return TType.LIST, (*_described(kind[0]), False)
    return (kind, None) if isinstance(kind, int) else (TType.STRUCT, [kind, kind.thrift_spec])

"""The pickled schema by which petastorm decodes rows.

It names classes of petastorm and pyspark, which cannot be installed beside today's pyarrow. `pickle.dumps`
insists on importing what it names, so the few opcodes around the plain values are put together here.
"""

import pickle
import pickletools
from collections.abc import Mapping

_PROTOCOL = 2


def imagenet_unischema(image_extension: str) -> bytes:
    text_codec = _object(
        "petastorm.codecs.ScalarCodec", {"_spark_type": _object("pyspark.sql.types.StringType")}
    )
    image_codec = _object(
        "petastorm.codecs.CompressedImageCodec",
        {"_image_codec": _plain(image_extension), "_quality": _plain(80)},
    )
    fields = {
        "noun_id": _field("noun_id", "numpy.bytes_", (), text_codec),
        "text": _field("text", "numpy.bytes_", (), text_codec),
        "image": _field("image", "numpy.uint8", (None, None, 3), image_codec),
    }
    ordered = _name("collections.OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE + _items(fields)
    schema = _object(
        "petastorm.unischema.Unischema", {"_name": _plain("ImagenetSchema"), "_fields": ordered, **fields}
    )
    return pickle.PROTO + bytes([_PROTOCOL]) + schema + pickle.STOP


def _field(name: str, dtype: str, shape: tuple[int | None, ...], codec: bytes) -> bytes:
    is_nullable = _plain(False)
    return _new(
        "petastorm.unischema.UnischemaField", _plain(name), _name(dtype), _plain(shape), codec, is_nullable
    )


def _plain(value: object) -> bytes:
    return pickletools.optimize(pickle.dumps(value, _PROTOCOL))[2:-1]


def _name(dotted: str) -> bytes:
    module, _, name = dotted.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _new(kind: str, *arguments: bytes) -> bytes:
    return _name(kind) + pickle.MARK + b"".join(arguments) + pickle.TUPLE + pickle.NEWOBJ


def _object(kind: str, state: Mapping[str, bytes] | None = None) -> bytes:
    return _new(kind) + (pickle.EMPTY_DICT + _items(state) + pickle.BUILD if state else b"")


def _items(items: Mapping[str, bytes]) -> bytes:
    return pickle.MARK + b"".join(_plain(name) + value for name, value in items.items()) + pickle.SETITEMS

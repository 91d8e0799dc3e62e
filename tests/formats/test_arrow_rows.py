"""We read single rows of Arrow ourselves, so pyarrow checks each value."""

import numpy as np
import pytest
from datasets import Array2D, Array3D, ClassLabel, Features, Json, Value
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support.nesting import containers

from shardsmith.formats.arrow_rows import END_OF_STREAM, Columns, Stream
from shardsmith.storage.columns import to_batch, value_at
from shardsmith.storage.open_files import open_ranges
from shardsmith.storage.stamps import StampedFile

TEXT, BYTES, SMALL = st.text(max_size=4), st.binary(max_size=4), st.integers(0, 100)
VALUES = {
    "null": st.none(),
    "bool": st.booleans(),
    "int8": SMALL,
    "uint64": st.integers(0, 2**64 - 1),
    "float16": st.floats(width=16),
    "float64": st.floats(),
    "string": TEXT,
    "large_string": TEXT,
    "binary": BYTES,
    "large_binary": BYTES,
    "date32": st.dates(),
    "time64[us]": st.times(),
    "timestamp[ms, tz=UTC]": SMALL,
    "duration[s]": SMALL,
    "decimal128(5, 2)": st.decimals(-9, 9, places=2),
    "string_view": TEXT,
}
LEAVES = [
    *((Value(name), values) for name, values in VALUES.items()),
    (ClassLabel(names=["a", "b"]), st.integers(0, 1)),
    (Json(), st.just('{"a": 1}')),
    (Array2D((None, 3), "bool"), arrays(bool, st.tuples(st.integers(0, 4), st.just(3)))),
    (Array3D((2, 1, 2), "int16"), arrays(np.int16, (2, 1, 2))),
]


@pytest.mark.parametrize("maps_arrays", [False, True])
@settings(max_examples=80)
@given(
    st.lists(st.recursive(st.sampled_from(LEAVES), containers, max_leaves=4), min_size=1, max_size=3),
    st.data(),
)
def test_a_row_is_what_pyarrow_finds_there(tmp_path, maps_arrays, columns, data):
    features = Features({f"c{n}": feature for n, (feature, _) in enumerate(columns)})
    row = st.fixed_dictionaries({f"c{n}": st.none() | values for n, (_, values) in enumerate(columns)})
    batches = [to_batch(data.draw(st.lists(row, min_size=1, max_size=3)) * n, features) for n in (1, 5)]
    messages = [features.arrow_schema.serialize(), *(batch.serialize() for batch in batches)]
    (path := tmp_path / "a.arrow").write_bytes(b"".join([*messages, END_OF_STREAM]))
    stream = Stream(open_ranges(StampedFile.at(path), maps_arrays=maps_arrays), Columns(features))
    expected = [
        {name: value_at(batch[name], at, feature) for name, feature in features.items()}
        for batch in batches
        for at in range(len(batch))
    ]
    assert repr(list(map(stream.row, range(len(expected))))) == repr(expected)

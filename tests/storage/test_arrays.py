import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_st

from shardsmith import Reject
from shardsmith.storage.arrays import parse_npy


def saved(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


@given(
    array=numpy_st.arrays(numpy_st.scalar_dtypes(), numpy_st.array_shapes(min_dims=0, min_side=0)),
    order=st.sampled_from("CF"),
    version=st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_it_reads_what_numpy_writes(array, order, version):
    parsed = parse_npy(saved(array.copy(order), version), "a.npy")
    assert (parsed.dtype, parsed.shape, parsed.tobytes()) == (array.dtype, array.shape, array.tobytes())


def test_a_file_cut_anywhere_is_rejected():
    content = saved(np.ones((2, 3), np.float16))
    for length in range(len(content)):
        with pytest.raises(Reject, match=r"a\.npy"):
            parse_npy(content[:length], "a.npy")


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=300)
@given(
    at=st.integers(0, 80), byte=st.binary(min_size=1, max_size=1) | st.sampled_from([b"-", b"O", b"9", b"("])
)
def test_a_damaged_header_is_rejected_or_accounts_for_every_byte(at, byte):
    content = saved(np.ones((2, 3), np.float16))
    with suppress(Reject):
        assert parse_npy(content[:at] + byte + content[at + 1 :], "a.npy").nbytes == 12

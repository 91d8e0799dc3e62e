"""NumPy's `.npy` files, read without copying their values and without ever unpickling."""

import math
from functools import lru_cache
from io import BytesIO

import numpy as np
from numpy.lib import format as npy

from ..errors import Reject

_LENGTH_AT = npy.MAGIC_LEN


def parse_npy(content: bytes, name: str) -> np.ndarray:
    """A read-only view of the array in `content`. All but one whole array of plain values is rejected."""
    if not content.startswith(npy.MAGIC_PREFIX):
        raise Reject("bad_array", f"{name} is not a .npy file")
    length_end = _LENGTH_AT + (2 if content[_LENGTH_AT - 2 : _LENGTH_AT - 1] == b"\x01" else 4)
    start = length_end + int.from_bytes(content[_LENGTH_AT:length_end], "little")
    try:
        shape, is_fortran, dtype = _parse_header(content[:start])
    except Exception:  # NumPy lets the errors of Python's tokeniser and parser through
        raise Reject("bad_array", f"{name} has a cut or damaged header") from None
    if dtype.hasobject:
        raise Reject("object_array", f"{name} holds pickled Python objects, which are never loaded")
    wanted, present = math.prod(shape) * dtype.itemsize, len(content) - start
    if present < wanted:
        raise Reject("bad_array", f"{name} is cut: it has {present:,} of its {wanted:,} bytes of values")
    if present > wanted:
        # Repeated `np.save` to one file does this, and `np.load` silently gives only the first array.
        raise Reject("bad_array", f"{name} has {present - wanted:,} more bytes after its array")
    try:
        return np.ndarray(shape, dtype, content, start, order="F" if is_fortran else "C")
    except (OverflowError, TypeError, ValueError):
        raise Reject("bad_array", f"{name} has the impossible shape {shape}") from None


# Parsing a header takes as long as reading a small file, and a corpus has few different ones.
@lru_cache(4096)
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = BytesIO(header)
    # Version 3 differs from 2 only in the encoding of field names, which plain arrays lack.
    readers = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}
    shape, is_fortran, dtype = readers[npy.read_magic(file)[0]](file)
    if min(shape, default=0) < 0:
        raise ValueError(shape)
    return shape, is_fortran, dtype

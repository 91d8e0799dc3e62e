"""NumPy's `.npy` and `.npz` files, read without copying their values and without running a pickle."""

import math
import zipfile
from collections.abc import Collection
from functools import lru_cache
from io import BytesIO

import numpy as np
from numpy.lib import format as npy

from ..errors import Reject
from ..limits import current_limits
from .pickles import parse_pickle


def parse_npy(content: bytes | memoryview, name: str, *, objects: bool = False) -> np.ndarray:
    """A read-only view of the array in `content`. All but one whole array of plain values is rejected.

    With `objects`, it may also hold what `parse_pickle` allows.
    """
    start, shape, is_fortran, dtype = npy_layout(content, name)
    if dtype.hasobject:
        if not objects:
            raise Reject("object_array", f"{name} holds pickled Python objects, which are never loaded")
        if not isinstance(array := parse_pickle(bytes(content[start:]), name), np.ndarray):
            raise Reject("bad_array", f"{name} is not an array")
        return array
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


def npy_layout(head: bytes | memoryview, name: str) -> tuple[int, tuple[int, ...], bool, np.dtype]:
    """From a file's start: where its values begin, their shape, whether in Fortran order, and the dtype."""
    if not (magic := bytes(head[: npy.MAGIC_LEN])).startswith(npy.MAGIC_PREFIX):
        raise Reject("bad_array", f"{name} is not a .npy file")
    # The magic string ends with the version, which sets the width of the header's length.
    width = 2 if magic.startswith(npy.MAGIC_PREFIX + b"\x01") else 4
    start = npy.MAGIC_LEN + width + int.from_bytes(head[npy.MAGIC_LEN : npy.MAGIC_LEN + width], "little")
    try:
        return start, *_parse_header(bytes(head[:start]))
    except Exception:  # NumPy lets the errors of Python's tokeniser and parser through
        raise Reject("bad_array", f"{name} has a cut or damaged header") from None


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


def parse_npz(content: bytes, name: str, wanted: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The file's arrays, or those of `wanted` that it has. The others are not looked at."""
    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
            members = {key: member for key, member in members.items() if wanted is None or key in wanted}
            size = sum(member.file_size for member in members.values())
            current_limits().check("max_unpacked_bytes", size, name)
            files = {key: _unpacked(archive, member) for key, member in members.items()}
    except (MemoryError, Reject):
        raise
    except Exception as error:  # zipfile and zlib have many errors of their own
        raise Reject("bad_array", f"{name} is not a whole .npz file: {error}") from None
    return {key: parse_npy(file, f"{key} in {name}", objects=True) for key, file in files.items()}


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Only with these two, and only when asked for a size, does zipfile stop at the size that a member states.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that NumPy does not write")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


@lru_cache(4096)
def npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    """As `np.save` writes it, which leaves room for any number of rows: its length never changes."""
    npy.write_array_header_1_0(file := BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()

"""Pickles and `.npz` files of other people's corpora. Only NumPy arrays and plain containers are loaded."""

import zipfile
from collections.abc import Collection
from io import BytesIO
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ..errors import Reject
from .npy import parse_npy


def parse_pickle(content: bytes, name: str) -> Any:
    from ..formats.tar_unpickling import load_plain

    try:
        return load_plain(BytesIO(content), objects=True)
    except ValueError as error:
        raise Reject("bad_pickle", f"{name}: {error}") from None


def parse_npz(content: bytes, name: str, wanted: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The file's arrays, or those of `wanted` that it has. The others are not looked at."""
    try:
        with zipfile.ZipFile(BytesIO(content)) as archive:
            members = {member.removesuffix(".npy"): member for member in archive.namelist()}
            files = {key: archive.read(members[key]) for key in members if wanted is None or key in wanted}
    except MemoryError:
        raise
    except Exception as error:  # each of zip's compressions has errors of its own
        raise Reject("bad_array", f"{name} is not a whole .npz file: {error}") from None
    return {key: _parse_member(file, f"{key} in {name}") for key, file in files.items()}


def _parse_member(content: bytes, name: str) -> np.ndarray:
    try:
        return parse_npy(content, name)
    except Reject as reject:
        if reject.reason != "object_array":
            raise
    file = BytesIO(content)
    (npy.read_array_header_1_0 if npy.read_magic(file)[0] == 1 else npy.read_array_header_2_0)(file)
    if not isinstance(array := parse_pickle(file.read(), name), np.ndarray):
        raise Reject("bad_array", f"{name} is not an array")
    return array

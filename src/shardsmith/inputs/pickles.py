"""Pickles and `.npz` files of other people's corpora. Only NumPy arrays and plain containers are loaded."""

import pickle
import pickletools
import zipfile
from collections.abc import Collection
from io import BytesIO
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ..errors import Reject
from ..limits import current_limits
from .npy import parse_npy

_ARGUMENTS = {opcode.code.encode("latin-1"): opcode.arg for opcode in pickletools.opcodes}
_LENGTH_BYTES = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
# The opcodes that start with a length or an index, and its width.
_SIZED = {code: _LENGTH_BYTES[arg.n] for code, arg in _ARGUMENTS.items() if arg and arg.n in _LENGTH_BYTES}
_SIZED |= {pickle.LONG_BINPUT: 4, pickle.FRAME: 8}


def parse_pickle(content: bytes, name: str) -> Any:
    from ..formats.tar_unpickling import load_plain

    try:
        _check_sizes(content)
        return load_plain(BytesIO(content), objects=True)
    except ValueError as error:
        raise Reject("bad_pickle", f"{name}: {error}") from None


def _check_sizes(content: bytes) -> None:
    """The unpickler takes the memory that a length or an index asks for, before it looks for the data."""
    at = 0
    while at < len(content) and (code := content[at : at + 1]) != pickle.STOP:
        at += 1
        argument = _ARGUMENTS.get(code)
        size = argument.n if argument else 0
        if code in _SIZED:
            number = int.from_bytes(content[at : at + (size := _SIZED[code])], "little")
            if number > len(content):
                raise ValueError("the pickle is cut or damaged")
            at += 0 if code in (pickle.LONG_BINPUT, pickle.FRAME) else number
        elif size == pickletools.UP_TO_NEWLINE:
            start = at
            for _ in range(2 if code in (pickle.GLOBAL, pickle.INST) else 1):
                at = content.find(b"\n", at) + 1 or len(content)
            if code == pickle.PUT and int(content[start:at]) > len(content):
                raise ValueError("the pickle is damaged")
            size = 0
        at += size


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
    return {key: _parse_member(file, f"{key} in {name}") for key, file in files.items()}


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    # Only with these two, and only when asked for a size, does zipfile stop at the size that a member states.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that NumPy does not write")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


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

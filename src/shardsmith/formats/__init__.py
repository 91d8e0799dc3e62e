"""Output formats. A new one is a module here and a line in `FORMATS`."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .base import Format

FORMATS = {
    "parquet": "parquet:ParquetFormat",
    "arrow": "arrow:ArrowFormat",
    "webdataset": "webdataset:WebDatasetFormat",
    "nemo-qwen-vl": "pickled_tars:NemoQwenVlFormat",
    "megatron-bridge": "pickled_tars:MegatronBridgeFormat",
    "petastorm": "petastorm:PetastormFormat",
    "mmpt": "mmpt:MmptFormat",
}


def format_named(name: str) -> "type[Format]":
    """Imported on first use, so that no build pays for another format's libraries."""
    found: type[Format] = resolve_name(f"{__name__}.{FORMATS[name]}")
    return found

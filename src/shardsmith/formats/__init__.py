"""Output formats. A new one is a module here and a line in `FORMATS`."""

from .arrow import ArrowFormat
from .base import Format
from .parquet import ParquetFormat

FORMATS: dict[str, type[Format]] = {"parquet": ParquetFormat, "arrow": ArrowFormat}

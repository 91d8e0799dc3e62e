"""Turn raw corpora into training-ready Hugging Face datasets.

Importing this package lets stock `datasets.load_dataset` take builder scripts. The names below are the whole
public surface. They load on first use, so that reading never pays for building.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import Filtered, Reject, ShardsmithError, UsageError
from .plugin import hook as _hook

if TYPE_CHECKING:
    from .builder import Builder
    from .engine.run import build
    from .hub.upload import push
    from .limits import current_limits
    from .mixing.mix import Mix
    from .opening import info
    from .options import Option
    from .processor import Processor
    from .reading import read
    from .record import Media, Record

__version__ = "0.1.0"
__all__ = [
    "Builder",
    "Filtered",
    "Media",
    "Mix",
    "Option",
    "Processor",
    "Record",
    "Reject",
    "ShardsmithError",
    "UsageError",
    "build",
    "current_limits",
    "info",
    "push",
    "read",
]

_MODULE_OF = {
    "Builder": "builder",
    "Media": "record",
    "Mix": "mixing.mix",
    "Option": "options",
    "Processor": "processor",
    "Record": "record",
    "build": "engine.run",
    "current_limits": "limits",
    "info": "opening",
    "push": "hub.upload",
    "read": "reading",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'shardsmith' has no attribute {name!r}")
        return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)


_hook.install()

"""Turn raw corpora into training-ready Hugging Face datasets.

Importing this package lets stock `datasets.load_dataset` take builder scripts. The public surface is the
names below, the heavy ones loaded on first use, and `corpus`, `media`, `collators` and `lightning`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wrapt import register_post_import_hook as _after_import

from .errors import Filtered, Reject, ShardsmithError, UsageError
from .limits import current_limits
from .options import Option
from .plugin import hook as _hook
from .record import Media, Record
from .released import forward_decoders as _forward_decoders

if TYPE_CHECKING:
    from .api import build as build
    from .builder import Builder as Builder
    from .dataset.opening import info as info
    from .dataset.reading import read as read
    from .hub.upload import push as push
    from .plugin.stock import stock_datasets as stock_datasets
    from .processor import Processor as Processor
    from .processor import WindowRules as WindowRules
    from .storage.models import ModelFiles as ModelFiles
    from .training.mix import Mix as Mix
    from .workers.machine import usable_gpus as usable_gpus

_MODULE_OF = {
    "Builder": "builder",
    "Mix": "training.mix",
    "ModelFiles": "storage.models",
    "Processor": "processor",
    "WindowRules": "processor",
    "build": "api",
    "info": "dataset.opening",
    "push": "hub.upload",
    "read": "dataset.reading",
    "stock_datasets": "plugin.stock",
    "usable_gpus": "workers.machine",
}
__version__ = "0.1.0"
__all__ = ["Filtered", "Media", "Option", "Record", "Reject", "ShardsmithError", "UsageError"]
__all__ += ["current_limits"]

if not TYPE_CHECKING:
    __all__ += _MODULE_OF

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'shardsmith' has no attribute {name!r}")
        return getattr(import_module(f".{_MODULE_OF[name]}", __name__), name)


_hook.install()
_after_import(_forward_decoders, "shardsmith.processors")

"""Makes `load_dataset` take builder scripts. `datasets` has no plugin interface, so this patches it."""

import functools
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import wrapt

from ..workers import scripts

_PREFIX = "shardsmith:"


def install() -> None:
    """Patch `datasets` now, or else when it is imported: that takes a second, and `info` does not need it."""
    scripts.install_importer(_adapting_script)
    wrapt.register_post_import_hook(_patch, "datasets")


@contextmanager
def _adapting_script(module: ModuleType) -> Iterator[None]:
    from .datasets2 import restore_names
    from .datasets3 import adapt_builders

    restore_names()
    yield
    adapt_builders(module)


def _patch(_: ModuleType) -> None:
    load: Any = sys.modules.get("datasets.load")
    inspect: Any = sys.modules.get("datasets.inspect")
    # A project's own package called `datasets` has no such submodules.
    if load and inspect and not hasattr(load.dataset_module_factory, "takes_builder_scripts"):
        load.dataset_module_factory = inspect.dataset_module_factory = _wrap(load.dataset_module_factory)
        load.logger.addFilter(_is_not_about_our_script)


def _wrap(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def factory(path: str, *args: Any, **kwargs: Any) -> Any:
        if (builder := _builder_at(path)) is None:
            return stock(path, *args, **kwargs)
        from .modules import installed_module, script_module

        if isinstance(builder, str):
            return installed_module(builder)
        return script_module(builder, kwargs.get("data_dir"), kwargs.get("cache_dir"))

    factory.takes_builder_scripts = True  # type: ignore[attr-defined]
    return factory


def _builder_at(path: Any) -> Path | str | None:
    """The script that `path` names, or else the name of an installed builder."""
    packaged = sys.modules["datasets.load"]._PACKAGED_DATASETS_MODULES
    if not isinstance(path, str | os.PathLike) or path in packaged:
        return None
    name = path.removeprefix(_PREFIX) if isinstance(path, str) and path.startswith(_PREFIX) else None
    return scripts.locate(os.fspath(path), only_builders=True) or name


def _is_not_about_our_script(record: logging.LogRecord) -> bool:
    """`load_dataset` drops `trust_remote_code` itself, but logs that scripts no longer work."""
    found = re.match(r"`trust_remote_code`.*? dataset '(.*)' isn't based", record.getMessage(), re.DOTALL)
    return not found or _builder_at(found[1]) is None

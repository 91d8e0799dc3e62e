"""The one place that patches `datasets`, which has no plugin interface. tests/plugin has its canary."""

import functools
import logging
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from . import scripts

_PREFIX = "shardsmith:"


def install() -> None:
    """Patch `datasets` now, or else when it is imported: that takes a second, and `info` does not need it."""
    scripts.install_importer()
    if "datasets.inspect" in sys.modules:
        _patch()
    else:
        sys.meta_path.insert(0, _PatchOnImport())


class _PatchOnImport:
    def __init__(self) -> None:
        self._is_finding = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if name != "datasets" or self._is_finding:
            return None
        self._is_finding = True
        try:
            spec: Any = find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                execute(module)
                # A project's own package called `datasets` has no such submodule.
                if "datasets.inspect" in sys.modules:
                    _patch()

            spec.loader.exec_module = execute_and_patch
        return spec  # type: ignore[no-any-return]


def _patch() -> None:
    load: Any = sys.modules["datasets.load"]
    inspect: Any = sys.modules["datasets.inspect"]
    if not hasattr(load.dataset_module_factory, "takes_builder_scripts"):
        load.dataset_module_factory = inspect.dataset_module_factory = _wrap(load.dataset_module_factory)
        load.logger.addFilter(_is_not_about_our_script)


def _wrap(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def factory(path: str, *args: Any, **kwargs: Any) -> Any:
        if not (script := _script_for(path)) and not _is_installed_name(path):
            return stock(path, *args, **kwargs)
        from .modules import installed_module, script_module

        if script:
            return script_module(script, kwargs.get("data_dir"), kwargs.get("cache_dir"))
        return installed_module(path.removeprefix(_PREFIX))

    factory.takes_builder_scripts = True  # type: ignore[attr-defined]
    return factory


def _is_installed_name(path: Any) -> bool:
    return isinstance(path, str) and path.startswith(_PREFIX)


def _script_for(path: Any) -> Path | None:
    if (
        not isinstance(path, str | os.PathLike)
        or path in sys.modules["datasets.load"]._PACKAGED_DATASETS_MODULES
    ):
        return None
    return scripts.locate(os.fspath(path), only_builders=True)


def _is_not_about_our_script(record: logging.LogRecord) -> bool:
    """`load_dataset` drops `trust_remote_code` itself, but logs that scripts no longer work."""
    found = re.match(r"`trust_remote_code`.*? dataset '(.*)' isn't based", record.getMessage(), re.DOTALL)
    return not (found and (_is_installed_name(found[1]) or _script_for(found[1])))

"""Describes a builder script to `datasets`, with a hash that changes when its cache must be rebuilt."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
from datasets.load import DatasetModule, import_main_class

from ..building.registry import installed
from ..errors import UsageError, suggest
from ..options import local_path
from ..storage.stamps import local_stamp
from ..workers import scripts
from .adapter import LoadableBuilder


def installed_module(name: str) -> DatasetModule:
    if name not in (known := installed("builders")):
        raise UsageError(f"There is no installed builder called {name}. {suggest(name, known)}")
    # The rows of a Builder are all in its own fingerprint, so the name is enough here.
    return DatasetModule(known[name].module, name, {"dataset_name": name})


def script_module(script: Path, data_dir: Any, cache_dir: Any) -> DatasetModule:
    module = scripts.load(script)
    builder_class = import_main_class(module.__name__)
    if builder_class is None:
        raise UsageError(f"{script} defines no complete subclass of shardsmith.Builder or DatasetBuilder.")
    state = hashlib.sha256(scripts.digest(scripts.read_sources(script)).encode())
    if not issubclass(builder_class, LoadableBuilder):
        cache = local_path(cache_dir or datasets.config.HF_DATASETS_CACHE)
        for path in _likely_inputs(script, data_dir, cache):
            state.update(ascii((path, local_stamp(path))).encode())
    name = "".join(letter if letter.isalnum() else "_" for letter in script.stem)
    return DatasetModule(
        module.__name__, state.hexdigest()[:16], {"base_path": str(script.parent), "dataset_name": name}
    )


def _likely_inputs(script: Path, data_dir: Any, cache: Path) -> Iterator[str]:
    """A plain script does not say what it reads: take `data_dir`, its folder and the paths in its text."""
    places = [local_path(data_dir)] if data_dir else []
    if script.parent.name == script.stem:
        places.append(script.parent)
    for text in sorted(set(scripts.literals(script))):
        place = os.path.normpath(os.path.join(script.parent, text))
        if text.strip("./") and os.path.exists(place) and not script.is_relative_to(place):
            places.append(Path(place))
    seen = {os.path.realpath(cache)}
    for start in places:
        if not start.is_dir():
            yield str(start)
        for folder, subfolders, files in os.walk(start, followlinks=True):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if not name.startswith((".", "__pycache__")))
            yield from (os.path.join(folder, name) for name in sorted(files))

"""Reads a training configuration: a plain list of sources, or another tool's. It needs no torch."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..corpus.tar_index import Expansion
from ..errors import ShardsmithError, UsageError, explaining_os_errors, logger, suggest
from ..storage.paths import location
from .mix import Mix
from .sections import Section
from .sources import as_source, is_built

_PLAIN_KEYS = ("sources", "epoch_size", "seed", "merge_labels", "dataloader")
# What Hydra takes for itself, such as `_target_`, or gives to the data module beside `cfg`.
_OF_HYDRA = re.compile(r"_\w+_|name")


@dataclass(frozen=True)
class MixConfig:
    sources: list[Any]
    epoch_size: int = 100_000
    seed: int = 0
    merge_labels: bool = False
    train_loader: dict[str, Any] = field(default_factory=dict)
    transform: Callable[..., Any] | None = None
    expansion: Expansion | None = None
    """For those of `sources`, given as dictionaries, that are tars and not built datasets."""
    evaluation_sources: dict[str, Callable[[], Any]] = field(default_factory=dict)
    """By name, functions that open a dataset with a `name` and a `kp_list`."""
    evaluation_loader: dict[str, Any] = field(default_factory=dict)

    def mix(self, transform: Callable[..., Any] | None = None) -> Mix:
        """`transform` takes the place of the configuration's."""
        if not (sources := self.sources):
            raise UsageError("The configuration has nothing to train on. List train.datasets, or sources.")
        if self.expansion:
            sources = [
                one if is_built(one["path"]) else replace(as_source(one), expansion=self.expansion)
                for one in sources
            ]
        transform = transform or self.transform
        return Mix(sources, self.epoch_size, self.seed, transform, merge_labels=self.merge_labels)


def read_config(config: Any, epoch_size: int | None = None, seed: int | None = None) -> MixConfig:
    """`config` is a YAML file, a dictionary, an OmegaConf node or a list. It is left as it is."""
    written = _read_yaml(config) if isinstance(config, str | os.PathLike) else config
    content = _resolved(written)
    content = Section({"sources": content} if isinstance(content, list | tuple) else content)
    given = {"epoch_size": epoch_size, "seed": seed, "merge_labels": None}
    given = {name: content.get(name) if value is None else value for name, value in given.items()}
    content.ignore(*given)
    settings = {name: _number(value) for name, value in given.items() if value is not None}
    referenced = _referenced_paths(written)
    # Another tool's configuration is known by a key, under which its reader is installed.
    readers = entry_points(group="shardsmith.configs")
    if reader := next((point for point in readers if point.name in content), None):
        settings |= reader.load()(content)
    else:
        for name in content.keys() - (known := {*_PLAIN_KEYS, *readers.names}):
            if not _is_referenced(str(name), referenced):
                raise UsageError(f"The configuration cannot have {name}. {suggest(str(name), known)}")
        settings |= {
            "sources": content.listed("sources"),
            "train_loader": dict(content.section("dataloader")),
        }
    _warn_of_unused(written, content, referenced)
    return MixConfig(**settings)


def _warn_of_unused(written: Any, content: Section, referenced: set[str]) -> None:
    def matters(path: str) -> bool:
        return not _is_referenced(path, referenced) and not _OF_HYDRA.fullmatch(path)

    unused = list(filter(matters, content.unread()))
    if isinstance(written, Mapping) and "cfg" in written:
        unused += [f"{name} (outside cfg)" for name in map(str, written) if name != "cfg" and matters(name)]
    if unused:
        notice = "These keys of the configuration are not used: %s. Correct, move or remove them."
        logger.warning(notice, ", ".join(unused))


def _number(value: Any) -> Any:
    """YAML reads 1e6 as text."""
    return float(value) if isinstance(value, str) and re.fullmatch(r"\d+\.?\d*[eE]\+?\d+", value) else value


def _read_yaml(path: str | os.PathLike[str]) -> Any:
    try:
        with explaining_os_errors(f"{path} cannot be read", "Name a YAML configuration."):
            return yaml.safe_load(location(path).read_bytes())
    except yaml.YAMLError as error:
        raise ShardsmithError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def _resolved(config: Any) -> Any:
    """What is under `cfg`, if there is such a key, in plain containers and with each `${...}` filled in."""
    try:
        # Without references OmegaConf is kept out, since it would convert or refuse some plain values.
        if OmegaConf.is_config(config) or not _references(config):
            return _copied(config["cfg"] if isinstance(config, Mapping) and "cfg" in config else config)
        root = _copied(config if isinstance(config, Mapping) else {"sources": config})
        # As in a shell, ${HOME} is a variable, unless the configuration has a key of that name.
        variables = {name: os.environ[name] for name in _references(root) - root.keys() if name in os.environ}
        node = OmegaConf.create({**root, **variables}, flags={"allow_objects": True})
        return _copied(node["cfg"] if "cfg" in root else {name: node[name] for name in root})
    except OmegaConfBaseException as error:
        raise UsageError(
            f"The configuration does not resolve at {error.full_key}: {str(error).splitlines()[0]}. "
            "Define what it refers to at the top level, or pass the node that Hydra composed."
        ) from None


def _referenced_paths(config: Any) -> set[str]:
    return _references(OmegaConf.to_container(config) if OmegaConf.is_config(config) else config)


def _is_referenced(path: str, references: set[str]) -> bool:
    """Such as `paths`, by `${paths.coco}` or `${data.paths.coco}`; or `train.root`, by `${.root}`."""
    name = path.rpartition(".")[2]
    return any(
        f".{name if reference.startswith('.') else path}." in f".{reference.replace('[', '.')}."
        for reference in references
    )


def _references(value: Any) -> set[str]:
    if isinstance(value, str):
        return set(re.findall(r"\$\{([^${}]*)", value))
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return set().union(*map(_references, items))


def _copied(value: Any) -> Any:
    if OmegaConf.is_config(value):
        return OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    if isinstance(value, Mapping):
        return {name: _copied(item) for name, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple) else value

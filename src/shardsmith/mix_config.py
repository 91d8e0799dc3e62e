"""Reads a training configuration: HSMR's data module's, or a plain list of sources. It needs no torch."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import yaml

from .errors import ShardsmithError, UsageError, suggest
from .locations import location
from .mixing.mix import Mix
from .mixing.sources import Source, is_built, people_expansion
from .registry import find_processor

DEFAULT_EPOCH_SIZE = 100_000
_PLAIN_KEYS = ("sources", "epoch_size", "seed", "dataloader")
_POLICY = ("img_patch_size", "img_mean", "img_std")


@dataclass(frozen=True)
class EvaluationSource:
    name: str
    dataset_file: str
    img_root: str | None
    kp_list: list[int]


@dataclass(frozen=True)
class MixConfig:
    sources: list[Any]
    epoch_size: int = DEFAULT_EPOCH_SIZE
    seed: int = 0
    train_loader: dict[str, Any] = field(default_factory=dict)
    evaluation_sources: list[EvaluationSource] = field(default_factory=list)
    evaluation_loader: dict[str, Any] = field(default_factory=dict)
    training_crop: Any = None
    evaluation_crop: Any = None

    def mix(self, transform: Callable[..., Any] | None = None) -> Mix:
        """`transform` takes the place of the crop."""
        if not self.sources:
            raise UsageError("The configuration has nothing to train on. List train.datasets, or sources.")
        transform = transform or self.training_crop
        return Mix(self.sources, epoch_size=self.epoch_size, seed=self.seed, transform=transform)


def training_mix(config: Any, epoch_size: int | None = None) -> Mix:
    return read_config(config, epoch_size).mix()


def read_config(config: Any, epoch_size: int | None = None, seed: int | None = None) -> MixConfig:
    """`config` is a YAML file, a dictionary, an OmegaConf node or a list. It is left as it is."""
    content = _resolved(_read_yaml(config) if isinstance(config, str | os.PathLike) else config)
    if isinstance(content, list | tuple):
        content = {"sources": content}
    content = _section(content, "The configuration")
    given = {"epoch_size": epoch_size, "seed": seed}
    given = {name: content.get(name) if value is None else value for name, value in given.items()}
    order = {name: _number(value) for name, value in given.items() if value is not None}
    if "train" in content or "eval" in content:
        return _from_hsmr(content, order)
    _check_keys(content, "The configuration", [*_PLAIN_KEYS, "train", "eval"])
    loader = _section(content.get("dataloader"), "dataloader")
    return MixConfig(_entries(content, "sources", "sources"), **order, train_loader=loader)


def _number(value: Any) -> Any:
    """YAML reads 1e6 as text."""
    return float(value) if isinstance(value, str) and re.fullmatch(r"\d+\.?\d*[eE]\+?\d+", value) else value


def _from_hsmr(content: dict[str, Any], order: dict[str, Any]) -> MixConfig:
    train, evaluation, policy = (_section(content.get(name), name) for name in ("train", "eval", "policy"))
    crop = find_processor("person_crop")[1]
    look = {name: policy[name] for name in _POLICY if name in policy}
    expansion = training_crop = None
    # Without any of these, the tars may hold something other than people.
    if content.keys() & {"policy", "augm"} or "shared_ds_opt" in train:
        shared = _section(train.get("shared_ds_opt"), "train.shared_ds_opt")
        options = {str(name).lower(): value for name, value in shared.items()}
        if options.pop("suppress_bad_poses", False):
            raise UsageError(
                "SUPPRESS_BAD_POSES needs AMASS's pose histogram, which is not here. Set it to false."
            )
        # HSMR reads this one, and does nothing with it.
        options.pop("use_skimage_antialias", None)
        own = {name: options.pop(name) for name in ("border_mode", "bbox_shape") if name in options}
        augm = _section(content["augm"], "augm") if content.get("augm") is not None else None
        training_crop = crop(**look, **own, augm=augm)  # type: ignore[call-arg]
        expansion = people_expansion(options)
    return MixConfig(
        [
            _source(entry, at, expansion)
            for at, entry in enumerate(_entries(train, "datasets", "train.datasets"))
        ],
        **order,
        train_loader=_section(train.get("dataloader"), "train.dataloader"),
        evaluation_sources=_evaluation_sources(_entries(evaluation, "datasets", "eval.datasets")),
        evaluation_loader=_section(evaluation.get("dataloader"), "eval.dataloader"),
        training_crop=training_crop,
        evaluation_crop=crop(**look),
    )


def _source(entry: Any, at: int, expansion: Any) -> Source:
    where = f"train.datasets[{at}]"
    urls = _required(_required(entry, "item", where), "urls", f"{where}.item")
    # A built dataset holds one person in each row already.
    expansion = None if is_built(urls) else expansion
    weight = _required(entry, "weight", where)
    return Source(urls, weight, name=entry.get("name"), expansion=expansion)


def _evaluation_sources(entries: list[Any]) -> list[EvaluationSource]:
    sources: dict[str, EvaluationSource] = {}
    for at, entry in enumerate(entries):
        where = f"eval.datasets[{at}]"
        name, item = str(_required(entry, "name", where)), _required(entry, "item", where)
        if name in sources:
            raise UsageError(f"Two evaluation sets are called {name}. Rename one.")
        file, root = _required(item, "dataset_file", f"{where}.item"), item.get("img_root")
        joints = _entries(item, "kp_list", f"{where}.item.kp_list")
        sources[name] = EvaluationSource(
            name, os.path.expandvars(file), root and os.path.expandvars(root), joints
        )
    return list(sources.values())


def _read_yaml(path: str | os.PathLike[str]) -> Any:
    try:
        return yaml.safe_load(location(path).read_bytes())
    except OSError as error:
        raise ShardsmithError(
            f"{path} cannot be read: {error.strerror}. Name a YAML configuration."
        ) from None
    except yaml.YAMLError as error:
        raise ShardsmithError(f"{path} is not valid YAML: {error}") from None


def _resolved(config: Any) -> Any:
    """What is under `cfg`, if there is such a key, in plain containers and with each `${...}` filled in."""
    if not _is_node(config) and not _references(config):
        return _copied(_inner(config))
    from omegaconf import OmegaConf, errors

    try:
        if _is_node(config):
            return _copied(_inner(config))
        root = _copied(config if isinstance(config, Mapping) else {"sources": config})
        # As in a shell, ${HOME} is a variable, unless the configuration has a key of that name.
        variables = {name: os.environ[name] for name in _references(root) - root.keys() if name in os.environ}
        node = OmegaConf.create({**root, **variables}, flags={"allow_objects": True})
        return _copied(node["cfg"] if "cfg" in root else {name: node[name] for name in root})
    except errors.OmegaConfBaseException as error:
        raise UsageError(
            f"The configuration does not resolve at {error.full_key}: {str(error).splitlines()[0]}. "
            "Define what it refers to at the top level, or pass the node that Hydra composed."
        ) from None


def _is_node(value: Any) -> bool:
    return "omegaconf" in sys.modules and bool(sys.modules["omegaconf"].OmegaConf.is_config(value))


def _inner(config: Any) -> Any:
    return config["cfg"] if isinstance(config, Mapping) and "cfg" in config else config


def _references(value: Any) -> set[str]:
    if isinstance(value, str):
        return set(re.findall(r"\$\{([^${}]*)", value))
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return set().union(*map(_references, items))


def _copied(value: Any) -> Any:
    if _is_node(value):
        return sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
    if isinstance(value, Mapping):
        return {name: _copied(item) for name, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple) else value


def _section(value: Any, where: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise UsageError(f"{where} must hold names and values, not {value!r:.60}.")
    return value or {}


def _entries(section: dict[str, Any], name: str, where: str) -> list[Any]:
    if not isinstance(value := section.get(name) or [], list | tuple):
        raise UsageError(f"{where} must be a list, not {value!r:.60}.")
    return list(value)


def _required(section: Any, name: str, where: str) -> Any:
    if (value := _section(section, where).get(name)) is None:
        raise UsageError(f"{where} has no {name}. Add it.")
    return value


def _check_keys(section: dict[str, Any], where: str, known: Collection[str]) -> None:
    for name in section:
        if name not in known:
            raise UsageError(f"{where} cannot have {name}. {suggest(str(name), known)}")

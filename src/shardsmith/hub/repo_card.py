"""Puts one config into a repo's card, and leaves the rest of it as it is."""

import fnmatch
from collections.abc import Collection
from pathlib import PurePosixPath
from typing import Any

from datasets.packaged_modules import _EXTENSION_TO_MODULE

from ..dataset.card_text import OUR_KEYS, CardText
from ..errors import ShardsmithError

_DEFAULT = "default"


def parse_repo_card(content: str, paths: Collection[str]) -> CardText:
    """The card of a repo that holds these files."""
    card = CardText.parse(content)
    for key in OUR_KEYS:
        try:
            _named(card.header.get(key))
        except TypeError:
            raise ShardsmithError(
                f"In the header of README.md, {key} must list entries with a config_name. Fix or delete it."
            ) from None
    # Once a card lists configs, `datasets` stops looking for files by itself, unless one has no list.
    if not card.header.get("configs") and any(map(_loader_if_found, paths)):
        card.header["configs"] = [{"config_name": _DEFAULT}]
    return card


def merged_card(local: CardText, remote: CardText, config: str, folder: str, repo_id: str) -> CardText:
    """`local` is the dataset's own card. What a person wrote there is used where the repo has nothing."""
    (settings,) = local.header["configs"]
    data_files = [{**entry, "path": f"{folder}/{entry['path']}"} for entry in settings["data_files"]]
    ours = {"configs": {**settings, "data_files": data_files}, "dataset_info": local.header["dataset_info"]}

    header = dict(remote.header)
    header |= {key: value for key, value in local.header.items() if key not in header and key not in OUR_KEYS}
    for key, entry in ours.items():
        header[key] = _with_entry(header.get(key), config, entry)

    # The card's example is code, and the repo's and config's names were checked to be plain words.
    arguments = f'"{repo_id}"' if config == _DEFAULT else f'"{repo_id}", "{config}"'
    body = local.section().replace('"FOLDER_OR_REPO"', arguments)
    if config != _DEFAULT:
        body = f"# Config `{config}`\n\n{body}"
    if remote.text.strip():
        return CardText(header, remote.text).with_section(body, config)
    return CardText(header, local.text).with_section(body, config, in_place_of="")


def loaders_of_other_configs(remote: CardText, config: str, paths: Collection[str]) -> set[str]:
    """Such as `csv` or `parquet`. `datasets` reads every config of a repo with the first one's loader."""
    loaders = set()
    for entry in _named(remote.header.get("configs")):
        if entry["config_name"] == config:
            continue
        if globs := _globs(entry.get("data_files")):
            loaders |= {loader_of(path) for glob in globs for path in fnmatch.filter(paths, glob)}
        else:
            loaders |= set(map(_loader_if_found, paths))
    return loaders - {""}


def loader_of(path: str) -> str:
    known = [suffix for suffix in PurePosixPath(path).suffixes if suffix in _EXTENSION_TO_MODULE]
    return _EXTENSION_TO_MODULE[known[0]][0] if known else ""


def _loader_if_found(path: str) -> str:
    is_skipped = any(part.startswith((".", "__")) for part in path.split("/")) or path.endswith(".md")
    return "" if is_skipped else loader_of(path)


def _globs(data_files: Any) -> list[str]:
    if isinstance(data_files, dict):
        return _globs(data_files.get("path"))
    if isinstance(data_files, list):
        return [glob for entry in data_files for glob in _globs(entry)]
    return [data_files] if isinstance(data_files, str) else []


def _named(entries: Any) -> list[dict[str, Any]]:
    """A lone config may stand without a list, and without its name."""
    listed = [entries] if isinstance(entries, dict) else entries or []
    return [{"config_name": _DEFAULT, **entry} for entry in listed]


def _with_entry(entries: Any, config: str, ours: dict[str, Any]) -> list[dict[str, Any]]:
    named = _named(entries)
    names = [entry["config_name"] for entry in named]
    new = {"config_name": config} | {key: value for key, value in ours.items() if key != "config_name"}
    if config not in names:
        return [*named, new]
    if named[at := names.index(config)].get("default"):
        new["default"] = True
    return [*named[:at], new, *named[at + 1 :]]

"""Puts one config into a repo's card, and leaves the rest of it as it is."""

import fnmatch
from collections.abc import Collection
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any

from datasets.packaged_modules import _EXTENSION_TO_MODULE

from ..dataset.card_text import DEFAULT_CONFIG, OUR_KEYS, CardText, decoded


def parse_repo_card(content: bytes, paths: Collection[str]) -> CardText:
    """The card of a repo that holds these files."""
    card = CardText.to_edit(decoded(content))
    configs, _ = map(card.entries, OUR_KEYS)
    # Once a card lists configs, `datasets` stops looking for files by itself, unless one has no list.
    if not configs and any(map(_loader_if_found, paths)):
        return card.with_value("configs", [{"config_name": DEFAULT_CONFIG}])
    return card


def merged_card(local: CardText, remote: CardText, config: str, folder: str, repo_id: str) -> CardText:
    """`local` is the dataset's own card. What a person wrote there is used where the repo has nothing."""
    settings = local.entry("configs")
    data_files = [{**entry, "path": f"{folder}/{entry['path']}"} for entry in settings["data_files"]]
    card = remote.with_keys_of(local).with_entry("configs", config, {**settings, "data_files": data_files})
    if info := local.entry("dataset_info"):
        card = card.with_entry("dataset_info", config, info)

    # The card's example is code, and the repo's and config's names were checked to be plain words.
    arguments = f'"{repo_id}"' if config == DEFAULT_CONFIG else f'"{repo_id}", "{config}"'
    body = local.section().replace('"FOLDER_OR_REPO"', arguments)
    if config != DEFAULT_CONFIG:
        body = f"# Config `{config}`\n\n{body}"
    if remote.text.strip():
        return card.with_section(body, config)
    return replace(card, text=remote.text + local.text).with_section(body, config, in_place_of="")


def loaders_of_other_configs(remote: CardText, config: str, paths: Collection[str]) -> set[str]:
    """Such as `csv` or `parquet`. `datasets` reads every config of a repo with the first one's loader."""
    loaders = set()
    for entry in remote.entries("configs"):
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

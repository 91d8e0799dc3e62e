"""`dataset_info.json`, by which LLaMA-Factory finds the splits that `--trainer llama-factory` builds."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from posixpath import dirname
from typing import Any

from datasets import Features, Image, List

from ..errors import UsageError
from ..formats.base import Format, Locate
from ..formats.receipts import STATISTICS, Receipt
from .manifest import Manifest
from .statistics import MEASURE_PREFIX, read_statistics

_FORMATS = ("parquet", "arrow")
_COLUMNS = ("messages", "chosen", "rejected", "tools", "images", "videos", "audios")
_TAGS = {
    "role_tag": "role",
    "content_tag": "content",
    "system_tag": "system",
    "user_tag": "user",
    "assistant_tag": "assistant",
    "function_tag": "function_call",
    "observation_tag": "observation",
}


def check_format(name: str, features: Features, recipe: Mapping[str, Any]) -> None:
    if _is_its_layout(features, recipe) and name not in _FORMATS:
        raise UsageError(f"LLaMA-Factory does not read --format {name}. Pass --format parquet or arrow.")


def write_dataset_info(manifest: Manifest, shard_format: Format, locate: Locate, folder: Path) -> None:
    if not _is_its_layout(shard_format.features, manifest.recipe):
        return
    layout = {
        "formatting": "sharegpt",
        "ranking": "chosen" in manifest.features,
        "columns": {name: name for name in _COLUMNS if name in manifest.features},
        "tags": _TAGS,
    }
    entries = {}
    for split, receipts in manifest.splits.items():
        shards = dirname(shard_format.shard_glob(split))
        if _has_videos(receipts, locate):
            # It takes the frames of a `file_name` for paths. A Hub name goes to `load_dataset` as it is, but
            # with a `folder` from the working directory. An absolute one would not move with the dataset.
            entries[split] = {"hf_hub_url": manifest.format, "folder": shards, "split": "all", **layout}
        elif any(receipt.rows for receipt in receipts):
            entries[split] = {"file_name": shards, **layout}
    (folder / "dataset_info.json").write_bytes(f"{json.dumps(entries, indent=1)}\n".encode())


def _is_its_layout(features: Features, recipe: Mapping[str, Any]) -> bool:
    """A user's script may have an option `trainer` of its own, so the columns count too."""
    is_asked = str(recipe["options"].get("trainer")).startswith("llama-factory")
    return is_asked and features.get("videos") == List(List(Image(decode=False)))


def _has_videos(receipts: Sequence[Receipt], locate: Locate) -> bool:
    return any(
        len(batch[f"{MEASURE_PREFIX}video_frames"].flatten())
        for receipt in receipts
        if receipt.rows
        for batch in read_statistics(locate(receipt, STATISTICS))
    )

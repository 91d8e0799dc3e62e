"""The dataset card. Its header tells stock `load_dataset` what to read.

Only the default config in `configs` and `dataset_info`, and the text between the two markers, are ours.
"""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any

from datasets import DatasetInfo, SplitDict, SplitInfo
from datasets.info import DatasetInfosDict

from ..errors import ShardsmithError
from ..formats.base import Format
from .card_text import DEFAULT_CONFIG, OUR_KEYS, CardText
from .manifest import Manifest

_STOCK_EXAMPLE = 'from datasets import load_dataset\n\ndataset = load_dataset("FOLDER_OR_REPO")'
_OUR_EXAMPLE = 'import shardsmith\n\nrows = shardsmith.read("FOLDER")'


def render_card(manifest: Manifest, shard_format: Format, existing: str = "") -> str:
    splits = SplitDict()
    for name, receipts in manifest.splits.items():
        # `datasets` fails on an empty split.
        if rows := sum(receipt.rows for receipt in receipts):
            splits.add(SplitInfo(name, sum(receipt.arrow_bytes for receipt in receipts), rows))
    files = [file for receipt in manifest.receipts() for file in receipt.data_files()]
    content = hashlib.sha256("".join(file.path + file.sha256 for file in files).encode()).hexdigest()
    config = {
        "config_name": DEFAULT_CONFIG,
        # The `datasets` cache is keyed by this header, not by the files. Without it a rebuild goes unseen.
        "description": f"Shards with SHA-256 digest {content}",
        "data_files": [{"split": name, "path": shard_format.shard_glob(name)} for name in splits],
    }
    header: dict[str, Any] = {"configs": [config]}
    info = DatasetInfo(
        features=shard_format.card_features(manifest.dataset_files.notes if manifest.dataset_files else {}),
        splits=splits,
        download_size=sum(file.bytes for file in files),
        dataset_size=sum(split.num_bytes for split in splits.values()),
    )
    DatasetInfosDict(default=info).to_dataset_card_data(header)
    return _merge(existing, header, _body(manifest, shard_format))


def unfinished_card(existing: str = "") -> str:
    """A card that names a file which never exists, so that `load_dataset` fails and says why."""
    missing = [{"split": "train", "path": "unfinished-build/run-shardsmith-build-again"}]
    header = {"configs": [{"config_name": DEFAULT_CONFIG, "data_files": missing}]}
    return _merge(existing, header, "This build has not finished. Run it again to continue.")


def _merge(existing: str, ours: dict[str, Any], body: str) -> str:
    card = CardText.to_edit(existing)
    # The configs of a card that we never wrote describe another dataset.
    if not card.has_section():
        card = replace(card, header={key: value for key, value in card.header.items() if key not in OUR_KEYS})
    for key, value in ours.items():
        if _is_shared(card, key):
            card = card.with_entry(key, DEFAULT_CONFIG, CardText(ours, "").entry(key))
        else:
            card = card.with_value(key, value)
    return card.with_section(body).render()


def _is_shared(card: CardText, key: str) -> bool:
    """Whether a person added a config under `key`, or marked ours. A rebuild repairs malformed entries."""
    with suppress(ShardsmithError):
        return any(one["config_name"] != DEFAULT_CONFIG or "default" in one for one in card.entries(key))
    return False


def _body(manifest: Manifest, shard_format: Format) -> str:
    counts = ("rows", "rejected", "filtered", "shards", "bytes")
    splits = [
        [_code(name), *(f"{split[count]:,}" for count in counts)]
        for name, split in manifest.summary()["splits"].items()
    ]
    recipe = manifest.recipe
    options = [
        [_code(name), _code(json.dumps(value, ensure_ascii=False))]
        for name, value in recipe["options"].items()
    ]
    versions = ", ".join(f"{name} {version}" for name, version in recipe["versions"].items())
    restored = [
        f"{_code(padded['frames'])} is {_code(name)} without its padding, transposed. `shardsmith.read` "
        f"restores it by padding to {padded['length']} frames with the row's "
        f"{_code(padded['fill'])}, not with zero."
        for name, padded in manifest.padded.items()
    ]
    saved = ", ".join(map(_code, manifest.processor_files().values()))
    return "\n\n".join(
        [
            "## Contents",
            _table(["split", *counts], splits),
            f"Columns: {', '.join(map(_code, manifest.features))}.",
            *restored,
            *filter(
                None, [saved and f"The processor is saved with the shards: {saved}.", shard_format.card_text]
            ),
            f"```python\n{_STOCK_EXAMPLE if shard_format.opens_in_datasets else _OUR_EXAMPLE}\n```",
            "## How it was made",
            f"Shardsmith read the corpus with the builder {_code(recipe['builder'])}, applied the processor "
            f"{_code(recipe['processor'])} and wrote {manifest.format} shards. Versions: {versions}.",
            _table(["option", "value"], options),
        ]
    )


def _table(head: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def _code(text: str) -> str:
    """A user's text as inline code that cannot end the span, the cell, the line or our section."""
    return "`" + re.sub(r"[`|<\x00-\x1f\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text) + "`"

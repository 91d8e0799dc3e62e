"""The manifest: the receipts of a dataset's finished shards. A dataset exists when its manifest does."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from posixpath import basename, dirname
from typing import Any

from ..errors import ShardsmithError
from ..formats.receipts import STATE_FOLDER, Receipt, paths_of
from ..storage.links import Links, check_names

FORMAT_VERSION = 1
MANIFEST_PATH = f"{STATE_FOLDER}/manifest.json"
CARD, REJECT_LIST = "README.md", "rejects.jsonl"
CARD_HEADER = ".huggingface.yaml"
"""Where `datasets` looks for the card's header when there is no README.md."""
TOP_FILES = (CARD, f"_{CARD}", REJECT_LIST, f"_{REJECT_LIST}", CARD_HEADER)
"""Those of any format that no receipt names."""
PROCESSOR_FOLDER = "processor"
"""What the steps learned from the corpus, such as a vocabulary."""
DAMAGED = "damaged.json"
"""The fingerprints of the shards in which `verify` found damage."""


class DamagedManifest(ShardsmithError):
    """Unlike one from a newer release, a build may replace it."""


@dataclass(frozen=True)
class Manifest:
    format: str
    features: dict[str, Any]
    padded: dict[str, dict[str, Any]]
    """Arrays stored without their constant tail, by the name that `read` restores them under.

    `frames` names the column of (n, width) values and `fill` the column of the constant. The restored array
    is (width, `length`).
    """
    recipe: dict[str, Any]
    """The builder, processor, options and library versions."""
    splits: dict[str, list[Receipt]]
    dataset_files: Receipt | None = None
    """The format's and the steps' files that belong to no one shard, as a shard without rows."""

    @classmethod
    def load(cls, path: Path) -> "Manifest":
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored.pop("format_version")) > FORMAT_VERSION:
                raise ShardsmithError(
                    f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade shardsmith."
                )
            splits = {name: list(map(Receipt.from_dict, shards)) for name, shards in stored["splits"].items()}
            check_names(*splits)
            shared = stored["dataset_files"] and Receipt.from_dict(stored["dataset_files"])
            manifest = cls(**{**stored, "splits": splits, "dataset_files": shared})
            # Damage may leave valid JSON. This touches every count.
            manifest.summary()
            return manifest
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DamagedManifest(f"{path} is damaged ({error}). Run the build again to repair it.") from None

    @classmethod
    def of(cls, out: Path) -> "Manifest":
        """All reading starts here, so this is where links are checked. `verify` replaces its note unread."""
        (links := Links(out)).check_folder(STATE_FOLDER, but=(f"{STATE_FOLDER}/{DAMAGED}",))
        if (out / MANIFEST_PATH).is_file():
            manifest = cls.load(out / MANIFEST_PATH)
            links.check(sorted(paths_of(manifest.receipts())))
            return manifest
        if (out / STATE_FOLDER).is_dir():
            raise ShardsmithError(f"The build of {out} has not finished. Run it again to continue.")
        if not out.exists():
            raise ShardsmithError(f"{out} does not exist. Name the OUT of `shardsmith build`.")
        raise ShardsmithError(
            f"{out} is not a Shardsmith dataset. Name the OUT of `shardsmith build`, or a copy that has its "
            f"hidden folder {STATE_FOLDER}."
        )

    def to_json(self) -> str:
        return json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n"

    def receipts(self) -> Iterator[Receipt]:
        for receipts in self.splits.values():
            yield from receipts
        if self.dataset_files:
            yield self.dataset_files

    def processor_files(self) -> dict[str, str]:
        """The path of each by its name."""
        files = self.dataset_files.files.values() if self.dataset_files else ()
        folders = (PROCESSOR_FOLDER, f"_{PROCESSOR_FOLDER}")
        return {basename(file.path): file.path for file in files if dirname(file.path) in folders}

    def summary(self) -> dict[str, Any]:
        return {
            "format": self.format,
            "builder": self.recipe["builder"],
            "processor": self.recipe["processor"],
            "columns": list(self.features),
            "splits": {name: _split_summary(receipts) for name, receipts in self.splits.items()},
        }


def _split_summary(receipts: list[Receipt]) -> dict[str, Any]:
    rejected = total(receipt.rejected for receipt in receipts)
    filtered = total(receipt.filtered for receipt in receipts)
    return {
        "listed": sum(receipt.listed for receipt in receipts),
        "rows": sum(receipt.rows for receipt in receipts),
        "rejected": rejected.total(),
        "filtered": filtered.total(),
        "shards": sum(receipt.parts for receipt in receipts),
        "bytes": sum(file.bytes for receipt in receipts for file in receipt.data_files()),
        "rejected_by_reason": dict(rejected.most_common()),
        "filtered_by_reason": dict(filtered.most_common()),
    }


def total(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter())

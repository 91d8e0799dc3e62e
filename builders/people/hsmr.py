"""HSMR's data configuration, and the evaluation sets that it names. It needs no torch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardsmith import Reject, ShardsmithError, UsageError
from shardsmith.corpus import MediaFinder
from shardsmith.processors.person_crop import PersonCrop

from .annotations import MALFORMED, EvaluationSet
from .mixing import PeopleInTars

_POLICY = ("img_patch_size", "img_mean", "img_std")


def read_config(config: Any) -> dict[str, Any]:
    """The fields of a `MixConfig`, given a `Section`. It is found through `shardsmith.configs`."""
    train, evaluation, policy = map(config.section, ("train", "eval", "policy"))
    look = {name: policy[name] for name in _POLICY if name in policy}
    expansion = crop = None
    # Without any of these, the tars may hold something other than people.
    if config.keys() & {"policy", "augm"} or "shared_ds_opt" in train:
        options = {str(name).lower(): value for name, value in train.section("shared_ds_opt").items()}
        if options.pop("suppress_bad_poses", False):
            raise UsageError(
                "SUPPRESS_BAD_POSES needs AMASS's pose histogram, which is not here. Set it to false."
            )
        # HSMR reads this one, and does nothing with it.
        options.pop("use_skimage_antialias", None)
        own = {name: options.pop(name) for name in ("border_mode", "bbox_shape") if name in options}
        crop = PersonCrop(**look, **own, augm=None if config.get("augm") is None else config.section("augm"))
        expansion = PeopleInTars(options)
    sources = [
        {"path": _item(entry).required("urls"), "weight": entry.required("weight"), "name": entry.get("name")}
        for entry in train.sections("datasets")
    ]
    sets = {}
    for entry in evaluation.sections("datasets"):
        name, item = str(entry.required("name")), _item(entry)
        if name in sets:
            raise UsageError(f"Two evaluation sets are called {name}. Rename one.")
        file, root = item.required("dataset_file"), item.get("img_root")
        sets[name] = EvaluationSource(name, file, root, item.listed("kp_list"), PersonCrop(**look))
    loaders = {
        "train_loader": train.section("dataloader"),
        "evaluation_loader": evaluation.section("dataloader"),
    }
    return {
        "sources": sources,
        "expansion": expansion,
        "transform": crop,
        "evaluation_sources": sets,
        **loaders,
    }


def _item(entry: Any) -> Any:
    entry.required("item")
    return entry.section("item")


@dataclass(frozen=True)
class EvaluationSource:
    name: str
    dataset_file: str
    img_root: str | None
    kp_list: list[int]
    crop: PersonCrop

    def open(self) -> "EvaluationDataset":
        return EvaluationDataset(self)


class EvaluationDataset:
    """The crops of one `.npz` file, by position. A list of positions gives a list."""

    def __init__(self, source: EvaluationSource) -> None:
        self.name, self.kp_list, self._crop = source.name, source.kp_list, source.crop
        # The name that HSMR's evaluator reads.
        self._kp_list_ = source.kp_list
        file = _path(source.dataset_file)
        root = _path(source.img_root) if source.img_root else file.parent
        if not file.is_file():
            raise ShardsmithError(f"{file} does not exist. Fix the dataset_file of {self.name}.")
        if not root.is_dir():
            raise ShardsmithError(f"{root} is not a folder. Fix the img_root of {self.name}.")
        self._people, self._finder = EvaluationSet(file.read_bytes(), str(file)), MediaFinder(root)

    def __len__(self) -> int:
        return len(self._people)

    def __getitem__(self, position: int | list[int]) -> Any:
        if isinstance(position, list):
            return [self[at] for at in position]
        at = range(len(self))[position]
        try:
            person = self._people[at]
            image = self._finder.find(person["imgname"])
            sample = self._crop.evaluation_sample({**person, "image": image})
        except (Reject, *MALFORMED) as error:
            # Leaving it out would change the score without a word.
            raise ShardsmithError(f"{self.name} row {at}: {error}. Check the file and img_root.") from None
        return {**sample, "imgname": image.path, "key": str(at), "source": self.name}


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.path.expandvars(text))))

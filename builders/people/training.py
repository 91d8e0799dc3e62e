"""Training straight from the tars: `Mix`'s field `people`, and HSMR's configuration. It needs no torch."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from shardsmith import Option, Record, Reject, ShardsmithError, UsageError, current_limits
from shardsmith.corpus import MediaFinder, logger, parse_pickle, suggest
from shardsmith.media import image_size
from shardsmith.processors.person_crop import PersonCrop

from .people import DETECTIONS, IMAGES, PEOPLE, People, people_in
from .person import MALFORMED, EvaluationSet, Person, mask_in, mask_number, person_in

# Raise it when the same tars and options give other people, so that they are indexed again.
_VERSION = 1
_POLICY = ("img_patch_size", "img_mean", "img_std")


class PeopleInTars:
    """What `Mix` makes of a source with the field `people`. It is found through `shardsmith.expansions`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        known = {name: member for name, member in vars(People).items() if isinstance(member, Option)}
        for name in options.keys() - known.keys():
            raise UsageError(f"The people builder has no option {name}. {suggest(str(name), known)}")
        self._options = {name: option.convert(options.get(name)) for name, option in known.items()}
        self._options["exclude_keys"] = frozenset(self._options["exclude_keys"])

    @property
    def fingerprint(self) -> str:
        values = {
            name: sorted(value) if name == "exclude_keys" else float(value)
            for name, value in self._options.items()
        }
        return json.dumps(["people", _VERSION, values])

    def parts(self, record: Record) -> Sequence[int]:
        rows = list(people_in(record, self._rules()))
        kept = [row.fields["pid"] for row in rows if isinstance(row, Record)]
        for reject in (row for row in rows if isinstance(row, Reject)):
            if not kept:
                raise reject
            logger.warning("Left out %s.", reject)
        return kept

    def load(self, key: str, contents: dict[str, bytes], part: int) -> Person:
        person = person_in(parse_pickle(contents[PEOPLE], f"{key}.{PEOPLE}")[part])
        self._rules().clean(person)
        image = next(contents[suffix] for suffix in IMAGES if suffix in contents)
        if size := image_size(image):
            current_limits().check("max_image_pixels", size[0] * size[1], f"the image of {key}")
        mask = None
        if DETECTIONS in contents:
            mask = mask_in(contents[DETECTIONS], f"{key}.{DETECTIONS}", mask_number(person))
        return {**person, "key": f"{key}_{part}", "imgname": key, "pid": part, "image": image, "mask": mask}

    def _rules(self) -> People:
        """Not kept, because a builder without a cache cannot be unpickled."""
        builder = People.without_cache()
        builder.__dict__.update(self._options)
        return builder


def read_config(config: Any) -> dict[str, Any]:
    """The fields of a `MixConfig`, given a `Section`. It is found through `shardsmith.configs`."""
    train, evaluation, policy = map(config.section, ("train", "eval", "policy"))
    patch = {name: policy[name] for name in _POLICY if name in policy}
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
        crop = PersonCrop(**patch, **own, augm=None if config.get("augm") is None else config.section("augm"))
        expansion = PeopleInTars(options)
    sources = []
    for entry in train.sections("datasets"):
        urls = entry.section("item").required("urls")
        sources.append({"path": urls, "weight": entry.required("weight"), "name": entry.get("name")})
    sets = {}
    for entry in evaluation.sections("datasets"):
        name, item = str(entry.required("name")), entry.section("item")
        if name in sets:
            raise UsageError(f"Two evaluation sets are called {name}. Rename one.")
        file, root = item.required("dataset_file"), item.get("img_root")
        sets[name] = partial(EvaluationDataset, name, file, root, item.listed("kp_list"), PersonCrop(**patch))
    return {
        "sources": sources,
        "expansion": expansion,
        "transform": crop,
        "evaluation_sources": sets,
        "train_loader": train.section("dataloader"),
        "evaluation_loader": evaluation.section("dataloader"),
    }


class EvaluationDataset:
    """The crops of one `.npz` file, by position. A list of positions gives a list."""

    def __init__(self, name: str, npz: str, images: str | None, kp_list: list[int], crop: PersonCrop) -> None:
        self.name, self.kp_list, self._crop = name, kp_list, crop
        # The name that HSMR's evaluator reads.
        self._kp_list_ = kp_list
        file = _path(npz)
        root = _path(images) if images else file.parent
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
            # Leaving it out would change the score silently.
            raise ShardsmithError(f"{self.name} row {at}: {error}. Check the file and img_root.") from None
        return {**sample, "imgname": image.path, "key": str(at), "source": self.name}


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(os.path.expandvars(text))))

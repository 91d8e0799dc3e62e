"""Training straight from the tars: `Mix`'s field `people`, and HSMR's configuration. It needs no torch."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from shardsmith import Option, Record, Reject, ShardsmithError, UsageError, current_limits
from shardsmith.corpus import MediaFinder, logger, parse_pickle, suggest
from shardsmith.media import image_size
from shardsmith.processors.person_crop import PersonCrop

from .evaluation import SCALE_UNITS, EvaluationSet
from .people import DETECTIONS, IMAGES, PEOPLE, People, people_in
from .person import MALFORMED, Person, mask_in, mask_number, person_in
from .settings import evaluation_crop, training_settings

# Raise it when the same tars and options give other people, so that they are indexed again.
_VERSION = 1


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
            if value is not None
        }
        return json.dumps(["people", _VERSION, values])

    def parts(self, record: Record) -> Sequence[int]:
        rows = list(people_in(record, self._rules(), self._options["suppress_pve_max_thresh"]))
        kept = [row.fields["pid"] for row in rows if isinstance(row, Record)]
        for reject in (row for row in rows if isinstance(row, Reject)):
            if not kept:
                raise reject
            logger.warning("Left out %s.", reject)
        return kept

    def load(self, key: str, contents: dict[str, bytes], part: int) -> Person:
        entry = parse_pickle(contents[PEOPLE], f"{key}.{PEOPLE}")[part]
        person = person_in(entry, self._options["suppress_pve_max_thresh"])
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
    train, evaluation = config.section("train"), config.section("eval")
    sources = list(map(_source, train.sections("datasets")))
    if sources and config.get("mocap"):
        raise UsageError(
            "mocap is not supported: batches would lack the unpaired poses that HSMR's discriminator needs. "
            "Set mocap to null, and if you train the discriminator, load them with a DataLoader of your own."
        )
    fields = {
        "sources": sources,
        "evaluation_sources": _evaluation_sources(evaluation, evaluation_crop(config)),
        "train_loader": dict(train.section("dataloader")),
        "evaluation_loader": dict(evaluation.section("dataloader")),
    }
    if (settings := training_settings(config)) is None:
        return fields
    options, crop = settings
    return {**fields, "expansion": PeopleInTars(options), "transform": crop}


def _source(entry: Any) -> dict[str, Any]:
    item = entry.section("item")
    # HSMR restarts its stream of tars after `epoch_size` samples. A mix has passes instead.
    item.ignore("name", "epoch_size")
    return {"path": item.required("urls"), "weight": entry.required("weight"), "name": entry.get("name")}


def _evaluation_sources(evaluation: Any, crop: PersonCrop) -> dict[str, Callable[[], "EvaluationDataset"]]:
    sets: dict[str, Callable[[], EvaluationDataset]] = {}
    for entry in evaluation.sections("datasets"):
        name, item = str(entry.required("name")), entry.section("item")
        if name in sets:
            raise UsageError(f"Two evaluation sets are called {name}. Rename one.")
        # HSMR's data modules do not read it either.
        item.ignore("use_hips")
        if (unit := item.get("scale_unit")) not in (None, *SCALE_UNITS):
            raise UsageError(f"{item.path_of('scale_unit')} cannot be {unit!r}: it takes 1 or 200.")
        file, root = item.required("dataset_file"), item.get("img_root")
        sets[name] = partial(EvaluationDataset, name, file, root, item.listed("kp_list"), crop, unit)
    return sets


class EvaluationDataset:
    """The crops of one `.npz` file, by position. A list of positions gives a list."""

    def __init__(
        self, name: str, npz: str, images: str | None, kp_list: list[int], crop: PersonCrop, unit: int | None
    ) -> None:
        self.name, self.kp_list, self._crop = name, kp_list, crop
        # The name that HSMR's evaluator reads.
        self._kp_list_ = kp_list
        file = _path(npz)
        root = _path(images) if images else file.parent
        if not file.is_file():
            raise ShardsmithError(f"{file} does not exist. Fix the dataset_file of {self.name}.")
        if not root.is_dir():
            raise ShardsmithError(f"{root} is not a folder. Fix the img_root of {self.name}.")
        self._people = EvaluationSet(file.read_bytes(), str(file), unit, f"scale_unit in the item of {name}")
        self._finder = MediaFinder(root)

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

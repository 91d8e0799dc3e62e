"""The `people` builder's rows, read straight from the tars, which are not copied."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from shardsmith import Option, Record, Reject, UsageError, current_limits
from shardsmith.corpus import logger, parse_pickle, suggest
from shardsmith.media import image_size

from .annotations import Person, person_in
from .files import DETECTIONS, IMAGES, PEOPLE, people_in
from .images import mask_in, mask_number
from .people import People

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
        }
        return json.dumps(["people", _VERSION, values])

    def parts(self, record: Record) -> Sequence[int]:
        rows = list(people_in(record, self._rules))
        kept = [row.fields["pid"] for row in rows if isinstance(row, Record)]
        for reject in (row for row in rows if isinstance(row, Reject)):
            if not kept:
                raise reject
            logger.warning("Left out %s.", reject)
        return kept

    def load(self, key: str, contents: dict[str, bytes], part: int) -> Person:
        person = person_in(parse_pickle(contents[PEOPLE], f"{key}.{PEOPLE}")[part])
        self._rules.clean(person)
        image = next(contents[suffix] for suffix in IMAGES if suffix in contents)
        if size := image_size(image):
            current_limits().check("max_image_pixels", size[0] * size[1], f"the image of {key}")
        mask = None
        if DETECTIONS in contents:
            mask = mask_in(contents[DETECTIONS], f"{key}.{DETECTIONS}", mask_number(person))
        return {**person, "key": f"{key}_{part}", "imgname": key, "pid": part, "image": image, "mask": mask}

    @cached_property
    def _rules(self) -> People:
        (builder := People.without_cache()).__dict__.update(self._options)
        return builder

    def __getstate__(self) -> dict[str, Any]:
        # A builder without a cache cannot be unpickled.
        return {"_options": self._options}

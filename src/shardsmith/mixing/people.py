"""The `people` builder's rows, read straight from the tars, which are not copied."""

import json
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ..builder import Builder
from ..errors import Reject, UsageError, suggest
from ..image_sizes import image_size
from ..inputs.people import DETECTIONS, IMAGES, PEOPLE, people_in
from ..inputs.people_annotations import Person, person_in
from ..inputs.people_media import mask_in, mask_number
from ..inputs.pickles import parse_pickle
from ..limits import current_limits
from ..options import declared
from ..record import Record
from ..registry import find_builder

# Raise it when the same tars and options give other people, so that they are indexed again.
_VERSION = 1


class PeopleInTars:
    """An `Expansion`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        every = declared(find_builder("people")[1])
        known = {name: option for name, option in every.items() if name not in declared(Builder)}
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
            logging.getLogger("shardsmith").warning("Left out %s.", reject)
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
    def _rules(self) -> Any:
        builder = find_builder("people")[1].without_cache()
        for name, value in self._options.items():
            setattr(builder, name, value)
        return builder

    def __getstate__(self) -> dict[str, Any]:
        # A builder without a cache cannot be unpickled.
        return {"_options": self._options}

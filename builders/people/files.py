"""The training tars and evaluation sets of HSMR and 4D-Humans, as one record for each person."""

import zipfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from datasets import Array2D, Features, Image, List, Value

from shardsmith import Filtered, Media, Record, Reject, ShardsmithError
from shardsmith.corpus import label, parse_pickle, tar_samples, tar_suffixes, tars_by_split

from .annotations import MALFORMED, REQUIRED_ARRAYS, EvaluationSet, Person, person_in, storable
from .images import Checked, Mask

PEOPLE, DETECTIONS, IMAGES = "data.pyd", "detection.npz", ("jpg", "jpeg", "png")
# AI Challenger images that HSMR's loader always drops.
_BROKEN_KEYS = {
    f"{folder}/{name}"
    for folder in ("aic-train", "aic-train-vitpose")
    for name in (
        "0394e6dc4df78042929b891dbc24f0fd7ffb6b6d",
        "0a047f0124ae48f8eee15a9506ce1449ee1ba669",
        "1a703aa174450c02fbc9cfbf578a5435ef403689",
        "39596a45cbd21bed4a5f9c2342505532f8ec5cbb",
        "3d33283b40610d87db660b62982f797d50a7366b",
        "4a77adb695bef75a5d34c04d589baf646fe2ba35",
        "5c032b9626e410441544c7669123ecc4ae077058",
        "a0689017b1065c664daef4ae2d14ea03d543217e",
        "ca018a7b4c5f53494006ebeeff9b4c0917a55f07",
    )
}


class Rules(Protocol):
    """What the builder decides."""

    @property
    def exclude_keys(self) -> tuple[str, ...]: ...
    def clean(self, person: Person) -> None: ...
    def failed_filter(self, person: Person, entry: dict[str, Any]) -> str | None: ...
    def find_media(self, reference: str, *folders: Path) -> Media: ...


class PeopleFiles:
    def __init__(self, source: Path) -> None:
        self._source = source

    def are_found(self) -> bool:
        return bool(_evaluation_files(self._source)) or PEOPLE in tar_suffixes(self._source)

    def columns(self) -> Features:
        number, numbers = Value("float32"), List(Value("float32"))
        fit = {"body_pose": numbers, "betas": numbers, "has_body_pose": number, "has_betas": number}
        own = {"mask": Image(), "pid": Value("int64"), **{f"flip_{name}": fit[name] for name in fit}}
        return Features(
            {
                "image": Image(mode="RGB"),
                "imgname": Value("string"),
                "center": numbers,
                "scale": numbers,
                "keypoints_2d": Array2D((44, 3), "float32"),
                "keypoints_3d": Array2D((44, 4), "float32"),
                **fit,
                **({"idx": Value("int64")} if self._evaluation_file else own),
                "extra_info": Value("string"),
            }
        )

    def splits(self) -> list[str]:
        return ["train"] if self._evaluation_file else list(tars_by_split(self._source))

    def records(self, split: str, rules: Rules) -> Iterator[Record | Reject | Filtered]:
        if self._evaluation_file:
            yield from self._evaluation_records(self._evaluation_file, rules)
            return
        for sample in tar_samples(tars_by_split(self._source)[split], self._source):
            rows = people_in(sample, rules) if isinstance(sample, Record) else [sample]
            yield from (_stored(row) if isinstance(row, Record) else row for row in rows)

    @cached_property
    def _evaluation_file(self) -> Path | None:
        source = self._source
        if source.is_file():
            return source if source.suffix.lower() == ".npz" else None
        files = [] if PEOPLE in tar_suffixes(source) else _evaluation_files(source)
        if files[1:]:
            raise ShardsmithError(f"{source} holds several evaluation sets. Name one, such as {files[0]}.")
        return files[0] if files else None

    def _evaluation_records(self, path: Path, rules: Rules) -> Iterator[Record | Reject | Filtered]:
        people = EvaluationSet(path.read_bytes(), name := label(path, self._source))
        for at in range(len(people)):
            key, source = str(at), f"{name} row {at}"
            try:
                person = people[at]
            except MALFORMED as error:
                yield Reject("bad_person", str(error), key=key, source=source)
                continue
            if person["imgname"] in rules.exclude_keys:
                yield Filtered("excluded_key", key=key, source=source)
            else:
                image = Checked.of(rules.find_media(person["imgname"], path.parent))
                yield _stored(Record(key, {**person, "image": image}, source))


def people_in(sample: Record, rules: Rules) -> Iterator[Record | Reject | Filtered]:
    """What becomes of each person in a sample of a tar. Only its pickle is read."""
    members, where = sample.fields, {"key": sample.key, "source": sample.source}
    if sample.key in _BROKEN_KEYS or sample.key in rules.exclude_keys:
        yield Filtered("excluded_key", **where)
        return
    image = next((members[suffix] for suffix in IMAGES if suffix in members), None)
    try:
        if image is None or PEOPLE not in members:
            raise Reject("missing_member", f"it needs an image and {PEOPLE}, and has {', '.join(members)}")
        entries = parse_pickle(members[PEOPLE].read(), members[PEOPLE].name)
        if not isinstance(entries, list | tuple):
            raise Reject("bad_person", f"{members[PEOPLE].name} is not a list of people")
    except Reject as reject:
        yield reject.at(**where)
        return
    if not entries:
        yield Filtered("no_people", **where)
    for pid, entry in enumerate(entries):
        key, source = f"{sample.key}_{pid}", f"{sample.source} person {pid}"
        try:
            rules.clean(person := person_in(entry))
            reason = rules.failed_filter(person, entry)
            mask = Mask.of(members[DETECTIONS], image, person) if DETECTIONS in members else None
        except MALFORMED as error:
            yield Reject("bad_person", str(error), key=key, source=source)
            continue
        person |= {"imgname": sample.key, "pid": pid, "image": Checked.of(image), "mask": mask}
        yield Filtered(reason, key=key, source=source) if reason else Record(key, person, source)


def _stored(record: Record) -> Record | Reject:
    try:
        return Record(record.key, storable(record.fields), record.source)
    except MALFORMED as error:
        return Reject("bad_person", str(error), key=record.key, source=record.source)


def _evaluation_files(source: Path) -> list[Path]:
    def has_people(path: Path) -> bool:
        try:
            with path.open("rb") as file, zipfile.ZipFile(file) as archive:
                return {f"{name}.npy" for name in REQUIRED_ARRAYS} <= set(archive.namelist())
        except (OSError, zipfile.BadZipFile):
            return False

    # A folder of many arrays is a corpus of another kind.
    paths = sorted(source.glob("*.npz"))[:100] if source.is_dir() else [source]
    return [path for path in paths if path.suffix.lower() == ".npz" and has_people(path)]

"""One row for each person in HSMR or 4D-Humans tars, or an evaluation .npz."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from datasets import Array2D, Features, Image, List, Value

from shardsmith import Builder, Filtered, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import label, mark_read, parse_pickle, tar_samples, tar_suffixes, tars_by_split

from .evaluation import REQUIRED, SCALE_UNITS, EvaluationSet
from .person import MALFORMED, PIXELS_PER_SCALE, Checked, Mask, person_in, storable

Rows = Iterator[Record | Reject | Filtered]
PEOPLE, DETECTIONS, IMAGES = "data.pyd", "detection.npz", ("jpg", "jpeg", "png")
# AI Challenger images that HSMR's loader always drops.
BROKEN_KEYS = {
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


def limit(default: float, help: str) -> Option[float]:
    return Option(default, help, parse=Option.zero_or_more, metavar="N")


def parse_scale_unit(value: Any) -> int:
    if (unit := float(value)) not in SCALE_UNITS:
        raise ValueError("it takes 1 or 200")
    return int(unit)


class People(Builder):
    reads_tars = True

    exclude_keys: Option[tuple[str, ...]] = Option(
        (), "Leave out the image with this key, or this imgname. Repeatable.", multiple=True, metavar="KEY"
    )
    scale_unit: Option[int | None] = Option(
        None,
        "The pixels in one unit of an evaluation set's scale. [default: 200 if its values are tiny, else 1]",
        parse=parse_scale_unit,
        metavar="1|200",
    )
    suppress_pve_max_thresh: Option[float | None] = Option(
        None,
        "Mark a SKEL fit as missing unless its pve_max is lower. [default: HSMR's fixed limits]",
        parse=Option.zero_or_more,
        metavar="N",
    )
    suppress_kp_conf_thresh = limit(0, "Set lower confidences of 2D keypoints to 0.")
    suppress_betas_thresh = limit(0, "Mark betas as missing if one is further from 0.")
    poses_betas_simultaneous = Option(False, "Mark pose and betas as missing if either is.")
    filter_no_poses = Option(False, "Leave out people without a pose.")
    filter_num_kp = limit(4, "Keep people with more visible 2D keypoints than this. 0 keeps all.")
    filter_num_kp_thresh = limit(0, "The confidence above which --filter-num-kp counts a keypoint.")
    filter_reproj_thresh = limit(0, "Keep people whose fit has a lower reprojection loss, or none.")
    filter_min_bbox_size = limit(0, "Keep people whose box's shorter side has more pixels.")
    betas_reg = Option(False, "Replace missing betas with zeros, marked as present.")

    @classmethod
    def detect(cls, source: Path) -> int:
        return 70 if evaluation_files(source) or PEOPLE in tar_suffixes(source) else 0

    def columns(self) -> Features:
        number, numbers = Value("float32"), List(Value("float32"))
        fit = {"body_pose": numbers, "betas": numbers, "has_body_pose": number, "has_betas": number}
        of_tars = {"mask": Image(), "pid": Value("int64"), **{f"flip_{name}": fit[name] for name in fit}}
        return Features(
            image=Image(mode="RGB"),
            imgname=Value("string"),
            center=numbers,
            scale=numbers,
            keypoints_2d=Array2D((44, 3), "float32"),
            keypoints_3d=Array2D((44, 4), "float32"),
            **fit,
            **({"idx": Value("int64")} if evaluation_file(self.source) else of_tars),
            extra_info=Value("string"),
        )

    def splits(self) -> list[str]:
        return ["train"] if evaluation_file(self.source) else list(tars_by_split(self.source))

    def records(self, split: str) -> Rows:
        return records_in(self.source, split, self, self.suppress_pve_max_thresh, self.scale_unit)

    def clean(self, person: dict[str, Any]) -> None:
        """Changes a person of a tar in place. `Mix` calls this and `failed_filter` too."""
        confidence = person["keypoints_2d"][:, 2]
        if self.suppress_kp_conf_thresh:
            confidence[confidence < self.suppress_kp_conf_thresh] = 0
        for side in ("", "flip_") if person["flip_betas"] is not None else ("",):
            betas, has_betas, has_pose = f"{side}betas", f"{side}has_betas", f"{side}has_body_pose"
            if self.suppress_betas_thresh and (abs(person[betas]) > self.suppress_betas_thresh).any():
                person[has_betas] = 0.0
            if self.poses_betas_simultaneous:
                person[has_pose] = person[has_betas] = float(person[has_pose] > 0 and person[has_betas] > 0)
            if self.betas_reg and person[has_betas] <= 0:
                person[betas], person[has_betas] = np.zeros_like(person[betas]), 1.0

    def failed_filter(self, person: dict[str, Any], entry: dict[str, Any]) -> str | None:
        """Why a cleaned person is left out, if so. `entry` is what the pickle holds."""
        # Beside its two fits, an HSMR entry may keep the flag of the fit that they were made from.
        flags = entry if "orig_poses" in entry and "has_body_pose" in entry else person
        if self.filter_no_poses and not flags["has_body_pose"] > 0:
            return "no_pose"
        visible = (person["keypoints_2d"][:, 2] > self.filter_num_kp_thresh).sum()
        if self.filter_num_kp and visible <= self.filter_num_kp:
            return "few_keypoints"
        if self.filter_reproj_thresh:
            losses = np.asarray(person["extra_info"].get("fitting_loss", {})).item()
            if (loss := losses.get("reprojection_loss")) is not None and not loss < self.filter_reproj_thresh:
                return "high_reprojection_loss"
        shorter_side = float(np.min(entry["scale"])) * PIXELS_PER_SCALE
        return "small_box" if shorter_side <= self.filter_min_bbox_size else None


def records_in(
    source: Path, split: str, rules: People, max_error: float | None = None, scale_unit: int | None = None
) -> Rows:
    """The last two are not taken from `rules`, which may be a released script that lacks them."""
    if path := evaluation_file(source):
        mark_read(path)
        yield from map(stored, evaluation_people(path, label(path, source), rules, scale_unit))
        return
    for sample in tar_samples(tars_by_split(source)[split], source):
        yield from (
            map(stored, people_in(sample, rules, max_error)) if isinstance(sample, Record) else [sample]
        )


def people_in(sample: Record, rules: People, max_error: float | None) -> Rows:
    """What becomes of each person in a sample of a tar. Only its pickle is read."""
    members, where = sample.fields, {"key": sample.key, "source": sample.source}
    if sample.key in BROKEN_KEYS or sample.key in rules.exclude_keys:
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
            rules.clean(person := person_in(entry, max_error))
            reason = rules.failed_filter(person, entry)
            mask = Mask.of(members[DETECTIONS], image, person) if DETECTIONS in members else None
        except MALFORMED as error:
            yield Reject("bad_person", str(error), key=key, source=source)
            continue
        person |= {"imgname": sample.key, "pid": pid, "image": Checked.of(image), "mask": mask}
        yield Filtered(reason, key=key, source=source) if reason else Record(key, person, source)


def evaluation_people(path: Path, name: str, rules: People, scale_unit: int | None) -> Rows:
    people = EvaluationSet(path.read_bytes(), name, scale_unit, "--scale-unit")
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
            person["image"] = Checked.of(rules.find_media(person["imgname"], path.parent))
            yield Record(key, person, source)


def stored(row: Record | Reject | Filtered) -> Record | Reject | Filtered:
    try:
        return replace(row, fields=storable(row.fields)) if isinstance(row, Record) else row
    except MALFORMED as error:
        return Reject("bad_person", str(error), key=row.key, source=row.source)


def evaluation_file(source: Path) -> Path | None:
    """The one that is to be built, unless `source` is tars."""
    if source.is_file():
        return source if source.suffix.lower() == ".npz" else None
    files = [] if PEOPLE in tar_suffixes(source) else evaluation_files(source)
    if files[1:]:
        raise ShardsmithError(f"{source} holds several evaluation sets. Name one, such as {files[0]}.")
    return files[0] if files else None


def evaluation_files(source: Path) -> list[Path]:
    # A folder of many arrays is a corpus of another kind.
    paths = sorted(source.glob("*.npz"))[:100] if source.is_dir() else [source]
    return [path for path in paths if path.suffix.lower() == ".npz" and has_people(path)]


def has_people(npz: Path) -> bool:
    try:
        with npz.open("rb") as file, zipfile.ZipFile(file) as archive:
            return {f"{name}.npy" for name in REQUIRED} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def read_people(source: Path) -> SimpleNamespace:
    """What `Builder.read_people` gives the released script, which passes itself to `records` as the rules."""
    builder = People.without_cache()
    builder.source = source
    methods = {"columns": builder.columns, "splits": builder.splits, "records": partial(records_in, source)}
    return SimpleNamespace(**methods, are_found=lambda: bool(People.detect(source)))

"""One row for each person in the training tars, or an evaluation `.npz` file, of HSMR or 4D-Humans."""

import json
import logging
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Array2D, Features, Image, List, Value

from shardsmith import Builder, Filtered, Media, Option, Record, Reject, ShardsmithError, UsageError

# Raise it when the same files and options give other people, so that `Mix` indexes them again.
VERSION = 1
PEOPLE, DETECTIONS, IMAGES = "data.pyd", "detection.npz", ("jpg", "jpeg", "png")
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
# What an evaluation set may have for each row. What it lacks is zeros.
OPTIONAL_ARRAYS = {
    "body_keypoints_2d": (25, 3),
    "extra_keypoints_2d": (19, 3),
    "body_keypoints_3d": (25, 4),
    "extra_keypoints_3d": (19, 4),
    "body_pose": (72,),
    "has_body_pose": (),
    "betas": (10,),
    "has_betas": (),
}
PIXELS_PER_SCALE = 200
# What a value of the wrong type or shape raises, wherever it is in a person.
MALFORMED = (AttributeError, IndexError, OverflowError, TypeError, ValueError)

Person = dict[str, Any]


def threshold(value: Any) -> float:
    if not math.isfinite(number := float(value)) or number < 0:
        raise ValueError("it takes a number, 0 or more")
    return number


def limit(default: float, help: str) -> Option[float]:
    return Option(default, help, parse=threshold, metavar="N")


class People(Builder):
    exclude_keys: Option[tuple[str, ...]] = Option(
        (), "Leave out the image with this key, or this imgname. Repeatable.", multiple=True, metavar="KEY"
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
        return 70 if evaluation_files(source) or PEOPLE in cls.tar_suffixes(source) else 0

    @classmethod
    def expansion(cls, **options: Any) -> "PeopleInTars":
        """Lets a `Mix` source read these rows straight from the tars, which are not copied."""
        builder = cls.without_cache()
        known = [name for name in dir(People) if isinstance(vars(People).get(name), Option)]
        for name, value in options.items():
            if name not in known:
                raise UsageError(f"The people builder has no option {name}. It has {', '.join(known)}.")
            setattr(builder, name, getattr(cls, name).convert(value))
        return PeopleInTars(cls, {name: getattr(builder, name) for name in known})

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
        return ["train"] if self._evaluation_file else list(self.find_tars())

    def records(self, split: str) -> Iterator[Record | Reject | Filtered]:
        if self._evaluation_file:
            yield from self._evaluation_records(self._evaluation_file)
            return
        for sample in self.tar_samples(self.find_tars()[split]):
            yield from self.people_in(sample) if isinstance(sample, Record) else [sample]

    def people_in(self, sample: Record) -> Iterator[Record | Reject | Filtered]:
        """What becomes of each person in a sample of a tar. Only its pickle is read."""
        members, where = sample.fields, {"key": sample.key, "source": sample.source}
        if sample.key in BROKEN_KEYS or sample.key in self.exclude_keys:
            yield Filtered("excluded_key", **where)
            return
        image = next((members[suffix] for suffix in IMAGES if suffix in members), None)
        try:
            if image is None or PEOPLE not in members:
                raise Reject(
                    "missing_member", f"it needs an image and {PEOPLE}, and has {', '.join(members)}"
                )
            entries = self.parse_pickle(members[PEOPLE].read(), members[PEOPLE].name)
            if not isinstance(entries, list | tuple):
                raise Reject("bad_person", f"{members[PEOPLE].name} is not a list of people")
        except Reject as reject:
            yield Reject(reject.reason, reject.detail, **where)
            return
        if not entries:
            yield Filtered("no_people", **where)
        for pid, entry in enumerate(entries):
            key, source = f"{sample.key}_{pid}", f"{sample.source} person {pid}"
            try:
                person = self.person(entry)
                reason = self._failed_filter(person, entry)
                mask = Mask.of(members[DETECTIONS], image, entry) if DETECTIONS in members else None
                names = {"imgname": sample.key, "pid": pid, "image": Checked.of(image), "mask": mask}
                record = Record(key, storable({**person, **names}), source)
            except MALFORMED as error:
                yield Reject("bad_person", str(error), key=key, source=source)
            else:
                yield Filtered(reason, key=key, source=source) if reason else record

    def person(self, entry: Any) -> Person:
        """The annotations in one entry of a pickle, cleaned as the options ask."""
        if not isinstance(entry, dict):
            raise ValueError("it is not a dictionary")
        person = {
            **box(values(entry, "center", 2), values(entry, "scale", -1)),
            "keypoints_2d": values(entry, "keypoints_2d", 44, 3),
            "keypoints_3d": values(entry, "keypoints_3d", 44, 4),
            "extra_info": entry.get("extra_info", {}),
        }
        confidence = person["keypoints_2d"][:, 2]
        if self.suppress_kp_conf_thresh:
            confidence[np.asarray(entry["keypoints_2d"])[..., 2].ravel() < self.suppress_kp_conf_thresh] = 0
        fits = fits_in(entry)
        for prefix, (pose, betas, has_pose, has_betas) in fits.items():
            if self.suppress_betas_thresh and (abs(betas) > self.suppress_betas_thresh).any():
                has_betas = 0
            if self.poses_betas_simultaneous:
                has_pose = has_betas = has_pose > 0 and has_betas > 0
            if self.betas_reg and has_betas <= 0:
                betas, has_betas = np.zeros_like(betas), 1
            person |= {f"{prefix}body_pose": pose, f"{prefix}has_body_pose": float(has_pose)}
            person |= {f"{prefix}betas": betas, f"{prefix}has_betas": float(has_betas)}
        return (
            dict.fromkeys(["flip_body_pose", "flip_betas", "flip_has_body_pose", "flip_has_betas"]) | person
        )

    def _failed_filter(self, person: Person, entry: dict[str, Any]) -> str | None:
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

    @cached_property
    def _evaluation_file(self) -> Path | None:
        if self.source.is_file():
            return self.source if self.source.suffix.lower() == ".npz" else None
        files = [] if PEOPLE in self.tar_suffixes(self.source) else evaluation_files(self.source)
        if files[1:]:
            raise ShardsmithError(
                f"{self.source} holds several evaluation sets. Name one, such as {files[0]}."
            )
        return files[0] if files else None

    @classmethod
    def evaluation_set(cls, content: bytes, name: str) -> "EvaluationSet":
        try:
            wanted = ["imgname", "center", "scale", "extra_info", *OPTIONAL_ARRAYS]
            return EvaluationSet(cls.parse_npz(content, name, wanted))
        except (Reject, *MALFORMED) as error:
            raise ShardsmithError(f"{name} is not a sound evaluation set: {error}. Fetch it again.") from None

    def _evaluation_records(self, path: Path) -> Iterator[Record | Reject | Filtered]:
        people = self.evaluation_set(path.read_bytes(), self.label(path))
        for at in range(len(people)):
            key, source = str(at), f"{self.label(path)} row {at}"
            try:
                person = people[at]
                image = Checked.of(self.find_media(person["imgname"], path.parent))
                record = Record(key, storable({**person, "image": image}), source)
            except MALFORMED as error:
                yield Reject("bad_person", str(error), key=key, source=source)
            else:
                is_excluded = person["imgname"] in self.exclude_keys
                yield Filtered("excluded_key", key=key, source=source) if is_excluded else record


@dataclass(frozen=True)
class PeopleInTars:
    """What `Mix` asks of an expansion. `parts` runs once, at indexing, and `load` in training."""

    builder_class: type[People]
    options: dict[str, Any]

    @property
    def fingerprint(self) -> str:
        options = {**self.options, "exclude_keys": sorted(set(self.options["exclude_keys"]))}
        numbers = {name: value if name == "exclude_keys" else float(value) for name, value in options.items()}
        return json.dumps([self.builder_class.__name__, VERSION, numbers])

    def parts(self, record: Record) -> Sequence[int]:
        rows = list(self._builder().people_in(record))
        kept = [row.fields["pid"] for row in rows if isinstance(row, Record)]
        for reject in (row for row in rows if isinstance(row, Reject)):
            if not kept:
                raise reject
            logging.getLogger("shardsmith").warning("Left out %s.", reject)
        return kept

    def load(self, key: str, contents: Mapping[str, bytes], part: int) -> Person:
        entry = People.parse_pickle(contents[PEOPLE], f"{key}.{PEOPLE}")[part]
        image = next(contents[suffix] for suffix in IMAGES if suffix in contents)
        mask = None
        if DETECTIONS in contents:
            mask = mask_in(contents[DETECTIONS], f"{key}.{DETECTIONS}", mask_number(entry))
        names = {"key": f"{key}_{part}", "imgname": key, "pid": part, "image": image, "mask": mask}
        return {**self._builder().person(entry), **names}

    def _builder(self) -> People:
        builder = self.builder_class.without_cache()
        vars(builder).update(self.options)
        return builder


class EvaluationSet:
    """The people of an `.npz` file, by position. No option filters or changes them."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        if missing := [name for name in ("imgname", "center", "scale") if name not in arrays]:
            raise ValueError(f"it has no {' or '.join(missing)}")
        for fit in ("body_pose", "betas"):
            if fit not in arrays or f"has_{fit}" not in arrays:
                arrays = {name: array for name, array in arrays.items() if name not in (fit, f"has_{fit}")}
        self._arrays = arrays
        for name, array in arrays.items():
            shape = {**OPTIONAL_ARRAYS, "center": (2,)}.get(name)
            if array.shape[:1] != (len(self),) or (shape and array.shape[1:] != shape):
                raise ValueError(f"its {name} has the shape {array.shape}, not {(len(self), *(shape or ()))}")

    def __len__(self) -> int:
        return len(self._arrays["imgname"])

    def __getitem__(self, at: int) -> Person:
        row = {name: array[at] for name, array in self._arrays.items()}
        parts = {
            name: np.array(row.get(name, np.zeros(shape)), np.float32).reshape(shape)
            for name, shape in OPTIONAL_ARRAYS.items()
        }
        parts["body_keypoints_3d"][1:15, 3] = 0
        for name in ("keypoints_2d", "keypoints_3d"):
            parts[name] = np.concatenate([parts.pop(f"body_{name}"), parts.pop(f"extra_{name}")])
        name = row["imgname"]
        return {
            **parts,
            **box(values(row, "center", 2), values(row, "scale", -1) / PIXELS_PER_SCALE),
            "imgname": name.decode() if isinstance(name, bytes) else str(name),
            "idx": at,
            "extra_info": row.get("extra_info", {}),
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class Checked(Media):
    """An image that must decode. It is never turned or resized, which would move it from its keypoints."""

    file: Media

    @classmethod
    def of(cls, file: Media) -> "Checked":
        return cls(file.path, file.name, file.size, file.stamp, file=file)

    def read(self) -> bytes:
        content = self.file.read()
        checked_size(content, self.name)
        return content

    def stored(self, content: bytes) -> dict[str, Any]:
        return self.file.stored(content)


@dataclass(frozen=True, slots=True, kw_only=True)
class Mask(Media):
    """One person's mask out of an image's detections, as a PNG."""

    detections: Media
    image: Media
    number: int

    @classmethod
    def of(cls, file: Media, image: Media, entry: dict[str, Any]) -> "Mask":
        number = mask_number(entry)
        name = f"mask {number} in {file.name}"
        return cls(
            f"mask{number}.png", name, file.size, file.stamp, detections=file, image=image, number=number
        )

    def read(self) -> bytes:
        import PIL.Image

        mask = PIL.Image.fromarray(mask_in(self.detections.read(), self.detections.name, self.number))
        if mask.size != (size := checked_size(self.image.read(), self.image.name)):
            raise Reject("bad_mask", f"{self.name} has the size {mask.size}, and its image {size}")
        mask.save(file := BytesIO(), "PNG")
        return file.getvalue()


def checked_size(content: bytes, name: str) -> tuple[int, int]:
    import PIL.Image

    try:
        image = PIL.Image.open(BytesIO(content), formats=("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP"))
        size = image.size
        # All of a JPEG is still read, at a fraction of the cost.
        image.draft("L", (1, 1))
        image.load()
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise nearly every kind
        cause = "is not an image" if isinstance(error, PIL.UnidentifiedImageError) else f"is damaged: {error}"
        raise Reject("bad_image", f"{name} {cause}") from None
    return size


def mask_number(entry: dict[str, Any]) -> int:
    if (number := entry.get("extra_info", {}).get("detection_npz_idx")) is None:
        raise ValueError(f"its extra_info has no detection_npz_idx, to pick a mask from {DETECTIONS}")
    return int(np.asarray(number).item())


def mask_in(content: bytes, name: str, number: int) -> np.ndarray:
    masks = People.parse_npz(content, name, ["masks"]).get("masks", np.empty(0))
    if masks.ndim != 3 or masks.dtype.kind not in "biuf" or not -len(masks) <= number < len(masks):
        raise Reject("bad_mask", f"{name} has no mask {number}")
    mask: np.ndarray = masks[number] >= 1
    return mask


def fits_in(entry: dict[str, Any]) -> dict[str, tuple[np.ndarray, np.ndarray, float, float]]:
    """Pose, betas, and whether each is there. HSMR has a second SKEL fit, to the mirrored image."""
    if "orig_poses" not in entry:
        flags = (values(entry, name, 1).item() for name in ("has_body_pose", "has_betas"))
        return {"": (values(entry, "body_pose", 72), values(entry, "betas", 10), next(flags), next(flags))}
    flip_error = ("flip_pve_mean", 0.05) if "flip_pve_mean" in entry else ("flip_pve_max", 0.65)
    fits = {}
    for prefix, side, (error, most) in (("", "orig", ("orig_pve_max", 0.1)), ("flip_", "flip", flip_error)):
        if error not in entry:
            raise ValueError(f"it has no {error}")
        is_good = float((np.asarray(entry[error]) < most).item())
        fits[prefix] = (
            values(entry, f"{side}_poses", 46),
            values(entry, f"{side}_betas", 10),
            is_good,
            is_good,
        )
    return fits


def values(entry: Mapping[str, Any], name: str, *shape: int) -> np.ndarray:
    if name not in entry:
        raise ValueError(f"it has no {name}")
    array = np.array(entry[name], np.float32)
    if shape != (-1,) and array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"its {name} has the shape {array.shape}, not {shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"its {name} holds NaN or infinity")
    return array.reshape(shape)


def box(center: np.ndarray, scale: np.ndarray) -> Person:
    if len(scale) not in (1, 2) or scale.min() < 0 or scale.max() * PIXELS_PER_SCALE < 1:
        raise ValueError(f"its box has the sides {(scale * PIXELS_PER_SCALE).tolist()}")
    return {"center": center, "scale": np.resize(scale, 2)}


def storable(person: Person) -> Person:
    fields = {
        name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in person.items()
    }
    return {**fields, "extra_info": json.dumps(json_value(person["extra_info"]))}


def json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(json_value(name)): json_value(item) for name, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(json_value, value if isinstance(value, list | tuple) else sorted(value, key=repr)))
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, complex) else value


def evaluation_files(source: Path) -> list[Path]:
    def has_people(path: Path) -> bool:
        try:
            with zipfile.ZipFile(path) as archive:
                return {"imgname.npy", "center.npy", "scale.npy"} <= set(archive.namelist())
        except (OSError, zipfile.BadZipFile):
            return False

    # A folder of many arrays is a corpus of another kind.
    paths = sorted(source.glob("*.npz"))[:100] if source.is_dir() else [source]
    return [path for path in paths if path.suffix.lower() == ".npz" and has_people(path)]

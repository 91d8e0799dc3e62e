"""One row for each person in HSMR or 4D-Humans tars, or an evaluation .npz."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from datasets import Features

from shardsmith import Builder, Filtered, Option, Record, Reject

from .annotations import PIXELS_PER_SCALE
from .files import PeopleFiles


def limit(default: float, help: str) -> Option[float]:
    return Option(default, help, parse=Option.zero_or_more, metavar="N")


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
        return 70 if PeopleFiles(source).are_found() else 0

    def columns(self) -> Features:
        return PeopleFiles(self.source).columns()

    def splits(self) -> list[str]:
        return PeopleFiles(self.source).splits()

    def records(self, split: str) -> Iterator[Record | Reject | Filtered]:
        return PeopleFiles(self.source).records(split, self)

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

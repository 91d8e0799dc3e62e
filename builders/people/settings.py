"""The filters and crops that the configuration of either of HSMR's data modules asks for.

`hmr2_fashion` has `train.shared_ds_opt` and `augm`. `hsmr_v1` has much the same under other names, in
`train.cfg` and `image_augmentation`. Every `config` here is a `Section`, which notes the keys that are read.
"""

from collections.abc import Callable, Mapping
from typing import Any

from shardsmith import UsageError
from shardsmith.corpus import logger
from shardsmith.processors.person_crop import PersonCrop

from .people import People

Options = dict[str, Any]

_POLICY = ("img_patch_size", "img_mean", "img_std")
_FIT_ERROR = "suppress_pgt_params_pve_max_thresh"
_KEYPOINT_ERROR = "suppress_pgt_params_kp2d_err_thresh"
# From the names of `hsmr_v1` to ours.
_FILTERS = {
    _FIT_ERROR: "suppress_pve_max_thresh",
    "suppress_kp_conf_thresh": "suppress_kp_conf_thresh",
    "suppress_betas_thresh": "suppress_betas_thresh",
    "poses_betas_simultaneous": "poses_betas_simultaneous",
    "filter_insufficient_kp_cnt": "filter_num_kp",
    "suppress_insufficient_kp_thresh": "filter_num_kp_thresh",
    "filter_bbox_size_thresh": "filter_min_bbox_size",
    "filter_reproj_err_thresh": "filter_reproj_thresh",
    "regularize_invalid_betas": "betas_reg",
}
_AUGMENTATION = {
    "trans_factor": "TRANS_FACTOR",
    "bbox_scale_factor": "SCALE_FACTOR",
    "rot_aug_rate": "ROT_AUG_RATE",
    "rot_factor": "ROT_FACTOR",
    "do_flip": "DO_FLIP",
    "flip_aug_rate": "FLIP_AUG_RATE",
    "extreme_crop_aug_rate": "EXTREME_CROP_AUG_RATE",
    "half_color_scale": "COLOR_SCALE",
}


def training_settings(config: Any) -> tuple[Options, PersonCrop] | None:
    """The builder's options, and the crop. None if nothing says that the tars hold people."""
    train = config.section("train")
    is_fashion = "shared_ds_opt" in train or "augm" in config
    if not is_fashion and ("cfg" in train or "image_augmentation" in config):
        return _v1_settings(config)
    return _fashion_settings(config) if is_fashion or "policy" in config else None


def evaluation_crop(config: Any) -> PersonCrop:
    own = config.section("eval").section("cfg")
    # `hsmr_v1` hands these to its evaluation too, which does not augment and has a box shape of its own.
    own.ignore("image_augmentation")
    policy = _holder("policy", own, config).section("policy")
    if "policy" in own:
        policy.ignore("bbox_shape")
    return PersonCrop(**_patch(policy))


def _fashion_settings(config: Any) -> tuple[Options, PersonCrop]:
    shared = config.section("train").section("shared_ds_opt")
    options = {str(name).lower(): value for name, value in shared.items()}
    if options.pop("suppress_bad_poses", False):
        raise UsageError(
            "SUPPRESS_BAD_POSES needs AMASS's pose histogram, which is not here. Set it to false."
        )
    # HSMR reads this one, and does nothing with it.
    options.pop("use_skimage_antialias", None)
    own = {name: options.pop(name) for name in ("border_mode", "bbox_shape") if name in options}
    augm = None if config.get("augm") is None else config.section("augm")
    return options, PersonCrop(**_patch(config.section("policy")), **own, augm=augm)


def _v1_settings(config: Any) -> tuple[Options, PersonCrop]:
    own = config.section("train").section("cfg")
    if own.get(_KEYPOINT_ERROR):
        raise UsageError(
            f"{own.path_of(_KEYPOINT_ERROR)} is not supported. Set it to 0, and use {_FIT_ERROR}."
        )
    options = _renamed(own, _FILTERS, lambda name, value: getattr(People, name).convert(value))
    if own and not own.get(_FIT_ERROR):
        logger.warning("Without %s, a fit is valid by the people builder's limits.", own.path_of(_FIT_ERROR))
    holder = _holder("image_augmentation", own, config)
    augm = _renamed(
        holder.section("image_augmentation"),
        _AUGMENTATION,
        lambda name, value: PersonCrop(augm={name: value}),
    )
    policy = _holder("policy", own, config).section("policy")
    return options, PersonCrop(
        **_patch(policy),
        bbox_shape=policy.get("bbox_shape"),
        augm={**augm, "EXTREME_CROP_AUG_LEVEL": 1},
        # A null turns augmentation off.
        augment=holder.get("image_augmentation", {}) is not None,
    )


def _holder(name: str, own: Any, config: Any) -> Any:
    """The section whose `name` applies. A loader's `own` is usually a reference to that of the `config`."""
    if name not in own:
        return config
    if config.peek(name) == own.peek(name):
        config.ignore(name)
    return own


def _patch(policy: Any) -> Options:
    # It is the model's.
    policy.ignore("focal_length")
    return {name: policy[name] for name in _POLICY if name in policy}


def _renamed(section: Any, names: Mapping[str, str], check: Callable[[str, Any], object]) -> Options:
    """Its settings under our names. Each is checked here, so that an error has the name as it was written."""
    given = {theirs: ours for theirs, ours in names.items() if theirs in section}
    for theirs, ours in given.items():
        try:
            check(ours, section[theirs])
        except UsageError as error:
            raise UsageError(f"{section.path_of(theirs)} is wrong: {error}") from None
    return {ours: section[theirs] for theirs, ours in given.items()}

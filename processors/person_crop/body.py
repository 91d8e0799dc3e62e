"""What a flip, a rotation or a closer crop does to a person's 44 keypoints and pose parameters.

Keypoints 0 to 24 are OpenPose's, and 25 to 43 those of the motion-capture sets. Confidence comes last.
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np


def _swapping(length: int, left: Sequence[int], right: Sequence[int]) -> np.ndarray:
    order = np.arange(length)
    order[[*left, *right]] = [*right, *left]
    return order


_MIRRORED_KEYPOINTS = _swapping(
    44,
    left=(5, 6, 7, 12, 13, 14, 16, 18, 19, 20, 21, 30, 29, 28, 36, 35, 34),
    right=(2, 3, 4, 9, 10, 11, 15, 17, 22, 23, 24, 25, 26, 27, 31, 32, 33),
)
_MIRRORED_SMPL_JOINTS = _swapping(
    24, left=(1, 4, 7, 10, 13, 16, 18, 20, 22), right=(2, 5, 8, 11, 14, 17, 19, 21, 23)
)

# Shoulders, elbows, wrists, knees and ankles, as each of the two skeletons numbers them.
_LIMB_JOINTS = np.array([[2, 3, 4, 5, 6, 7, 10, 11, 13, 14], [33, 32, 31, 34, 35, 36, 26, 25, 29, 30]])
_KNEES_AND_ANKLES = _LIMB_JOINTS[:, 6:]
_HEAD = [0, 1, 15, 16, 17, 18, 37, 38, 42, 43]
_SMALLEST_BOX = 4

# The keypoints of a region, the margin around them, and how often it is drawn at levels 0 and 1: first for a
# full body, and then for an upper body.
_REGIONS = [
    ([*range(10), 12, *range(15, 19), 27, 28, *range(31, 44)], 1.1, (0.7, 0.2), (0, 0)),  # down to the hips
    ([*_HEAD, 2, 5, 33, 34], 1.2, (0.2, 0.1), (0.9, 0.2)),  # down to the shoulders
    ([*_HEAD, 2, 5], 1.3, (0.1, 0.1), (0.1, 0.2)),  # head
    ([1, 2, 5, 8, 9, 12, 27, 28, 33, 34, 37, 39, 40, 41], 1.1, (0, 0.1), (0, 0.2)),  # torso
    ([2, 3, 4, 31, 32, 33], 1.1, (0, 0.1), (0, 0.2)),  # right arm
    ([5, 6, 7, 34, 35, 36], 1.1, (0, 0.1), (0, 0.2)),  # left arm
    ([*range(8, 15), *range(19, 31), 39], 1.1, (0, 0.1), (0, 0)),  # legs
    ([9, 10, 11, *range(22, 28)], 1.1, (0, 0.1), (0, 0)),  # right leg
    ([12, 13, 14, 19, 20, 21, 28, 29, 30], 1.1, (0, 0.1), (0, 0)),  # left leg
]


def region_box(keypoints: np.ndarray, level: int, draw: float) -> tuple[np.ndarray, float] | None:
    """The centre and side of a box around the part of the body that `draw`, in [0, 1), picks."""
    visible = keypoints[:, 2] > 0
    if visible[_LIMB_JOINTS].any(axis=0).all():
        odds = [full_body[level] for _, _, full_body, _ in _REGIONS]
    elif not visible[_KNEES_AND_ANKLES].any() and visible[[*_HEAD, 33, 34]].sum() >= 2:
        odds = [upper_body[level] for _, _, _, upper_body in _REGIONS]
    else:
        return None
    ends = np.cumsum(odds)
    region, margin, _, _ = _REGIONS[ends.searchsorted(draw * ends[-1], "right")]
    if keypoints[region, 2].sum() <= 1:
        return None
    points = keypoints[region, :2][visible[region]]
    low, high = points.min(axis=0), points.max(axis=0)
    side = 1.2 * margin * float((high - low).max())
    return ((low + high) / 2, side) if side >= _SMALLEST_BOX else None


def mirrored_keypoints(keypoints: np.ndarray, far_edge: float) -> np.ndarray:
    """With x counted back from `far_edge`, and left and right swapped."""
    mirrored: np.ndarray = keypoints[_MIRRORED_KEYPOINTS]
    mirrored[:, 0] = far_edge - mirrored[:, 0]
    return mirrored


def mirrored_smpl_pose(pose: np.ndarray) -> np.ndarray:
    mirrored: np.ndarray = pose.reshape(24, 3)[_MIRRORED_SMPL_JOINTS] * np.array([1, -1, -1], pose.dtype)
    return mirrored.ravel()


def plane_rotation(degrees: float) -> np.ndarray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def rotated_orientation(orientation: np.ndarray, degrees: float, is_skel: bool) -> np.ndarray:
    """SMPL's orientation is a rotation vector, rotated about z. SKEL's is Euler angles, rotated about x."""
    from scipy.spatial.transform import Rotation

    if not np.isfinite(orientation).all():
        return orientation
    radians, values = math.radians(degrees), orientation.astype(float)
    if not is_skel:
        rotated = Rotation.from_rotvec([0, 0, radians]) * Rotation.from_rotvec(values)
        return np.array(rotated.as_rotvec(), np.float32)
    rotated = Rotation.from_rotvec([radians, 0, 0]) * Rotation.from_euler("YXZ", values[::-1])
    # In gimbal lock SciPy warns, and still gives angles that make this rotation.
    with warnings.catch_warnings(action="ignore"):
        return np.array(rotated.as_euler("YXZ")[::-1], np.float32)

"""Hands the frames of one pass over a video to all that want them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from typing import Protocol, TypeVar

import av

from ..errors import Reject
from .video_timeline import Timeline

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Frames = Callable[[Sequence[int]], Iterator[av.VideoFrame]]
"""Takes the indices of frames, which must rise strictly, and yields those frames as PyAV's."""


class Taker(Protocol[T_co]):
    """Makes something of a few frames of a video. It must not change them, since others get them too."""

    wanted: Sequence[int]
    """The indices of those frames, rising strictly."""
    reaches_end: bool
    """If so, the video's last packet is checked too."""

    def add(self, index: int, frame: av.VideoFrame) -> None: ...

    def result(self) -> T_co: ...


Plan = Callable[[Timeline], Taker[T]]


def feed(
    plans: Sequence[Plan[T]], timeline: Timeline, frames: Frames, frames_to_end: Frames | None = None
) -> list[T | Reject]:
    """The result of each plan's taker. `frames_to_end` is used if one of them reaches the video's end."""
    results: dict[int, T | Reject] = {}
    takers: dict[int, Taker[T]] = {}
    wanted_by: dict[int, list[int]] = defaultdict(list)
    for number, plan in enumerate(plans):
        try:
            takers[number] = plan(timeline)
        except Reject as reject:
            results[number] = copy(reject)
            continue
        for index in takers[number].wanted:
            wanted_by[index].append(number)
    if frames_to_end and any(taker.reaches_end for taker in takers.values()):
        frames = frames_to_end
    indices = sorted(wanted_by)
    for index, frame in zip(indices, frames(indices) if indices else (), strict=True):
        for number in filter(takers.__contains__, wanted_by[index]):
            try:
                takers[number].add(index, frame)
                # A finished taker is let go at once, with its encoder.
                if index == takers[number].wanted[-1]:
                    results[number] = takers.pop(number).result()
            except Reject as reject:
                # A copy, since the traceback would keep the taker's frames alive.
                results[number] = copy(reject)
                takers.pop(number, None)
    return [results[number] for number in range(len(plans))]

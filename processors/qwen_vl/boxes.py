"""Coordinates in a conversation's text, which have to follow its pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .rules import Size


@dataclass(frozen=True)
class Placement:
    """What became of an image, or of a video's frames."""

    source: Size
    """Upright."""
    size: Size
    """As the model sees it."""
    orientation: int = 1
    """The source's EXIF orientation, which the build has applied."""


@dataclass(frozen=True)
class Boxes:
    given: str | None
    """The value of --boxes."""
    model_type: str | None
    """That of --model, as transformers names it."""

    def will_move(self, row: dict[str, Any]) -> bool:
        """If so, its images are stored at the very size that the model sees."""
        return False

    def follow(
        self, row: dict[str, Any], source: str, images: Sequence[Placement], videos: Sequence[Placement]
    ) -> dict[str, Any]:
        """The row's `messages` and `extra`, if they change."""
        return {}

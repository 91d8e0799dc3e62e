"""What the builders of existing datasets share: their flags, and giving columns the names of their roles."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from datasets import Audio, Features, Image, Value

from ..errors import UsageError
from ..options import Option


class DatasetColumns:
    """A first base for the builder of a dataset whose columns have types already."""

    media_kinds: ClassVar[Mapping[str, Any]] = {"audio": Audio, "image": Image}

    dataset_config: Option[str | None] = Option(None, "Which of the dataset's configs.", metavar="NAME")
    dataset_revision: Option[str | None] = Option(
        None, "A branch, tag or commit on the Hub. [default: main]", metavar="REVISION"
    )
    audio_column: Option[str | None] = Option(None, "The column of audio, or none.", metavar="NAME")
    image_column: Option[str | None] = Option(None, "The column of images, or none.", metavar="NAME")
    text_column: Option[str | None] = Option(None, "The column of text, or none.", metavar="NAME")

    def can_hold(self, role: str, feature: Any) -> bool:
        """Audio and images may also be bytes, or paths."""
        kind = self.media_kinds.get(role)
        if kind and (isinstance(feature, kind) or feature in (Value("binary"), Value("large_binary"))):
            return True
        return feature in (Value("string"), Value("large_string"))

    def as_media(self, columns: Mapping[str, Any], roles: Mapping[str, str]) -> Features:
        """With those that play audio or image declared so."""
        features = Features(columns)
        for role, kind in self.media_kinds.items():
            if role in roles and not isinstance(features[roles[role]], kind):
                features[roles[role]] = kind()
        return features

    def chosen_column(self, role: str, fit: Sequence[str], dataset: str) -> str | None:
        """What the user's flag for audio, image or text says: one of the columns that `fit`, or `none`."""
        chosen: str | None = getattr(self, f"{role}_column")
        if chosen and chosen != "none" and chosen not in fit:
            raise UsageError(
                f"{dataset} has no column {chosen} that can hold {role}. Pass "
                f"--{role}-column with one of: {', '.join([*fit, 'none'])}."
            )
        return chosen

    @staticmethod
    def processor_for(roles: Collection[str]) -> str:
        if "audio" in roles:
            return "whisper" if "text" in roles else "audio"
        return "image" if "image" in roles else "none"

    @staticmethod
    def renamed(columns: Collection[str], roles: Mapping[str, str], *added: str) -> dict[str, str]:
        """Ours by theirs. A column whose name is needed for another becomes source_NAME."""
        role_of = {column: role for role, column in roles.items()}
        taken, names = {"key", *roles, *added}, {}
        for column in columns:
            name = column
            while name in taken or (name != column and name in columns):
                name = f"source_{name}"
            names[column] = role_of.get(column, name)
        return names

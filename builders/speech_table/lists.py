"""Finds the lists of audio files in a corpus."""

import re
from contextlib import suppress
from pathlib import Path

from shardsmith import ShardsmithError
from shardsmith.corpus import MediaList, label
from shardsmith.media import AUDIO_SUFFIXES

_AUDIO_COLUMN = re.compile(r"(^|[\t|;,{])[\s\"]*(audio|wav)([ _]?(file|path|name))*[ \"]*([\t|;,:]|$)", re.I)
_GAPS = re.compile(r"[\s_-]")
_LINES_ABOVE_A_HEADER = 20
# `detect` runs on every source, so it looks at no more than this of a large folder.
_PEEKED_NAMES = 200


class AudioList(MediaList):
    role, suffixes = "audio", AUDIO_SUFFIXES
    folders = ("", "wavs", "wav", "audio", "clips")
    row_fields = ("audio_filepath", "audio_path", "file_name")


class AudioLists:
    """The lists that are nearest to `source`, or the file that it is."""

    suffixes, folders = AudioList.suffixes, AudioList.folders

    def __init__(self, source: Path) -> None:
        self._source = source

    def peek(self) -> bool:
        """For `detect`: whether a quick look shows one."""
        found = AudioList.nearest(self._source, _PEEKED_NAMES)
        return any(map(_names_audio, (path for level in found for path in level[:_PEEKED_NAMES])))

    def open(
        self, encoding: str | None, audio: str | None, text: str | None, **more: str | None
    ) -> list[AudioList]:
        """`more` has the columns that the user chose for further roles."""
        for level in map(sorted, AudioList.nearest(self._source)):
            paths = level if self._source.is_file() else [p for p in level if _names_audio(p, audio)]
            if paths:
                chosen = {"audio": audio, "text": text, **more}
                return [AudioList(path, label(path, self._source), encoding, chosen) for path in paths]
        return []


def _names_audio(path: Path, column: str | None = None) -> bool:
    """Searched and not parsed, so that a list with a broken row or in another encoding is not skipped."""
    with suppress(OSError, ShardsmithError):
        lines = [line for line in AudioList.head(path).split("\n") if line.strip()]
        if re.search(r"\.(txt|list)\b", path.name):
            # Prose has commas, and may mention a file.
            rows = [line for line in lines if "|" in line or "\t" in line or line.startswith("{")]
            lines = rows if 2 * len(rows) > len(lines) else []
        top = lines[:_LINES_ABOVE_A_HEADER]
        if any(map(AudioList.names_file, top)) or any(map(_AUDIO_COLUMN.search, top[:1])):
            return True
        if column and any(_GAPS.sub("", column.lower()) in _GAPS.sub("", line.lower()) for line in top):
            return True
        if top and "|" in top[-1] and (re.match(r"LJ\d", top[-1]) or (path.parent / "wavs").is_dir()):
            return True
        return any(AudioList.starts_with_file(line, path) for line in top[-2:])
    return False

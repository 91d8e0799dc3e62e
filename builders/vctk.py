"""VCTK 0.92 or 0.80: a text file in txt/ for each clip in wav48_silence_trimmed/ or wav48/."""

from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar

from datasets import Audio, Features, Value

from shardsmith import Builder, Option, Record, ShardsmithError
from shardsmith.corpus import Landmark, Parts, find_clip, guess, list_folder

CLIPS = Landmark(r"wav48(_silence_trimmed)?", 2, fits=lambda path: (path.parent / "txt").is_dir())
MICS = ("mic1", "mic2")


class Vctk(Builder):
    default_processor = "whisper"
    layout_needs: ClassVar = {
        "texts in txt/SPEAKER": r"txt/[ps]\d+/",
        "clips in wav48_silence_trimmed/": r"wav48\w*/",
    }

    mic: Option[str | None] = Option(
        None, "Which microphone of release 0.92. [default: mic1]", choices=(*MICS, "both")
    )

    @classmethod
    def detect(cls, source: Path) -> int:
        # Less than a table, which may be the user's own choice of these rows.
        return 45 if CLIPS.is_in(source) else 0

    def columns(self) -> Features:
        return Features({"audio": Audio(), "text": Value("string"), "language": Value("string")})

    def records(self, split: str) -> Iterator[Record]:
        texts, endings = self._clips.parent / "txt", self._endings
        speakers = [name for name, is_folder in list_folder(texts) if is_folder]
        return Parts(partial(self._said_by, texts / speaker, endings) for speaker in speakers)

    def _said_by(self, folder: Path, endings: list[str]) -> Iterator[Record]:
        speaker = folder.name
        for path in (folder / name for name, _ in list_folder(folder) if name.lower().endswith(".txt")):
            text = " ".join(line.strip() for _, line in self.read_lines(path) if line.strip())
            for name in (path.stem + ending for ending in endings):
                clip = find_clip(self.find_media, f"{speaker}/{name}", self._clips)
                fields = {"audio": clip, "text": text, "language": "en"}
                yield Record(name.rpartition(".")[0], fields, self.label(path), speaker)

    @cached_property
    def _clips(self) -> Path:
        found = CLIPS.find(self.source)
        if len({path.parent for path in found}) != 1:
            raise ShardsmithError(f"{self.source} does not hold one VCTK. Name the folder that has its txt/.")
        return found[-1]

    @cached_property
    def _endings(self) -> list[str]:
        """What follows a text's name in the names of its clips."""
        if self._clips.name == "wav48":
            if self.mic not in (None, "mic1"):
                raise ShardsmithError("VCTK 0.80, with wav48/, has one microphone. Leave out --mic.")
            return [".wav"]
        if not self.mic:
            guess("The clips are those of mic1. --mic picks mic2 or both.")
        return [f"_{mic}.flac" for mic in (MICS if self.mic == "both" else [self.mic or "mic1"])]

"""CoVoST 2: translations of Common Voice's clips, from covost_v2.fr_en.tsv or its lists by split."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

from datasets import Features, Value

from shardsmith import Builder, Option, Record, Reject, ShardsmithError
from shardsmith.corpus import (
    SPLITS,
    Landmark,
    Parts,
    Row,
    SpeechList,
    Table,
    clip_key,
    guess,
    open_archive,
    peeking,
    some,
    split_called,
)

NAME = re.compile(r"covost_v2\.([\w-]+?)_([\w-]+)(?:\.(train|dev|test))?\.(?:tsv|csv)(?:\.tar)?(?:\.gz)?")
LISTS = Landmark(NAME.pattern, 2)


class List(NamedTuple):
    path: Path
    language: str
    target: str
    split: str
    """Empty for the list as it is downloaded, which has a column of splits and lacks the sentences."""


class Covost(SpeechList, Builder):
    default_processor = "whisper"
    config_option = "locale"
    reads_tars = True
    layout_needs: ClassVar = {
        "a list such as covost_v2.fr_en.tsv": r"covost_v2\.",
        "its columns path and translation": None,
    }
    usual_columns = "path", "sentence"

    locale: Option[tuple[str, ...]] = Option(
        (), "Which pair, such as en_de, or source language. Repeatable.", multiple=True, metavar="CODE"
    )

    @classmethod
    def detect(cls, source: Path) -> int:
        # A folder with Common Voice's own lists stays that corpus.
        return (95 if source.is_file() else 60) if LISTS.is_in(source) else 0

    def list_columns(self) -> list[str]:
        return ["sentence", *(name for table in self._tables.values() for name in table.columns), "client_id"]

    def columns(self) -> Features:
        return Features({**super().columns(), "translation": Value("string")})

    def splits(self) -> list[str]:
        return [split for split in SPLITS if split in self._named_splits] or ["train"]

    def other_splits(self) -> list[str]:
        return sorted(self._named_splits.difference(SPLITS))

    def records(self, split: str) -> Iterator[Record | Reject]:
        return Parts.chain(
            table.parts().pipe(self._records_in, one, self._sentences(one), split)
            for one, table in self._tables.items()
            if one.split in ("", split)
        )

    def _records_in(
        self,
        rows: Iterable[Row | Reject],
        one: List,
        sentences: dict[str, tuple[str, str]] | None,
        split: str,
    ) -> Iterator[Record | Reject]:
        folders = [
            folder for home in self._homes(one) for folder in (home / "clips", home) if folder.is_dir()
        ]
        takes_rejects = one.split or split == self.splits()[0]
        for row in rows:
            if isinstance(row, Reject):
                yield from [row] if takes_rejects else []
                continue
            if not one.split and split_of_row(row) != split:
                continue
            name = self.audio_of(row)
            key, translation = clip_key(name), row["translation"]
            if sentences is not None and name not in sentences:
                detail = f"{name} is not in validated.tsv. CoVoST 2 goes with release 4 of Common Voice"
                yield Reject("empty_text", detail, key=key, source=row.source)
                continue
            if sentences is not None:
                row.cells["sentence"], row.cells["client_id"] = sentences[name]
            fields = self.fields_of(row, self.find_media(name, *folders), one.language)
            fields["translation"] = translation
            yield Record(key, fields, row.source, row.get("client_id"), row.cells)

    def _homes(self, one: List) -> list[Path]:
        """Where the source language's folder of Common Voice may be."""
        near = [*self.media_root, one.path.parent, one.path.parent.parent]
        above_clips = [root.parent for root in self.media_root if root.name == "clips"]
        return [*(home for folder in near for home in (folder / one.language, folder)), *above_clips]

    def _sentences(self, one: List) -> dict[str, tuple[str, str]] | None:
        """Each clip's sentence and speaker, for a list that lacks them."""
        if "sentence" in self._tables[one].columns:
            return None
        paths = (home / "validated.tsv" for home in self._homes(one))
        if not (path := next((path for path in paths if path.is_file()), None)):
            raise ShardsmithError(
                f"{one.path.name} lacks the sentences, which are in Common Voice's validated.tsv. Pass "
                f"--media-root with the folder of {one.language} in its release 4."
            )
        rows = (row for row in self.read_table(path, ["path", "sentence"]) if isinstance(row, Row))
        return {row["path"]: (row["sentence"], row.get("client_id")) for row in rows}

    @cached_property
    def _tables(self) -> dict[List, Table]:
        return {one: self.read_table(unpacked(one.path), ["path", "translation"]) for one in self._lists()}

    def _lists(self) -> list[List]:
        named = ((path, NAME.fullmatch(path.name)) for path in LISTS.find(self.source))
        if not (lists := [List(path, n[1], n[2], split_called(n[3] or "")) for path, n in named if n]):
            raise ShardsmithError(
                f"{self.source} holds no list such as covost_v2.fr_en.tsv. Name its folder."
            )
        pairs = sorted({f"{one.language}_{one.target}" for one in lists})
        names = {one: {"all", one.language, f"{one.language}_{one.target}"} for one in lists}
        lists = [one for one in lists if names[one].intersection(self.locale or ["all"])]
        unknown = sorted(set(self.locale).difference(*names.values()))
        if unknown or len({one.target for one in lists}) > 1:
            problem = f"has no pair {unknown[0]}" if unknown else "has translations into several languages"
            raise ShardsmithError(f"{self.source} {problem}. Pass --locale with one of: {', '.join(pairs)}.")
        if len({one.language for one in lists}) > 1:
            taken = sorted({f"{one.language}_{one.target}" for one in lists})
            guess(f"The splits are made of {some(taken)}. --locale picks among them.")
        # The lists by split are made from the whole one, and that is unpacked from its tar.
        divided = {one.language for one in lists if one.split}
        kept = [one for one in lists if one.split or one.language not in divided]
        return list({(one.language, one.split): one for one in reversed(kept)}.values())[::-1]

    @cached_property
    def _named_splits(self) -> set[str]:
        with peeking():
            rows = (row for one, table in self._tables.items() if not one.split for row in table)
            named = {split_of_row(row) for row in rows if isinstance(row, Row)}
        if others := sorted(named.difference(SPLITS)):
            guess(f"Built only when named with --split, as CoVoST 2 leaves them out: {', '.join(others)}.")
        return named | {one.split for one in self._tables if one.split}


def unpacked(path: Path) -> Path:
    return open_archive(path) / path.name.partition(".tar")[0] if ".tar" in path.name else path


def split_of_row(row: Row) -> str:
    name = split_called(row.get("split"))
    return "train" if name in ("", "train_covost") else name

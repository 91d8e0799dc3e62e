"""Timed captions as HowTo100M has them: one JSON object of video id to lists of `start`, `end` and `text`."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from datasets import List, Value

from shardsmith import ModelFiles, Record, Reject
from shardsmith.corpus import logger, parse_json, read_json_members

# MMPT's limits for one caption. They apply to its token ids; its text is kept whole.
_MAX_CHARACTERS, _MAX_TOKENS = 96, 32
_VIDEOS_PER_BATCH = 64
_PARTS = ("start", "end", "text")


class Captions:
    def __init__(self, path: Path, encoding: str | None, tokenizer: str | None) -> None:
        self._path, self._encoding = path, encoding
        # Loaded now, so that a wrong name shows before gigabytes of captions are read.
        self._tokenizer = ModelFiles(tokenizer, "--tokenizer").tokenizer()[0] if tokenizer else None

    def columns(self) -> dict[str, Any]:
        tokens = {} if self._tokenizer is None else {"token_ids": List(List(Value("int32")))}
        times = {name: List(Value("float64")) for name in ("start", "end")}
        return {**times, "text": List(Value("string")), **tokens}

    def add_to(self, records: Iterable[Record], split: str) -> Iterator[Record | Reject]:
        """`records` with the captions that their keys have. One that has none gets empty lists."""
        without = 0
        with self._spooled() as entry_of:
            rows = (self._captioned(record, entry_of(record.key)) for record in records)
            while batch := list(islice(rows, _VIDEOS_PER_BATCH)):
                without += sum(isinstance(row, Record) and not row.fields["text"] for row in batch)
                yield from batch if self._tokenizer is None else _tokenised(batch, self._tokenizer)
        if without:
            notice = "%s has no captions for %d of the videos in %s. They are kept."
            logger.warning(notice, self._path.name, without, split)

    @contextmanager
    def _spooled(self) -> Iterator[Callable[[str], Any]]:
        """Finds a video's entry. HowTo100M's take many gigabytes, so they wait on disk."""
        with tempfile.TemporaryFile() as spool:
            places = {}
            for video, entry in read_json_members(self._path, self._path.name, self._encoding):
                places[video] = spool.tell()
                spool.write(pickle.dumps(_parse(entry), pickle.HIGHEST_PROTOCOL))

            def entry_of(video: str) -> Any:
                if video not in places:
                    return {name: [] for name in _PARTS}
                spool.seek(places[video])
                return pickle.load(spool)

            yield entry_of

    def _captioned(self, record: Record, entry: dict[str, Any] | str) -> Record | Reject:
        if isinstance(entry, str):
            detail = f"its captions in {self._path.name} are wrong: {entry}"
            return Reject("bad_captions", detail, key=record.key, source=record.source)
        return replace(record, fields={**record.fields, **entry})


def _parse(entry: Any) -> dict[str, list[Any]] | str:
    """A video's fields, or what is wrong with them."""
    if isinstance(entry, Reject):
        return entry.detail
    try:
        # MMPT keeps each video's captions as JSON text.
        entry = parse_json(entry, "their text") if isinstance(entry, str) else entry
        lists = [
            entry[name] for name in _PARTS if isinstance(entry, dict) and isinstance(entry.get(name), list)
        ]
        if len(lists) != len(_PARTS) or len(set(map(len, lists))) != 1:
            return "start, end and text must be lists of one length"
        starts, ends, texts = lists
        # pandas writes NaN for an empty caption.
        texts = [text if isinstance(text, str) else None for text in texts]
        return {"start": list(map(_seconds, starts)), "end": list(map(_seconds, ends)), "text": texts}
    except (OverflowError, Reject, ValueError) as error:
        return str(error)


def _seconds(value: Any) -> float:
    # The bound keeps out NaN, and whatever MMPT's float32 cannot hold.
    if isinstance(value, bool) or not isinstance(value, int | float | str) or not abs(float(value)) < 1e38:
        raise ValueError(f"{value!r:.40} is not a time in seconds")
    return float(value)


def _tokenised(rows: list[Record | Reject], tokenizer: Any) -> Iterator[Record | Reject]:
    texts = (text or "" for row in rows if isinstance(row, Record) for text in row.fields["text"])
    # Half of a character would stop the tokenizer. The engine rejects its row.
    cut = [text[:_MAX_CHARACTERS].encode(errors="replace").decode() for text in texts]
    encodings = iter(tokenizer.encode_batch_fast(cut, add_special_tokens=False))
    for row in rows:
        if isinstance(row, Record):
            token_ids = [
                encoding.ids[:_MAX_TOKENS] for encoding in islice(encodings, len(row.fields["text"]))
            ]
            row = replace(row, fields={**row.fields, "token_ids": token_ids})
        yield row

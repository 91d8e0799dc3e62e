"""Each annotation file, written again as Windows, spreadsheets and people save it, gives the same rows."""

import csv
import gzip
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from support.conversations import chat
from support.images import GOLDFISH, TENCH, write_tree
from support.listing import listed

from shardsmith import ShardsmithError
from shardsmith.builders.common_voice import CommonVoice
from shardsmith.builders.image_folder import ImageFolder
from shardsmith.builders.sharegpt import ShareGpt
from shardsmith.builders.video_features import VideoFeatures

np.save(ARRAY := io.BytesIO(), np.ones((1, 2)))
FEATURES = dict.fromkeys(["007.npy", "vidéo.npy", "None.npy"], ARRAY.getvalue())
CLASSES = dict.fromkeys([f"train/{TENCH}/1.JPEG", f"train/{GOLDFISH}/1.JPEG"], "x")
FLAT = dict.fromkeys([f"val/ILSVRC2012_val_0000000{n}.JPEG" for n in (1, 2)], "x")
TRUTH = "ILSVRC2012_validation_ground_truth.txt"
SENTENCES = ["None", "Çà, et là", '"Go," he said; 1.50']
CHATS = [chat("Çà <image>", id="007", image="a b\\c.jpg"), chat("null", id=17), chat("NA", id="007")]
NAMES = [[TENCH, "tench, Tinca tinca"], [GOLDFISH, "poisson doré"]]
CAPTIONS = {"007": {"start": [0.5], "end": [2], "text": ["çà"]}}


@dataclass
class Kind:
    builder: type
    name: str
    content: list | dict
    """Rows of cells, or a JSON value."""
    others: dict
    column: str
    expected: list
    separator: str = ""
    has_header: bool = False
    options: Callable[[Path], dict] = field(default=lambda path: {})

    def text(self):
        if self.separator:
            return "".join(self.separator.join(row) + "\n" for row in self.content)
        values = self.content if self.name.endswith(".jsonl") else [self.content]
        indent = None if self.name.endswith(".jsonl") else 1
        return "".join(json.dumps(value, ensure_ascii=False, indent=indent) + "\n" for value in values)

    def rows(self, folder, content, name=None, **options):
        write_tree(folder, {**self.others, name or self.name: content})
        return listed(self.builder, folder, **self.options(folder / (name or self.name)), **options)


WORDS, NOUNS, IDS = [words for _, words in NAMES], [GOLDFISH, TENCH], ["007", "17", "007"]
KINDS = {
    "common_voice": Kind(
        CommonVoice,
        "dev.tsv",
        [["client_id", "path", "sentence", "up_votes", "segment"]]
        + [["007", f"{n}.mp3", text, "2", ""] for n, text in enumerate(SENTENCES)],
        {f"clips/{n}.mp3": "x" for n in range(3)},
        *("text", SENTENCES, "\t", True),
        options=lambda path: {"keep_columns": True, "locale": "fr"},
    ),
    "json": Kind(ShareGpt, "a.json", CHATS, {"a b/c.jpg": "x"}, "id", IDS),
    "json_lines": Kind(ShareGpt, "a.jsonl", CHATS, {"a b/c.jpg": "x"}, "id", IDS),
    "json_wrapper": Kind(ShareGpt, "a.json", {"version": 1, "data": CHATS}, {"a b/c.jpg": "x"}, "id", IDS),
    "solution": Kind(
        ImageFolder,
        "LOC_val_solution.csv",
        [["ImageId", "PredictionString"]]
        + [[f"ILSVRC2012_val_0000000{n}", f"{noun} 1 2 3 4 "] for n, noun in enumerate(NOUNS, 1)],
        *(FLAT, "noun_id", NOUNS, ",", True),
    ),
    "synsets": Kind(ImageFolder, "LOC_synset_mapping.txt", NAMES, CLASSES, "text", WORDS, " "),
    "class_index": Kind(
        ImageFolder, "imagenet_class_index.json", dict(enumerate(NAMES)), CLASSES, "text", WORDS
    ),
    "ground_truth": Kind(
        ImageFolder,
        TRUTH,
        [["1"], ["2"]],
        {**FLAT, "map_clsloc.txt": f"{GOLDFISH} 1 a\n{TENCH} 2 b\n"},
        *("noun_id", NOUNS, " "),
    ),
    "devkit_order": Kind(
        ImageFolder,
        "map_clsloc.txt",
        [[GOLDFISH, "1", "goldfish"], [TENCH, "2", "tench"]],
        {**FLAT, TRUTH: "1\n2\n"},
        *("noun_id", NOUNS, " "),
    ),
    "ids": Kind(
        VideoFeatures,
        "train.lst",
        [["vidéo"], ["007"], ["None"]],
        FEATURES,
        *("features", [("vidéo.npy", True), ("007.npy", True), ("None.npy", True)], " "),
    ),
    "captions": Kind(
        VideoFeatures,
        "captions.json",
        CAPTIONS,
        {**FEATURES, "train.lst": "007\nNone\n"},
        *("text", [["çà"], []]),
        options=lambda path: {"captions": path},
    ),
}

ANY_TEXT = {
    **{
        name: lambda text, name=name: text.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
    },
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "crlf_twice": lambda text: text.replace("\n", "\r\r\n"),
    "blank_lines": lambda text: "\n" + text.replace("\n", "\n  \n"),
    "trailing_space": lambda text: text.replace("\n", " \n"),
    "no_final_newline": lambda text: text.removesuffix("\n"),
    "ctrl_z": lambda text: text + "\x1a",
    "fence": lambda text: f"```text\n{text}```\n",
    "remark": lambda text: f"# exported by hand\n{text}",
    "gzip": lambda text: gzip.compress(text.encode()),
}


def sheet(rows, separator, **dialect):
    csv.writer(file := io.StringIO(), delimiter=separator, **dialect).writerows(rows)
    return file.getvalue()


def excel_tabs(rows):
    def cell(text):
        return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text

    return "".join("\t".join(map(cell, row)) + "\r\n" for row in rows).encode("utf-16")


ANY_CELLS = {
    **{f"separator_{ord(mark)}": lambda rows, mark=mark: sheet(rows, mark) for mark in ",;\t|"},
    "all_quoted": lambda rows: sheet(rows, ",", quoting=csv.QUOTE_ALL),
    "empty_rows": lambda rows: sheet([line for row in rows for line in (row, ["", "", ""])], ";"),
    "empty_columns": lambda rows: sheet([[*row, "", ""] for row in rows], ","),
    "excel_unicode_text": excel_tabs,
}
WITH_HEADER = {
    "title": lambda rows: sheet([["Export of 2024, final"], [], *rows], ","),
    "sep_line": lambda rows: "sep=;\n" + sheet(rows, ";"),
    "capitals": lambda rows: sheet([[f" {name.upper()} " for name in rows[0]], *rows[1:]], "\t"),
    "words": lambda rows: sheet([[name.replace("_", " ").title() for name in rows[0]], *rows[1:]], ";"),
    "reversed": lambda rows: sheet([row[::-1] for row in rows], ","),
    "joined": lambda rows: sheet([*rows[:2], rows[0], *rows[2:]], ","),
}


def forms():
    for name, kind in KINDS.items():
        saved = {form: save(kind.text()) for form, save in ANY_TEXT.items()}
        for group, applies in ((ANY_CELLS, kind.separator), (WITH_HEADER, kind.has_header)):
            saved |= {form: save(kind.content) for form, save in group.items() if applies}
        yield pytest.param(kind, saved, id=name)


@pytest.mark.parametrize(("kind", "saved"), list(forms()))
def test_every_form_gives_the_rows_of_the_clean_file(tmp_path, kind, saved):
    clean = kind.rows(tmp_path / "fr", kind.text())
    assert [fields[kind.column] for _, _, fields in clean] == kind.expected
    stem, extension = kind.name.split(".")
    assert kind.rows(tmp_path / "upper/fr", kind.text(), f"{stem}.{extension.upper()}") == clean
    assert {form: kind.rows(tmp_path / "fr", content) for form, content in saved.items()} == dict.fromkeys(
        saved, clean
    )


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if not kind.text().isascii()])
def test_a_legacy_encoding_is_asked_for_and_then_read(tmp_path, name):
    kind = KINDS[name]
    clean, content = kind.rows(tmp_path, kind.text()), kind.text().encode("cp1252")
    with pytest.raises(ShardsmithError, match=rf"{kind.name} line \d+ .*--encoding"):
        kind.rows(tmp_path, content)
    assert kind.rows(tmp_path, content, encoding="cp1252") == clean


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("synsets", "Synsets\n\n"),
        ("ground_truth", "label\n"),
        ("devkit_order", "Map\n"),
        ("ids", "Video ID\n"),
    ],
)
def test_a_list_without_a_header_may_be_given_one(tmp_path, name, title):
    kind = KINDS[name]
    assert kind.rows(tmp_path, title + kind.text()) == kind.rows(tmp_path, kind.text())


@pytest.mark.parametrize("name", ["Dev.csv", "dev.tsv.gz", "dev.txt"])
def test_a_list_of_common_voice_is_found_under_the_name_that_a_program_gave_it(tmp_path, name):
    kind = KINDS["common_voice"]
    assert kind.rows(tmp_path / "a/fr", kind.text(), name) == kind.rows(tmp_path / "fr", kind.text())


def test_another_corpus_with_a_train_tsv_is_not_claimed_as_common_voice(tmp_path):
    write_tree(tmp_path, {"train.tsv": "audio\ttext\na.wav\thello\n", "test.csv": "path,sentence\n"})
    assert CommonVoice.detect(tmp_path) == CommonVoice.detect(tmp_path / "train.tsv") == 15


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("ground_truth", "1\n2x\n", "line 2 is '2x'"),
        ("class_index", '{"0": ["a"', r"imagenet_class_index\.json line 1 is not valid JSON"),
        ("solution", b"PK\x03\x04 a workbook", r"LOC_val_solution\.csv is not text .* save it as CSV"),
        ("solution", "ImageId,PredictionString\n", "gives no image a label"),
        ("ground_truth", "", "ground truth is empty"),
        ("solution", "Image,Label\n", "no header that names the columns"),
    ],
)
def test_what_cannot_be_read_for_sure_is_a_message(tmp_path, name, content, message):
    with pytest.raises(ShardsmithError, match=message):
        KINDS[name].rows(tmp_path, content)


def test_a_validation_folder_without_labels_is_no_class_called_val(tmp_path):
    with pytest.raises(ShardsmithError, match="have no labels"):
        listed(ImageFolder, write_tree(tmp_path, FLAT))

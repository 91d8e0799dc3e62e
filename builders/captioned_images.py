"""Images with captions: beside them, in COCO's or Flickr's files, or in any list of files or addresses."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from datasets import Image

from shardsmith import Builder, Option, Reject
from shardsmith.corpus import (
    CaptionedMedia,
    CaptionList,
    Row,
    Score,
    filled_lines,
    guess,
    split_quoted,
    splits_in,
    start_of,
)
from shardsmith.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES

TOKEN_LINE = re.compile(r'"?([^\t#]+\.\w[^\t#]*)#\d+"?(?:([\t ,;|]) *(.*))?')
OUTER_LIST = re.compile(r'[^{\[]*\{.*?"(images|annotations)"\s*:\s*\[\s*\{', re.DOTALL)
ROW_START = re.compile(r'[^{]*\{[^{\[]*"(image|file_name)"\s*:')
OF_VIDEOS = re.compile(r'"video\d+"|\.(mp4|avi|webm|mkv)"')


class ImageList(CaptionList):
    role, suffixes = "image", IMAGE_SUFFIXES
    folders = ("", "images", "Images", "image", "imgs", "img", "photos")
    column_names: ClassVar = {
        "image": "image imagepath imagefile imagefilename imagename img imgpath imgname filename filepath "
        "path file photo imageid imgid imageurl imgurl photourl url link",
        **CaptionList.column_names,
    }


class CaptionedImages(CaptionedMedia, Builder):  # type: ignore[override]
    default_processor = "image"
    layout_needs: ClassVar = {
        "images": rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\Z",
        "captions beside them or in a list": None,
    }
    list_class, always_has_captions = ImageList, True

    image_column: Option[str | None] = Option(
        None, "The column of images: its name, or its number if there is no header.", metavar="NAME"
    )

    @classmethod
    def media_feature(cls) -> Image:
        return Image()

    @classmethod
    def fit_of_folders(cls, pairs: Sequence[tuple[Path, Path | None]]) -> int:
        captioned = [image for image, caption in pairs if caption]
        # Then it is a cover or a thumbnail, and the text is about the recording.
        recordings = (
            image.with_suffix(end) for image in captioned[:2] for end in AUDIO_SUFFIXES + VIDEO_SUFFIXES
        )
        if 2 * len(captioned) < len(pairs) or any(path.is_file() for path in recordings):
            return 0
        return Score.CAPTIONS_BESIDE

    @classmethod
    def known_files(cls, paths: Sequence[Path]) -> list[Path]:
        forms = {path: form_of(path) for path in paths}
        # Whoever has put Karpathy's splits beside COCO's own means to use them.
        found = ([path for path in paths if forms[path] == form] for form in ("karpathy", "coco", "token"))
        files = next(filter(None, found), [])
        return [path for path in files if "lemma" not in path.name] or files

    def known_rows(self, path: Path) -> Iterator[Row | Reject]:
        readers = {"karpathy": self._karpathy, "coco": self._coco, "token": self._flickr}
        return readers[str(form_of(path))](path)

    def _coco(self, path: Path) -> Iterator[Row | Reject]:
        name, members = self.label(path), ("images", "annotations")
        split = next(iter(splits_in(path.name) or splits_in(path.parent.name)), "train")
        # The releases share their images, so two of them must not become one split.
        if (own := re.fullmatch(r"captions_([a-z]+)(\d{4})\.json", path.name)) and self.source.is_dir():
            years = {one.stem[-4:] for one in path.parent.glob(f"captions_{own[1]}????.json")}
            if sum((path.parent.parent / f"{own[1]}{year}").is_dir() for year in years) > 1:
                split = own[1] + own[2]
        guess(f"{name} has COCO's form, and is split {split}.")
        for one in ImageList.join_captions(path, name, self.encoding, members, ("id", "image_id")):
            if isinstance(one, Reject):
                yield one
            else:
                image, captions, source = one
                yield row_of(
                    str(image.get("file_name") or ""), captions, split, source, license=image.get("license")
                )

    def _karpathy(self, path: Path) -> Iterator[Row | Reject]:
        guess(f"{self.label(path)} has Karpathy's splits. To use another list, name it as SOURCE.")
        for row in self.read_json_rows(path, ["filename", "sentences"]):
            if isinstance(row, Reject):
                yield row
                continue
            fields = row.fields
            image = "/".join(str(fields[part]) for part in ("filepath", "filename") if fields.get(part))
            sentences = fields.get("sentences")
            captions = (
                [one.get("raw") if isinstance(one, dict) else one for one in sentences]
                if isinstance(sentences, list)
                else []
            )
            split = str(fields.get("split") or "")
            # For --where, in which `split` is the one that is built.
            yield row_of(image, captions, split, row.source, karpathy_split=split)

    def _flickr(self, path: Path) -> Iterator[Row | Reject]:
        name = self.label(path)
        for number, line in filled_lines(path, name, self.encoding):
            if not (found := TOKEN_LINE.fullmatch(line)):
                yield Reject(
                    "malformed_row",
                    "the line is not IMAGE#NUMBER and a caption",
                    source=f"{name} line {number}",
                )
                continue
            # A spreadsheet has saved it if it has other separators, or quotes around the name.
            quoted = (
                split_quoted(line, found[2] or "\t") if line[0] == '"' or found[2] in (",", ";") else None
            )
            cells = {
                "image": found[1],
                "caption": (quoted[1] if quoted and len(quoted) == 2 else found[3] or "").strip(),
            }
            yield Row(cells, f"{name} line {number}")


def form_of(path: Path) -> str | None:
    if re.search(r"\.token|captions?\.txt", name := path.name.lower()):
        lines = [line.strip() for line in start_of(path).split("\n") if line.strip()][:20]
        named = (found[1] for line in lines if (found := TOKEN_LINE.fullmatch(line)))
        return (
            "token"
            if 2 * sum(one.lower().endswith(IMAGE_SUFFIXES) for one in named) >= len(lines) > 0
            else None
        )
    if not name.endswith((".json", ".json.gz")):
        return None
    start = start_of(path)
    # A row of a list may have such a member too.
    if not OUTER_LIST.match(start) or ROW_START.match(start) or OF_VIDEOS.search(start):
        return None
    if '"sentences"' in start and '"filename"' in start:
        return "karpathy"
    # The captions come after all the images, so in a large file only its name shows them.
    has_captions = "caption" in name or ('"caption"' in start and '"image_id"' in start)
    return "coco" if has_captions and ('"file_name"' in start or '"image_id"' in start) else None


def row_of(image: str, captions: list[Any], split: str, source: str, **more: Any) -> Row:
    cells = {name: str(cell) for name, cell in more.items() if cell is not None}
    return Row(
        {"image": image, "captions": json.dumps(captions, default=str), "split": split, **cells}, source
    )

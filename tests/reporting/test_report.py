"""`shardsmith report` on built datasets, read as text."""

import html
import json
import re
import shutil
from base64 import b64decode
from io import BytesIO

import fsspec
import numpy as np
import PIL.Image
import pytest
from click.testing import CliRunner
from support.conversations import chat, picture, save_rows
from support.features import ragged, write_features
from support.images import noise, saved, write_tree
from support.notes import Notes, write_notes
from support.outputs import IN_PROCESS, published_bytes, python
from support.s3 import s3_server
from support.speech import common_voice, sound_file, tone
from support.video import write_video

import shardsmith
from shardsmith.dataset.manifest import Manifest
from shardsmith.formats import FORMATS
from shardsmith.hub.upload import Version
from shardsmith.reporting.cards import card_of
from shardsmith.scripts.cli import commands


def run(*arguments, status=0):
    result = CliRunner().invoke(commands, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output.strip()


def page_of(out):
    with open(run(out), encoding="utf-8") as page:
        return page.read()


def built_page(source, out, **options):
    shardsmith.build(source, out, **IN_PROCESS, **options)
    return page_of(out)


def words(page, section):
    markup = re.search(rf'<section id="{section}">(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def test_an_image_is_shown_with_each_caption_once(tmp_path, out):
    captions = ["<b>A cat</b> & co", *(f"Caption {number}." for number in range(9))]
    listed = json.dumps({"file_name": "a.png", "captions": captions})
    source = write_tree(tmp_path / "photos", {"a.png": saved(noise()), "metadata.jsonl": listed})
    page = built_page(source, out)
    assert f"64 × 48 PNG {' '.join(captions[:8])} and 2 more captions" in words(page, "gallery")
    assert "<b>A cat" not in page
    assert "conflict" not in words(built_page(source, out, row_per_caption=True), "duplicates")


def test_speech_is_compared_by_its_source_clips_and_speakers(tmp_path, out, tiny):
    source = common_voice(tmp_path / "hi", train=6, dev=1, test=2)
    for number, name in enumerate(sorted((source / "clips").iterdir())):
        name.write_bytes(sound_file(tone(0.3, pitch=200 + 20 * number)))
    shutil.copy(source / "clips/train_2.wav", source / "clips/test_1.wav")
    shutil.copy(source / "clips/train_3.wav", source / "clips/train_4.wav")
    (source / "clips/train_5.wav").write_bytes(b"")
    for name, old, new in [("train", "sentence 4\t2", "sentence 3\t7"), ("dev", "speaker0", "another")]:
        (source / f"{name}.tsv").write_text((source / f"{name}.tsv").read_text().replace(old, new))

    page = built_page(source, out, model=tiny, mel_storage="compact")
    duplicates, leakage = words(page, "duplicates"), words(page, "leakage")
    assert "1 row is an exact copy of another 2 rows train train_3 train train_4" in duplicates
    assert "2 rows train train_2 test test_1 train sentence 2 test sentence 1" in duplicates
    assert "test shares 1 media file with train , in 50% of its rows (1)" in leakage
    assert "test shares 2 speakers with train , in 100% of its rows (2)" in leakage
    assert "validation" not in leakage
    assert "empty_media 1 row rejected train 1 hi/train.tsv line 7" in words(page, "rejects")
    assert "Duration seconds train always 0.3" in words(page, "distributions")
    assert words(page, "gallery").count("input_features, 80 × 3000 float32") == 8
    stored = b"".join(path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert b"speaker0" not in stored and str(tmp_path) not in page


def test_cuts_of_one_recording_differ_but_leak_it(tmp_path, out):
    (tmp_path / "talk.wav").write_bytes(sound_file(tone(20)))
    cuts = {"train": [0, 2, 2], "test": [4]}
    for name, offsets in cuts.items():
        rows = [{"audio_filepath": "talk.wav", "text": "Hi", "offset": at, "duration": 1} for at in offsets]
        save_rows(tmp_path / f"{name}.jsonl", rows)
    page = built_page(tmp_path, out, builder="speech_table", processor="audio")
    assert words(page, "duplicates").startswith("Duplicates 1 row is an exact copy of another 2 rows")
    assert "No media file is in more than one split. 1 recording is in more" in words(page, "leakage")
    assert page.count("<audio ") == 4


def test_conversations_may_share_an_image_within_a_split(tmp_path, out):
    write_tree(tmp_path / "chats", {"a.png": picture(1), "copy.png": picture(1), "b.png": picture(2)})
    train = [
        chat("<image>What?", image="a.png", id="first"),
        chat("<image>Why?", image="a.png", id="another-question"),
        chat("<image>What?", image="b.png", id="another-image"),
        chat("<image>What?", image="copy.png", id="second"),
        chat("Plain", id="plain"),
    ]
    test = [chat("Plain", id="plain-again"), chat("<image>Who?", image="b.png", id="seen"), chat("New")]
    save_rows(tmp_path / "chats/train.jsonl", train)
    save_rows(tmp_path / "chats/test.jsonl", test)
    page = built_page(tmp_path / "chats", out)
    assert words(page, "duplicates") == (
        "Duplicates 2 rows are exact copies of another "
        "2 rows train first train second What? 2 rows train plain test plain-again Plain"
    )
    assert "2 rows train another-image test seen" in words(page, "leakage")
    assert "test shares 1 text row with train" in words(page, "leakage")


def test_a_row_that_shows_an_image_twice_leaks_once(tmp_path, out):
    write_tree(tmp_path / "chats", {"a.png": picture()})
    for split in ("train", "test"):
        save_rows(tmp_path / f"chats/{split}.jsonl", [chat(f"<image><image>{split}", image=["a.png"] * 2)])
    page = built_page(tmp_path / "chats", out)
    assert "in 100% of its rows (1) 2 rows train 0 test 0" in words(page, "leakage")
    assert ">1 media file</span>" in page


@pytest.mark.parametrize("processor", ["qwen_vl", "none"])
def test_videos_are_compared_by_content_and_shown_as_frames(tmp_path, out, processor):
    write_video(tmp_path / "a.mp4")
    write_video(tmp_path / "b.mp4", count=50)
    shutil.copy(tmp_path / "a.mp4", tmp_path / "c.mp4")
    rows = save_rows(
        tmp_path / "rows.jsonl", [chat("<video>", video=f"{name}.mp4", id=name) for name in "abc"]
    )
    page = built_page(rows, out, processor=processor)
    assert words(page, "duplicates").startswith(
        "Duplicates 1 row is an exact copy of another 2 rows train a train c"
    )
    assert len(re.findall(r"\d\.\d s", words(page, "gallery"))) >= 3 * 2


def test_classes_and_image_sizes_are_counted(tmp_path, out):
    names = [f"train/cat/{at}.jpg" for at in range(3)] + ["train/dog/0.png", "val/cat/0.jpg"]
    files = {name: saved(noise((40 + 2 * at, 30), at), "JPEG") for at, name in enumerate(names)}
    charts = words(built_page(write_tree(tmp_path / "pets", files), out), "distributions")
    assert "Image width pixels train median 42 · mean 43 · 40 to 46 validation always 48" in charts
    assert "cat 4 dog 1 validation lacks 1 of the classes." in charts


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_has_a_report_that_leaves_the_dataset_as_it_was(tmp_path, out, name):
    if name == "mmpt":
        source = write_features(tmp_path / "in", {**ragged(3), "copy": ragged(3)["v002"]})
    elif name == "petastorm":
        source = write_tree(tmp_path / "in", {f"a/{at}.png": picture(at % 3) for at in range(4)})
    else:
        write_tree(tmp_path / "in", {f"{at}.png": picture(at) for at in range(3)})
        rows = [chat("<image>", image=f"{at % 3}.png") for at in range(4)]
        source = save_rows(tmp_path / "in/rows.jsonl", rows)
    shardsmith.build(source, out, format=name, **IN_PROCESS)
    before, page = published_bytes(out), page_of(out)
    assert page.count("<article") == 4 and page.count("<img") == 5 and "cannot be shown" not in page
    assert "1 row is an exact copy" in page
    # Petastorm's reader takes any other name for a shard.
    assert published_bytes(out) == {**before, "_" * (name == "petastorm") + "report.html": page.encode()}
    assert shardsmith.build(source, out, format=name, **IN_PROCESS)["shards_built"] == 0
    assert page_of(out) == page


def test_keys_and_rejects_are_found_across_shards(tmp_path, out):
    texts = ["bad" if at % 9 == 4 else "unwanted" if at == 7 else f"note {at % 50}" for at in range(60)]
    page = built_page(write_notes(tmp_path / "notes", texts), out, builder=Notes, shard_samples=8)
    pairs = re.findall(r"train (\d{4}) train (\d{4})", words(page, "duplicates"))
    assert pairs == [(f"{at:04d}", f"{at + 50:04d}") for at in (0, 1, 2, 3, 5, 6, 9)]
    rejects = words(page, "rejects")
    assert re.findall(r"train/(\d+).txt", rejects) == ["0004", "0013", "0022", "0031", "0040", "0007"]
    assert "The other 2 are in rejects.jsonl. unwanted 1 row filtered" in rejects


@pytest.mark.parametrize("rows_set", [8, 16])
def test_a_mask_is_drawn_upright_and_white_where_it_is_set(rows_set):
    mask = np.zeros((16, 24), np.float32)
    mask[:rows_set] = 1
    (exhibit,) = card_of({"key": "a", "mask": mask}, {}).exhibits
    drawn = PIL.Image.open(BytesIO(b64decode(exhibit.pictures[0].address.partition(",")[2])))
    assert np.array_equal(np.asarray(drawn.convert("L")) > 127, mask)


def test_a_file_that_does_not_decode_is_named_as_such(tmp_path, out):
    write_tree(tmp_path, {"a.png": b"junk", "a.wav": b"junk", "a.mp4": b"junk"})
    rows = save_rows(tmp_path / "rows.jsonl", [chat(image="a.png", audio="a.wav", video="a.mp4")])
    assert built_page(rows, out, processor="none").count("This file cannot be shown") == 3


def test_the_page_stays_small_however_large_the_rows(tmp_path, out, monkeypatch):
    monkeypatch.setattr("shardsmith.reporting.examples._GALLERY_BYTES", 500_000)
    sound = np.random.default_rng(0).uniform(-1, 1, 40 * 8000)
    write_tree(tmp_path, {"a.wav": sound_file(sound, 8000)})
    rows = [chat("<audio>" * 5 + f"{at} long " * 50_000, audio=["a.wav"] * 5, id=at) for at in range(3)]
    page = built_page(save_rows(tmp_path / "rows.jsonl", rows), out, processor="none")
    assert len(page) < 1_000_000 and "the first 30 s" in page and "and 1 more file" in page


@pytest.fixture
def notes(tmp_path, out):
    shardsmith.build(write_notes(tmp_path / "notes", ["a", "a", "bad"]), out, builder=Notes, **IN_PROCESS)
    return out


def test_statistics_are_not_pushed_and_the_report_says_what_it_lacks(notes, tmp_path):
    version, copy = Version.of(Manifest.of(notes), "default"), tmp_path / "copy"
    assert not any("statistics" in file.path for file in version.files)
    write_tree(copy, {file.path: (notes / file.path).read_bytes() for file in version.files})
    (copy / ".shardsmith/manifest.json").write_bytes(version.manifest)
    page = page_of(copy)
    assert "This copy has no statistics" in page and 'id="duplicates"' not in page
    assert page.count("<article") == 2 and "bad_note 1 row rejected" in words(page, "rejects")


def test_a_url_is_read_with_its_storage_options(notes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with s3_server() as options:
        fsspec.filesystem("s3", **options).put(str(notes), "bucket/out", recursive=True)
        written = run("s3://bucket/out", "--storage-options", json.dumps(options))
    assert written == str(tmp_path / "out-report.html")
    assert (tmp_path / "out-report.html").read_text("utf-8") == page_of(notes)


def test_failures_name_the_cause_and_the_remedy(notes, tmp_path):
    assert run(notes, "-o", tmp_path / "new/page.html") == str(tmp_path / "new/page.html")
    assert "cannot be written: Is a directory. Name another file with -o" in run(
        notes, "-o", tmp_path, status=1
    )
    assert "is not a Shardsmith dataset" in run(tmp_path / "new", status=1)
    (path,) = notes.glob(".shardsmith/statistics/*")
    content = path.read_bytes()
    for damaged in (content[:-9], bytes(len(content)), content[:-200] + b"\xff" * 200):
        path.write_bytes(damaged)
        assert f"{path} is missing or damaged. Run the build again" in run(notes, status=1)


def test_a_report_imports_no_building(notes):
    code = "import sys; from shardsmith.reporting.page import write_report; write_report(sys.argv[1])"
    loaded = python(f"{code}; print(*sys.modules)", notes).stdout.split()
    assert "jinja2" in loaded and not {"shardsmith.building", "shardsmith.builder", "torch"} & set(loaded)

"""A built dataset as the source of the next build."""

import hashlib
import json
import shutil

import fsspec
import numpy as np
import pytest
from datasets import Array2D, Audio, ClassLabel, Features, Image, List, Value, load_dataset
from support.images import plain
from support.outputs import IN_PROCESS, assert_same_rows, cli_in_process, published_bytes
from support.rows import build_rows
from support.speech import common_voice, sound_file
from support.stored import STORED, rows_of

import shardsmith
from shardsmith import Builder, Media, Processor, Record, ShardsmithError, UsageError
from shardsmith.dataset.statistics import speaker_hash
from shardsmith.storage.paths import RemoteRanges

NAMES = ["a.b", "a.b", "100%", "-x", "", "किताब/1", "long" * 60]
SPEAKERS = ["ann", "bob", "ann", "", "\udcff", "राम", "bob"]


class Spoken(Builder):
    def columns(self):
        return Features(audio=Audio(), text=Value("string"), client_id=Value("string"))

    def splits(self):
        return ["train", "dev_other"]

    def records(self, split):
        for name, speaker in zip(NAMES, SPEAKERS, strict=True):
            column = speaker if speaker == "ann" else "another"
            yield Record(name, {"audio": sound_file(), "text": "hi", "client_id": column}, speaker=speaker)


class Twice(Processor):
    def expand(self, record):
        yield from [self.process(record)] * 2


def build(source, out, **options):
    return shardsmith.build(source, out, **{**IN_PROCESS, **options})


def listed(source, split="train"):
    return list(shardsmith.read(source, split).as_corpus().records())


def speakers(source):
    return [record.speaker for record in listed(source)]


def numbers(out, values, **options):
    rows = [{"key": f"n.{at}", "blob": b"%d" % value} for at, value in enumerate(values)]
    build_rows(out, {"blob": Value("binary")}, {"train": rows}, **IN_PROCESS, shard_samples=4, **options)
    return out


def rewrite(out, path, change):
    """With the manifest made to agree, so that no checksum gives it away."""
    old = (out / path).read_bytes()
    (out / path).write_bytes(new := change(old))
    manifest = json.loads((out / ".shardsmith/manifest.json").read_text())
    for file in (file for shard in manifest["splits"]["train"] for file in shard["files"].values()):
        if file["path"] == path:
            file.update(bytes=len(new), sha256=hashlib.sha256(new).hexdigest())
    (out / ".shardsmith/manifest.json").write_text(json.dumps(manifest))


@pytest.fixture
def first(tmp_path):
    build(tmp_path, tmp_path / "first", builder=Spoken)
    return tmp_path / "first"


def test_keys_speakers_splits_and_bytes_last_through_generations(tmp_path, format):
    one, two, three = (tmp_path / name for name in "123")
    build(tmp_path, one, builder=Spoken, processor=Twice, format=format, shard_samples=3)
    summary = build(one, two, processor="none", format=format, num_proc=2)
    build(two, three, processor="none")
    assert (summary["builder"], summary["unused"]) == ("shardsmith_dataset", {})
    assert rows_of(three) == rows_of(one) and list(rows_of(three)) == ["train", "dev_other"]
    assert [row["key"] for row in rows_of(three)["train"][1:3]] == ["a%2Eb+1", "a%2Eb~2+0"]
    assert list(map(speaker_hash, speakers(three))) == [
        speaker_hash(one) for one in SPEAKERS for _ in range(2)
    ]


def test_load_dataset_gives_the_same_keys(first):
    loaded = load_dataset("shardsmith:shardsmith_dataset", data_dir=str(first), processor="none")
    assert list(loaded["dev_other"]["key"]) == [row["key"] for row in rows_of(first)["dev_other"]]


@pytest.mark.parametrize("stored", sorted(STORED.glob("1/*/.shardsmith")), ids=lambda path: path.parent.name)
def test_every_format_of_the_release_is_a_source(stored, out):
    source = stored.parent
    has_text_and_audio = source.name in ("arrow", "parquet", "webdataset")
    assert build(source, out, **{"processor": "none"} if has_text_and_audio else {})["unused"] == {}
    assert shardsmith.info(out)["columns"] == shardsmith.info(source)["columns"]
    assert source.name == "compact-mels" or rows_of(out) == rows_of(source)


def test_compact_features_stay_compact_and_are_restored(out):
    build(source := STORED / "1/compact-mels", out)
    assert rows_of(out) == rows_of(source)


def test_audio_goes_on_to_whisper_and_features_pass_through(tmp_path, tiny):
    corpus, (clips, direct, two, three) = common_voice(tmp_path / "hi"), (tmp_path / name for name in "abcd")
    build(corpus, clips, processor="audio")
    build(corpus, direct, model=tiny, keep_audio=True)
    assert build(clips, two, model=tiny, keep_audio=True)["processor"] == "whisper"
    assert build(two, three)["processor"] == "none"
    assert_same_rows(*(shardsmith.read(one, decode=False) for one in (three, direct)))
    assert speakers(three) == speakers(direct) and all(speakers(three))


def test_bulky_values_stay_out_of_the_listing_and_missing_ones_stay_missing(tmp_path, out, format):
    features = {
        "fixed": Array2D((40, 40), "float32"),
        "ragged": Array2D((None, 3), "int16"),
        "small": Array2D((2, 2), "float32"),
        "input_values": List(Value("float32")),
        "clips": List({"frames": List(Image()), "raw": Value("binary"), "label": ClassLabel(names=["a"])}),
    }
    whole = {
        "fixed": np.ones((40, 40)),
        "ragged": np.arange(6).reshape(2, 3),
        "small": np.eye(2),
        "input_values": [0.5, 0.25],
        "clips": [
            {"frames": [plain(), None], "raw": b"x", "label": 0},
            {"frames": [], "raw": b"", "label": 0},
        ],
    }
    # Enough for blocks of two rows, of which some have a gap.
    rows = [whole, whole, dict.fromkeys(whole), {**whole, "ragged": np.empty((0, 3)), "clips": []}] * 16
    build_rows(source := tmp_path / "first", features, {"train": rows}, **IN_PROCESS, format=format)
    fields = listed(source)[0].fields
    bulky = [fields["fixed"], fields["ragged"], fields["input_values"], fields["clips"][0]["frames"][0]]
    assert all(isinstance(value, Media) for value in bulky) and isinstance(fields["small"], np.ndarray)
    build(source, out, format=format, shuffle=0)
    build(out, again := tmp_path / "again")
    in_order = sorted(shardsmith.read(again, decode=False), key=lambda row: int(row["key"]))
    assert_same_rows(in_order, shardsmith.read(source, decode=False))


def test_listing_parquet_at_a_url_fetches_no_media(tmp_path, out, monkeypatch):
    rows = [{"image": np.random.default_rng(n).bytes(200_000)} for n in range(8)]
    build_rows(source := tmp_path / "first", {"image": Image()}, {"train": rows}, **IN_PROCESS)
    fsspec.filesystem("memory").put(str(source), url := f"memory://{tmp_path.name}", recursive=True)
    sizes, read = [], RemoteRanges.read_at
    monkeypatch.setattr(RemoteRanges, "read_at", lambda *call: sizes.append(call[2]) or read(*call))
    assert all(record.fields["image"].size >= 200_000 for record in listed(url)) and 0 < sum(sizes) < 200_000
    assert build(url, out, processor="none")["unused"] == {}
    assert rows_of(out) == rows_of(source)


def test_a_speaker_is_held_out_as_in_the_corpus(tmp_path):
    corpus, (clips, direct, second) = (
        common_voice(tmp_path / "hi", train=12),
        (tmp_path / name for name in "abc"),
    )
    options = {"processor": "none", "holdout": "held=40%", "group_by": "speaker"}
    build(corpus, clips, processor="none")
    build(corpus, direct, **options)
    assert "so they are called speaker-HASH" in build(clips, second, **options)["guesses"][-1]
    assert rows_of(second) == rows_of(direct)


def test_rows_share_a_speaker_though_only_hashes_are_stored(tmp_path, out):
    build(tmp_path, source := tmp_path / "first", builder=Spoken)
    build(source, out, processor="none")
    found = speakers(out)
    assert list(map(found.index, found)) == list(map(SPEAKERS.index, SPEAKERS))
    # A column gives the name back where it has the same hash.
    assert (found[0], found[1][:8], found[3]) == ("ann", "speaker-", "")


def test_a_pushed_copy_keeps_its_keys_and_says_where_its_speakers_come_from(first, tmp_path, hub, caplog):
    shardsmith.push(first, "user/spoken")
    shardsmith.push(numbers(tmp_path / "numbers", range(3)), "user/spoken", config_name="n", revision="v2")
    summary = build("hf://datasets/user/spoken", out := tmp_path / "second", processor="none")
    assert rows_of(out) == rows_of(first) and speakers(out)[:2] == ["ann", "another"]
    assert "taken from the column client_id" in summary["guesses"][-1]
    options = {"builder": "shardsmith_dataset", "dataset_config": "n", "dataset_revision": "v2"}
    summary = build("user/spoken", out, **options)
    assert rows_of(out) == rows_of(tmp_path / "numbers") and "are unknown" in summary["guesses"][-1]
    build("user/spoken", out, processor="none")
    assert "pass --builder shardsmith_dataset" in caplog.text


def test_a_rebuild_reuses_what_did_not_change(tmp_path, out, format):
    def counts():
        summary = build(source, out, shard_samples=4)
        return summary["shards_built"], summary["shards_reused"]

    source = numbers(tmp_path / "first", range(10, 22), format=format)
    assert (counts(), counts()) == ((3, 0), (0, 3))
    source = shutil.copytree(source, tmp_path / "copy")
    assert counts() == (0, 3)
    # Of the same size as the value that it replaces.
    numbers(source, [*range(10, 21), 99], format=format)
    assert counts() == (1, 2)
    build(source, fresh := tmp_path / "fresh", shard_samples=4)
    assert published_bytes(out) == published_bytes(fresh) and rows_of(out) == rows_of(source)


def test_a_source_that_is_rebuilt_after_the_plan_stops_the_work(tmp_path, out):
    build(source := numbers(tmp_path / "first", range(4)), out, plan_only=True)
    numbers(source, range(1, 5))
    assert "rebuilt since it was listed" in cli_in_process("work", out, "--part", "0/1", status=1).stderr


@pytest.mark.parametrize(
    ("path", "change", "problem"),
    [
        (".shardsmith/manifest.json", None, "first has not finished"),
        (".shardsmith/manifest.json", lambda old: old[:50], "manifest.json is damaged"),
        ("data/train/train-00001.parquet", None, "SOURCE needs a repair.*00001.parquet is missing or cut"),
        ("data/train/train-00001.parquet", lambda old: bytes(len(old)), "00001.parquet is damaged"),
        (".shardsmith/statistics/train-00000.arrows", lambda old: old[::-1], "00000.arrows is damaged"),
        (".shardsmith/index/train-00000.jsonl", lambda old: old.replace(b"E1", b"Ex"), "jsonl is damaged"),
    ],
)
def test_an_unfinished_or_damaged_source_stops_the_build(tmp_path, out, path, change, problem):
    file = (source := numbers(tmp_path / "first", range(8))) / path
    file.write_bytes(change(file.read_bytes())) if change else file.unlink()
    with pytest.raises(ShardsmithError, match=problem):
        build(source, out)


def test_no_damage_to_a_footer_ends_the_process(tmp_path):
    file = (source := numbers(tmp_path / "first", range(2))) / "data/train/train-00000.parquet"
    sound, errors = file.read_bytes(), 0
    start = len(sound) - 8 - int.from_bytes(sound[-8:-4], "little")
    for at in range(start, sound.index(b"huggingface", start)):
        file.write_bytes(sound[:at] + bytes([sound[at] ^ 2]) + sound[at + 1 :])
        try:
            assert len(list(shardsmith.read(source).as_corpus().records())) == 2
        except ShardsmithError:
            errors += 1
    assert errors


@pytest.mark.parametrize(("key", "problem"), [(b"../up", "no build gives the key"), (b"n%2E0", "repeats")])
def test_an_unsafe_or_repeated_key_is_damage(tmp_path, out, key, problem):
    source = numbers(tmp_path / "first", range(4), format="arrow")
    for path in ("data/train/train-00000.arrow", ".shardsmith/index/train-00000.jsonl"):
        rewrite(source, path, lambda old: old.replace(b"n%2E1", key))
    with pytest.raises(ShardsmithError, match=problem):
        build(source, out)


def test_it_is_not_its_own_out(first):
    with pytest.raises(UsageError, match="SOURCE and OUT are both"):
        build(first, first)


@pytest.mark.parametrize("builder", [None, "hf_dataset"])
def test_the_flags_of_hf_dataset_pick_columns(tmp_path, out, builder):
    features = {"clip": Value("binary"), "said": Value("string"), "text": Value("string")}
    rows = [{"key": "a", "clip": sound_file(), "said": "hi", "text": "other"}]
    build_rows(source := tmp_path / "first", features, {"train": rows}, **IN_PROCESS)
    build(source, out, builder=builder, processor="audio", audio_column="clip", text_column="said")
    (row,) = shardsmith.read(out, decode=False)
    assert (row["key"], row["audio"], row["text"], row["source_text"]) == ("a", sound_file(), "hi", "other")
    with pytest.raises(UsageError, match=r"one of: .*said, text, none"):
        build(source, out, builder=builder, text_column="clip")

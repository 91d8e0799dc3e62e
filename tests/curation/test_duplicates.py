import json
import shutil

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
from datasets import Value
from hypothesis import given
from hypothesis import strategies as st
from support.curation import blurry, build_lines, filtered, keys
from support.images import plain, saved, write_tree
from support.notes import FATAL
from support.outputs import IN_PROCESS, published_bytes, rejects
from support.speech import encoded, kaldi, parquet_file, sound_file, speech_list, write_files

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.building.curation import measures
from shardsmith.building.curation.neighbours import LIKENESS, copies_among, copies_of
from shardsmith.building.parts import Part
from shardsmith.media import decode_audio


def repeats(out):
    return {key: (row["reason"], *row["repeats"].values()) for key, row in filtered(out).items()}


@pytest.fixture
def photos(tmp_path):
    files = {f"train/cat/{n}.png": saved(blurry(n)) for n in range(6)}
    files |= {"train/cat/copy.png": files["train/cat/0.png"], "train/dog/same.png": files["train/cat/1.png"]}
    files |= {"train/cat/small.jpg": saved(blurry(2, (80, 60)), "JPEG", quality=70)}
    files |= {"test/cat/leak.png": files["train/cat/3.png"], "test/dog/near.jpg": saved(blurry(4), "JPEG")}
    return write_tree(tmp_path / "photos", files)


def test_the_first_copy_stays_and_a_leak_leaves_train(photos, out, caplog):
    exact = {
        "cat_copy": ("duplicate", "train", "cat_0"),
        "dog_same": ("conflicting_duplicate", "train", "cat_1"),
    }
    shardsmith.build(photos, out, dedup="exact")
    assert repeats(out) == exact and "1 row whose first copy has another label" in caplog.text
    shardsmith.build(photos, out, drop_leaks=True)
    assert repeats(out) == {"cat_3": ("leak", "test", "cat_leak")}
    summary = shardsmith.build(photos, out, dedup="near", drop_leaks=True, shuffle=5)
    assert repeats(out) == exact | {
        "cat_small": ("near_duplicate", "train", "cat_2"),
        "cat_3": ("leak", "test", "cat_leak"),
        "cat_4": ("leak", "test", "dog_near"),
    }
    assert [(split["rows"], split["listed"]) for split in summary["splits"].values()] == [(4, 9), (2, 2)]


def test_the_bytes_depend_on_no_workers_parts_or_cache(photos, out, tmp_path, monkeypatch):
    options = {"dedup": "near", "drop_leaks": True, "holdout": "validation=1", "shard_samples": 3}
    options["where"] = "width > 50 and key != 'cat_5'"
    shardsmith.build(photos, out, num_proc=1, **options)
    monkeypatch.setattr(measures.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    shardsmith.build(photos, other := tmp_path / "other", num_proc=3, plan_only=True, **options)
    Part(str(other), 1, 2, 1)()
    assert shardsmith.build(photos, other, num_proc=2, **options)["shards_reused"]
    assert published_bytes(out) == published_bytes(other) and filtered(out) == filtered(other)


def test_a_changed_threshold_decodes_nothing_and_a_changed_file_only_itself(
    photos, out, tmp_path, monkeypatch
):
    shardsmith.build(photos, out, dedup="near")
    log, measure = tmp_path / "log", measures._MEASURES[measures.PICTURE]

    def logged(media):
        with log.open("a") as file:
            print(media.name, file=file)
        return measure(media)

    monkeypatch.setitem(measures._MEASURES, measures.PICTURE, logged)
    assert shardsmith.build(photos, out, dedup="near", dedup_distance=30)["shards_built"] == 0
    assert not log.exists()
    (photos / "train/cat/small.jpg").write_bytes(saved(blurry(99), "JPEG"))
    shardsmith.build(photos, out, dedup="near")
    assert log.read_text().split() == ["photos/train/cat/small.jpg"] and "cat_small" not in filtered(out)


@pytest.mark.parametrize(("fault", "reason"), [("crash", "crash"), ("hang", "timeout")])
def test_a_file_that_kills_its_measurer_costs_only_itself(photos, out, monkeypatch, fault, reason):
    measure = measures._MEASURES[measures.PICTURE]
    faulty = lambda media: FATAL[fault]() if media.name.endswith("/5.png") else measure(media)  # noqa: E731
    monkeypatch.setitem(measures._MEASURES, measures.PICTURE, faulty)
    shardsmith.build(photos, out, dedup="near", sample_timeout=0.5)
    assert [(one["key"], one["reason"]) for one in rejects(out)] == [("cat_5", reason)]
    assert len(filtered(out)) == 3


def test_a_copy_of_a_filtered_or_broken_row_stays(tmp_path, out):
    whole = saved(blurry(1), "JPEG")
    files = {
        "a.jpg": saved(blurry(0, (40, 30))),
        "b.jpg": saved(blurry(0)),
        "c.jpg": whole[:-900],
        "d.jpg": whole,
    }
    shardsmith.build(write_tree(tmp_path / "p", files), out, dedup="near", where="width > 50", shuffle=None)
    assert keys(out)["train"] == ["b", "d"]


def test_flat_colours_and_stripes_are_not_taken_for_each_other(tmp_path, out):
    stripes = (np.random.default_rng(n).permutation(16).astype(np.uint8)[None] * 16 for n in range(8))
    files = {f"s{n}.png": saved(PIL.Image.fromarray(one).resize((640, 16))) for n, one in enumerate(stripes)}
    files |= {f"{colour}.jpg": plain(colour) for colour in ("red", "green", "black", "white")}
    shardsmith.build(
        write_tree(tmp_path / "p", files | {"z.png": plain("red", (30, 30), "PNG")}), out, dedup="near"
    )
    assert repeats(out) == {"z": ("near_duplicate", "train", "red")}


def test_conversations_that_share_an_image_are_no_duplicates_but_can_leak(tmp_path, out, caplog):
    def rows(*pairs):
        turns = ([{"from": "human", "value": text}, {"from": "gpt", "value": "Yes."}] for _, text in pairs)
        images = ({"image": image} if image else {} for image, _ in pairs)
        return json.dumps(
            [{"id": n, "conversations": next(turns), **next(images)} for n in range(len(pairs))]
        )

    files = {"a.png": saved(blurry(0)), "b.jpg": saved(blurry(0), "JPEG"), "c.png": saved(blurry(1))}
    train = [
        ("a.png", "Cat?"),
        ("a.png", "Dog?"),
        ("b.jpg", "Cat?"),
        ("c.png", "Cat?"),
        ("", "Hi"),
        ("", "Hi"),
        ("", "Ho"),
    ]
    files |= {"train.json": rows(*train), "test.json": rows(("c.png", "Bird?"), ("", "Ho"))}
    shardsmith.build(write_tree(tmp_path / "chat", files), out, dedup="near", drop_leaks=True)
    assert keys(out) == {"train": ["0", "1", "4"], "test": ["0", "1"]}
    assert "keeps 1 row with the media or the turns of an earlier one" in caplog.text


def test_duplicates_go_before_the_holdout_and_by_normalised_text(tmp_path, out):
    rows = [
        {"id": f"{copy}{n}", "text": text.format(n)}
        for copy, text in zip("ab", ["w{}", "W{}"], strict=True)
        for n in range(10)
    ]
    build_lines(tmp_path, out, rows, dedup="exact", normalize="lower", holdout="test=4")
    split_of = {key: split for split, its in keys(out).items() for key in its}
    assert repeats(out) == {f"b{key[1:]}": ("duplicate", split, key) for key, split in split_of.items()}
    assert len(split_of) == 10


def test_with_a_group_its_rows_leak_too(tmp_path, out):
    train, test = [{"who": "ann"}, {"who": "bob"}, {}], [{"who": "bob", "text": "other"}, {"text": "none"}]
    build_lines(tmp_path, out, train, test, drop_leaks=True)
    assert not filtered(out)
    build_lines(tmp_path, out, train, test, drop_leaks=True, group_by="speaker")
    assert {key: row["detail"] for key, row in filtered(out).items()} == {
        "1": "its speaker is that of 0 in test"
    }
    with pytest.raises(ShardsmithError, match="train would be empty"):
        build_lines(tmp_path, out, train[1:2], test, drop_leaks=True, group_by="speaker")
    with pytest.raises(ShardsmithError, match="needs a training split and an evaluation split"):
        build_lines(tmp_path, out, train, test, drop_leaks=True, split="train")


def test_segments_are_copies_only_if_they_are_the_same_cut(tmp_path, out):
    files = {"segments": "a talk 0 1\nb talk 1 2\nc twin 0 1\n", "text": "a HI\nb HI\nc HI\n", "utt2spk": ""}
    write_files(
        kaldi(tmp_path) / "data/train", files | {"wav.scp": "talk audio/talk.wav\ntwin audio/twin.wav\n"}
    )
    shutil.copy(tmp_path / "audio/talk.wav", tmp_path / "audio/twin.wav")
    shardsmith.build(tmp_path, out, processor="none", dedup="exact", **IN_PROCESS)
    assert repeats(out) == {"c": ("duplicate", "train", "a")}


def test_of_real_photos_only_the_resized_one_goes(real_data, out):
    shardsmith.build(real_data / "near-duplicates", out, dedup="near")
    assert repeats(out) == {"ukbench00120_resize": ("near_duplicate", "train", "ukbench00120")}


def test_forty_shrunk_copies_go_and_no_distinct_photo(real_data, tmp_path, out):
    files = {}
    for path in sorted((real_data / "near-duplicates").glob("*[0-9].jpg")):
        for number, (left, top) in enumerate([(0, 0), (0, 160), (220, 0), (220, 160)]):
            files[f"a_{path.stem}_{number}.jpg"] = PIL.Image.open(path).crop(
                (left, top, left + 420, top + 320)
            )
    copies = {}
    for number, (name, photo) in enumerate([*files.items()] * 2):
        kind, scale = ["JPEG", "WEBP", "JPEG", "PNG"][number % 4], [0.75, 0.5, 0.25][number % 3]
        copy = saved(PIL.ImageOps.scale(photo, scale), kind, quality=30 + number)
        copies[f"b_{number}.{kind.lower()}"] = name.removesuffix(".jpg"), copy
    files = {name: saved(photo, "JPEG", quality=90) for name, photo in files.items()}
    source = write_tree(tmp_path / "photos", files | {name: copy for name, (_, copy) in copies.items()})
    shardsmith.build(source, out, dedup="near")
    right = {(name.partition(".")[0], original) for name, (original, _) in copies.items()}
    gone = {(key, original) for key, (*_, original) in repeats(out).items()}
    assert len(right) == 40 and gone <= right and len(gone) >= 38


def test_the_same_speech_in_another_encoding_goes(hindi, tmp_path, out):
    clips = {f"a{n:02}.mp3": path.read_bytes() for n, path in enumerate(sorted(hindi.glob("clips/*"))[:20])}
    sounds = [decode_audio(clips[f"a0{n}.mp3"], "", rate)[0] for n, rate in enumerate([16000, 48000, 44100])]
    clips |= {
        "b0.flac": sound_file(sounds[0], format="FLAC"),
        "b1.ogg": encoded(sounds[1], 48000, "ogg", "libopus"),
    }
    clips["b2.m4a"] = encoded(sounds[2], 44100, "ipod", "aac")
    shardsmith.build(speech_list(tmp_path / "list", clips), out, processor="none", dedup="near")
    assert repeats(out) == {f"b{n}": ("near_duplicate", "train", f"a0{n}") for n in range(3)}


@given(st.integers(0, 2**32), st.integers(1, 200), st.sampled_from([0, 12, 24]))
def test_the_search_agrees_with_comparing_all_pairs(seed, count, distance):
    """Each hash is new, or an earlier one with some bits flipped, so that there are chains."""
    random = np.random.default_rng(seed)
    bits = random.integers(0, 2, (count, 256), np.uint8)
    for at in np.flatnonzero(random.random(count) < 0.6)[1:]:
        bits[at] = bits[random.integers(at)]
        bits[at, random.integers(0, 256, distance // 2)] ^= 1
    hashes, places = np.zeros(count, LIKENESS), np.arange(count, dtype=np.uint32)
    hashes["bits"] = np.packbits(bits, axis=1).view("<u8")
    apart = np.bitwise_count(hashes["bits"][:, None] ^ hashes["bits"]).sum(axis=2)
    copies, originals = copies_among(hashes, places, distance)
    kept, surely_near = np.setdiff1d(places, copies), apart <= distance * 2 // 3
    assert (originals < copies).all() and np.isin(originals, kept).all() and len(set(copies)) == len(copies)
    assert (apart[copies, originals] <= distance).all()
    assert not np.triu(surely_near[np.ix_(kept, kept)], 1).any()
    leaks, held = copies_of(hashes, places[1::2], places[::2], distance)
    assert (apart[leaks, held] <= distance).all() and (held % 2 > leaks % 2).all()
    assert set(leaks) >= set(places[::2][surely_near[::2, 1::2].any(axis=1)])


def test_of_frames_that_drift_apart_one_stays_for_each_distance():
    hashes, places = np.zeros(200, LIKENESS), np.arange(200, dtype=np.uint32)
    hashes["bits"] = np.packbits(np.tri(200, 256, dtype=np.uint8), axis=1).view("<u8")
    assert np.setdiff1d(places, copies_among(hashes, places, 24)[0]).tolist() == list(range(0, 200, 25))


def test_which_frames_stay_depends_on_no_shuffle(tmp_path, out):
    frames = {f"{n:02}.png": saved(PIL.Image.blend(blurry(0), blurry(1), n / 20)) for n in range(21)}
    source, found = write_tree(tmp_path / "frames", frames), []
    for shuffle in (None, 1, 2):
        shardsmith.build(source, out, dedup="near", shuffle=shuffle, **IN_PROCESS)
        found.append(repeats(out))
    assert found[0] == found[1] == found[2] and 10 < len(found[0]) < 20


def test_small_things_on_a_plain_ground_are_told_apart(real_data, tmp_path, out):
    files = {}
    for path in sorted((real_data / "near-duplicates").glob("*[0-9].jpg")):
        for number in range(4):
            crop = PIL.Image.open(path).crop((130 * number, 180, 130 * number + 120, 300))
            photo = PIL.ImageOps.expand(crop, 140, "white")
            files[f"a{path.stem}{number}.jpg"] = saved(photo, "JPEG")
            files[f"b{path.stem}{number}.jpg"] = saved(photo.resize((240, 240)), "JPEG")
    shardsmith.build(write_tree(tmp_path / "things", files), out, dedup="near")
    assert (
        all(first == f"a{key[1:]}" for key, (*_, first) in repeats(out).items()) and len(repeats(out)) >= 18
    )


def test_a_copy_stays_if_the_first_is_filtered_after_a_step(tmp_path, out):
    rows = "audio,text,votes\na.wav,hi,1\nb.wav,hi,3\nc.wav,hi,4\n"
    source = write_files(tmp_path / "list", {"a.wav": None, "b.wav": None, "c.wav": None, "list.csv": rows})
    shardsmith.build(source, out, processor="audio", dedup="exact", where="votes > 2 or duration > 5")
    assert keys(out)["train"] == ["b"] and filtered(out)["c"]["repeats"]["key"] == "b"


def test_a_files_name_is_the_content_of_a_row_that_lacks_the_file(tmp_path, out):
    rows = [{"url": url, "label": "cat"} for url in "aba"]
    source = write_files(
        tmp_path, {"list.parquet": parquet_file(rows, dict.fromkeys(rows[0], Value("string")))}
    )
    shardsmith.build(source / "list.parquet", out, dedup="exact", **IN_PROCESS)
    assert keys(out)["train"] == ["0", "1"]


def test_metadata_hides_no_leak_and_can_be_ignored_in_duplicates(tmp_path, out, caplog):
    def rows(*texts):
        turns = [[{"from": "human", "value": text}, {"from": "gpt", "value": "Yes."}] for text in texts]
        return json.dumps([{"conversations": one, "source": f"{texts} {n}"} for n, one in enumerate(turns)])

    source = write_files(tmp_path / "chat", {"train.json": rows("Hi", "Hi", "Ho"), "test.json": rows("Ho")})
    shardsmith.build(source, out, dedup="exact", drop_leaks=True)
    assert keys(out)["train"] == ["0", "1"] and "--dedup-ignore COLUMN" in caplog.text
    shardsmith.build(source, out, dedup="exact", drop_leaks=True, dedup_ignore="extra")
    assert keys(out)["train"] == ["0"]

import json
import random

import pytest
from datasets import load_dataset
from support.archives import packed
from support.captions import HOST, coco, coco_json, corpus, opened, parquet, rows_of
from support.images import plain, tar_of
from support.outputs import IN_PROCESS, rejects
from support.parts import parts_of_size

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.building.detection import detect_builder
from shardsmith.corpus import open_archive


def listed(source, **options):
    return rows_of(opened("captioned_images", source, **options))


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def c(tmp_path):
    return tmp_path / "c"


def test_coco_as_downloaded_opens_in_load_dataset(c, out):
    summary = shardsmith.build(corpus(coco(c), "val2017/5.jpg"), out, **IN_PROCESS)
    assert (summary["builder"], summary["processor"]) == ("captioned_images", "image")
    assert summary["unused"]["annotations"]["examples"] == ["c/annotations/instances_val2017.json"]
    assert [(one["key"], one["reason"]) for one in rejects(out)] == [("5", "no_caption")]
    splits = load_dataset(str(out))
    assert splits["train"].column_names == ["key", "image", "text", "captions"]
    assert {name: [(row["text"], row["captions"]) for row in rows] for name, rows in splits.items()} == {
        "train": [("A cat.", ["A cat.", "A pet."]), ("A bus.", ["A bus."])],
        "validation": [("A dog.", ["A dog."])],
    }


def test_coco_in_a_zip(c, tmp_path):
    archive = packed(corpus(coco(c), "val2017/5.jpg"), tmp_path / "c.zip")
    assert listed(open_archive(archive) / "c") == listed(c)


def test_coco_in_part(c, caplog):
    coco(c, 2014)
    assert listed(c / "annotations/captions_val2014.json") == [
        ("validation", "3", "val2014/3.jpg", ["A dog."])
    ]
    for path in [*c.glob("train2014/*"), *c.glob("test2014/*")]:
        path.unlink()
    assert listed(c) == [("validation", "3", "val2014/3.jpg", ["A dog."])]
    assert "Left out, since their files are not here: c/annotations/captions_train2014.json" in caplog.text


def test_two_releases_of_coco_stay_apart(c):
    splits = opened("captioned_images", coco(coco(c), 2014)).splits()
    assert splits == ["train2014", "train2017", "val2014", "val2017"]


def test_cocos_strays_are_rejects(c):
    whole = json.loads(coco_json({"1.jpg": ["One"], "2.jpg": []}))
    whole["annotations"].append({"image_id": 9, "caption": "Of none"})
    rows = listed(corpus(c, "images/1.jpg", "images/2.jpg", **{"captions.json": json.dumps(whole)}))
    assert rows[1:] == [("train", "2", "no_caption"), ("train", "9", "missing_media")]


def test_karpathys_splits_win_over_cocos(c, out, caplog):
    places = [("train2014", 1, "train"), ("train2014", 2, "test"), ("val2014", 3, "restval")]
    images = [
        {"filepath": folder, "filename": f"{n}.jpg", "split": split, "sentences": [{"raw": f"No. {n}"}]}
        for folder, n, split in places
    ]
    corpus(
        coco(c, 2014), **{"annotations/dataset_coco.json": json.dumps({"images": images, "dataset": "coco"})}
    )
    assert [(row[:2], row[3]) for row in listed(c)] == [
        (("train", "1"), ["No. 1"]),
        (("train", "3"), ["No. 3"]),
        (("test", "2"), ["No. 2"]),
    ]
    assert "restval is part of train" in caplog.text
    summary = shardsmith.build(c, out, where="karpathy_split <> 'restval'", **IN_PROCESS)
    assert summary["splits"]["train"]["filtered"] == 1


def test_where_names_cells_that_are_not_kept(c, out):
    table = parquet(path=["a.jpg", "b.jpg"], caption=["Good", "Bad"], similarity=[0.5, 0.1])
    shardsmith.build(
        corpus(c, "a.jpg", "b.jpg", **{"0.parquet": table}), out, where="similarity > 0.3", **IN_PROCESS
    )
    assert [row["text"] for row in shardsmith.read(out)] == ["Good"]


def test_flickr8k(c):
    tokens = "a.jpg#0\tA dog , running .\na.jpg#1\tA pup .\nb.jpg#0\tA cat .\nbroken\nc.jpg#0\tA fox .\n"
    files = {
        "Flickr8k_text/Flickr8k.token.txt": tokens,
        "Flickr8k_text/Flickr8k.lemma.token.txt": tokens.lower(),
        "Flickr8k_text/Flickr_8k.trainImages.txt": "a.jpg\n",
        "Flickr8k_text/Flickr_8k.devImages.txt": "b.jpg\n",
    }
    builder = opened("captioned_images", corpus(c, *(f"Flicker8k_Dataset/{n}.jpg" for n in "abc"), **files))
    assert rows_of(builder) == [
        ("train", "a", "Flicker8k_Dataset/a.jpg", ["A dog , running .", "A pup ."]),
        ("train", "", "malformed_row"),
        ("validation", "b", "Flicker8k_Dataset/b.jpg", ["A cat ."]),
    ]
    assert builder.other_splits() == ["unassigned"]


TWO = {"a": ["One, two", "Three"], "b": ["Four"]}
LISTS = {
    "captions.txt": 'image,caption\na.jpg,"One, two"\nb.jpg,Four\na.jpg,Three\n',
    "results.csv": "image_name| number| comment\na.jpg| 0| One, two\na.jpg| 1| Three\nb.jpg| 0| Four\n",
    "results_20130124.token": "a.jpg#0\tOne, two\na.jpg#1\tThree\nb.jpg#0\tFour\n",
    "saved.token.txt": 'a.jpg#0,"One, two"\na.jpg#1,Three\n"b.jpg#0","Four"\n',
    "fenced_captions.json": f"```json\n{coco_json({f'{key}.jpg': its for key, its in TWO.items()})}\n```",
    "pairs.tsv": "One, two\ta.jpg\nThree\t./a.jpg\nFour\tb.jpg\n",
    "ids.csv": "ID;Caption\na;One, two\na;Three\nb;Four\n",
    "printed.csv": "filename,sentences\na.jpg,\"['One, two', 'Three']\"\nb.jpg,['Four']\n",
    "rows.jsonl": lines({"image": "a.jpg", "caption": TWO["a"]}, {"image": "b.jpg", "caption": "Four"}),
    "rows.parquet": parquet(image_path=["a.jpg", "b.jpg"], captions=list(TWO.values())),
}


@pytest.mark.parametrize("name", LISTS)
def test_any_list_gives_each_image_with_all_its_captions(c, name):
    corpus(c, "set/flickr-images/a.jpg", "set/flickr-images/b.jpg", **{name: LISTS[name]})
    expected = [("train", key, f"set/flickr-images/{key}.jpg", its) for key, its in TWO.items()]
    assert listed(c) == listed(c / name) == expected


def test_a_row_for_each_caption_and_kept_columns(c):
    corpus(c, "a.jpg", **{"list.csv": "pic,words,mood\na.jpg,One,glad\na.jpg,Two,glad\n"})
    with pytest.raises(ShardsmithError, match="Pass --text-column or --label-column with one of: pic, words"):
        listed(c / "list.csv", is_detected=False)
    options = {"text_column": "words", "row_per_caption": True, "keep_columns": True}
    builder = opened("captioned_images", c, is_detected=False, **options)
    assert list(builder.columns()) == ["image", "text", "mood"]
    assert rows_of(builder) == [("train", "a_0", "a.jpg", "One"), ("train", "a_1", "a.jpg", "Two")]


def test_rows_are_joined_however_they_are_scattered_and_cut_into_parts(c):
    chance = random.Random(0)
    rows = [
        (f"{chance.randrange(25)}.jpg", f"caption {n}", chance.choice(["train", "test"])) for n in range(80)
    ]
    table = "image,caption,split\n" + "".join(",".join(row) + "\n" for row in rows)
    corpus(c, **{"list.csv": table}, **{name: b"x" for name, _, _ in rows})
    expected = {}
    for name, text, split in sorted(rows, key=lambda row: row[2] == "test"):
        expected.setdefault((split, name), []).append(text)
    with parts_of_size(200):
        assert len(list(opened("captioned_images", c).records("train").parts)) > 3
        assert [((split, name), texts) for split, _, name, texts in listed(c)] == list(expected.items())


def test_metadata_in_split_folders_and_what_lacks_its_other_half(c):
    rows = lines(*({"file_name": f"{n}.jpg", "text": text} for n, text in [(1, "Hi"), (2, " "), (3, "Gone")]))
    files = {"train/metadata.jsonl": rows, "val/metadata.csv": "file_name,text\n1.jpg,Ho\n"}
    assert listed(corpus(c, "train/1.jpg", "train/2.jpg", "train/4.jpg", "val/1.jpg", **files)) == [
        ("train", "1", "train/1.jpg", ["Hi"]),
        ("train", "2", "no_caption"),
        ("train", "3", "missing", ["Gone"]),
        ("train", "4", "no_caption"),
        ("validation", "1", "val/1.jpg", ["Ho"]),
    ]


def test_a_table_of_classes_as_on_kaggle(c):
    files = {"train.csv": "id,label\n1,10\n2,9\n3,\n4,9\n4,10\n", "test.csv": "id\n1\n"}
    images = [*(f"train_images/{n}.png" for n in "1234"), "test_images/1.png"]
    builder = opened("captioned_images", corpus(c, *images, **files))
    assert builder.columns()["label"].names == ["9", "10"] and builder.default_shuffle == 0
    assert rows_of(builder) == [
        ("train", "1", "train_images/1.png", "10"),
        ("train", "2", "train_images/2.png", "9"),
        ("train", "3", "no_label"),
        ("train", "4", "several_labels"),
        ("test", "1", "c/test_images/1.png", None),
    ]


def test_captions_beside_the_images(c):
    files = {
        "10_train/a.txt": "tags, more\n",
        "10_train/a.caption": "\ufeffA sentence.\r\n",
        "10_train/b.png.txt": "One\nTwo\n",
        "10_train/c.json": '{"caption": "From JSON"}',
        "10_train/d.txt": " \n",
        "10_train/f.json": '{"caption": "Cut',
        "10_train/gone.txt": "Of no image",
        "10_train/README.txt": "Notes",
    }
    corpus(c, *(f"10_train/{name}.png" for name in "abcdef"), **files)
    assert [(row[1], row[-1]) for row in listed(c)] == [
        ("a", ["A sentence.", "tags, more"]),
        ("b", ["One", "Two"]),
        ("c", ["From JSON"]),
        ("d", "no_caption"),
        ("e", "no_caption"),
        ("f", "malformed_row"),
        ("gone", "missing_media"),
    ]
    assert listed(c, join_lines=True)[1][-1] == ["One\nTwo"]


def test_img2datasets_files_and_not_the_list_that_they_came_from(c):
    origin = parquet(key=["00", "01"], url=[f"{HOST}/{n}.jpg" for n in range(2)], caption=["Red", "Dead"])
    files = {"0/00.txt": "Red", "0/00.json": '{"caption": "Red"}', "0.parquet": origin, "0_stats.json": "{}"}
    assert listed(corpus(c, "0/00.jpg", **files)) == [("train", "00", "c/0/00.jpg", ["Red"])]


def test_captions_in_a_folder_of_their_own_with_splits(c):
    files = {"captions/train/1.txt": "Hi", "captions/val/1.txt": "Ho"}
    corpus(c, "images/train/1.jpg", "images/val/1.jpg", "images/test/1.jpg", **files)
    assert [(row[0], row[-1]) for row in listed(c)] == [("train", ["Hi"]), ("validation", ["Ho"])]
    assert opened("captioned_images", c).other_splits() == ["test"]


def test_split_folders_count_at_any_depth(c):
    names = ["a/train/1", "a/val/2", "b/train/3", "loose/4"]
    builder = opened(
        "captioned_images", corpus(c, *(f"{n}.jpg" for n in names), **{f"{n}.txt": "Hi" for n in names})
    )
    assert [row[:2] for row in rows_of(builder)] == [("train", "1"), ("train", "3"), ("validation", "2")]
    assert builder.other_splits() == ["unassigned"]


def distinct(folder, names, files):
    return corpus(folder, **{name: name.encode() for name in names.split()}, **files)


CLASSES = "cat/0.jpg cat/1.jpg dog/0.jpg dog/1.jpg"
DIVIDED = "train cat/0.jpg cat; train dog/0.jpg dog; validation cat/1.jpg cat; validation dog/1.jpg dog"
IN_SPLITS = "train train/0.jpg A; validation val/0.jpg B"
HELD_OUT = "train 0.jpg A; validation 1.jpg B"


@pytest.mark.parametrize(
    ("images", "files", "expected"),
    [
        (
            "i/cat/0.jpg i/dog/0.jpg",
            {"a.csv": "image,label,caption\n0.jpg,cat,A\n0.jpg,dog,B"},
            "train i/cat/0.jpg A; train i/dog/0.jpg B",
        ),
        ("train/0.jpg val/0.jpg", {"a.csv": "image,caption,set\n0.jpg,A,train\n0.jpg,B,val"}, IN_SPLITS),
        (
            "train/0.jpg val/0.jpg",
            {"a.csv": "image,caption,partition\n0.jpg,A,train\n0.jpg,B,validation"},
            IN_SPLITS,
        ),
        ("0.jpg", {"a.csv": "image,caption,set\n0.jpg,A,Jungle"}, "train 0.jpg A"),
        ("0.jpg 1.jpg", {"a.csv": "image,caption,is_valid\n0.jpg,A,False\n1.jpg,B,True"}, HELD_OUT),
        (
            "0.jpg 1.jpg",
            {"a.csv": "image,caption\n0.jpg,A\n1.jpg,B", "Flickr_8k.devImages.txt": "1.jpg"},
            HELD_OUT,
        ),
        ("0.jpg 1.jpg", {"0.txt": "A", "1.txt": "B", "train.txt": "0", "val.txt": "1"}, HELD_OUT),
        ("0.jpg 1.jpg", {"train.txt": "0.jpg A", "val.txt": "1.jpg B"}, HELD_OUT),
        (CLASSES, {"train.txt": "cat/0.jpg 0\ndog/0.jpg 1", "val.txt": "cat/1.jpg 0\ndog/1.jpg 1"}, DIVIDED),
        (CLASSES, {"meta/train.txt": "cat/0\ndog/0", "meta/val.txt": "cat/1\ndog/1"}, DIVIDED),
        (
            CLASSES,
            {
                "train.csv": "path,label\ncat/0.jpg,cat\ndog/0.jpg,dog",
                "val.csv": "path,label\ncat/1.jpg,cat\ndog/1.jpg,dog",
            },
            DIVIDED,
        ),
        (
            "a_images/0.jpg a_images/a_images/0.jpg",
            {"a.csv": "image,description\n0.jpg,A\n0.jpg,B"},
            "train a_images/0.jpg A+B",
        ),
        ("0.jpg", {"a.csv": "image,caption_1,caption_2\n0.jpg,A,B"}, "train 0.jpg A+B"),
        (
            "0.jpg",
            {"a.csv": "image,text\n0.jpg,A\n0.jpg,A", "a.jsonl": lines({"image": "0.jpg", "text": "A"})},
            "train 0.jpg A+A",
        ),
        ("0.jpg", {"0.txt": "A\nB", "0.json": lines({"caption": "A\nB"})}, "train 0.jpg A\nB"),
        ("img/9_a/0.png reg/1_a/1.png reg/1_a/2.png", {"img/9_a/0.txt": "A"}, "train img/9_a/0.png A"),
        (
            "0.jpg 1.jpg",
            {"0.txt": "A", "1.txt": "B", "a.csv": "file,description\n0.jpg,Mine"},
            "train 0.jpg A; train 1.jpg B",
        ),
        (
            "assets/a.png",
            {"a.tsv": f'{{"title": 1}} A\t{HOST}/0.jpg'},
            f'train {HOST}/0.jpg {{"title": 1}} A',
        ),
    ],
)
def test_each_image_has_its_own_split_and_text(c, images, files, expected):
    rows = listed(distinct(c, images, files))
    said = [
        (split, name.removeprefix("c/"), "+".join(its) if isinstance(its, list) else its)
        for split, _, name, its in rows
    ]
    assert "; ".join(map(" ".join, said)) == expected


def test_a_repeated_name_that_is_in_two_folders_stops_the_build(c):
    distinct(c, "a/0.jpg b/0.jpg", {"list.csv": "image,caption\n0.jpg,A\n0.jpg,B"})
    with pytest.raises(ShardsmithError, match=r"in both c/a and c/b\..*--media-root"):
        listed(c)
    assert listed(c, media_root=[c / "b"]) == [("train", "0", "b/0.jpg", ["A", "B"])]


def test_folders_that_only_later_rows_name_are_found_but_not_thumbnails(c):
    table = "image,caption\n" + "0.jpg,A\n" * 1000 + "1.jpg,B\n2.jpg,C"
    corpus(c, "images_1/0.jpg", "images_2/1.jpg", "small/0.jpg", "small/2.jpg", **{"a.csv": table})
    assert [row[2] for row in listed(c)] == ["images_1/0.jpg", "images_2/1.jpg", "missing"]


@pytest.mark.parametrize("cell", ["0.5", '"[0, 1]"', "0 1"])
def test_lists_and_measurements_are_no_classes(c, cell):
    corpus(c, "0.jpg", **{"a.csv": f"image,label\n0.jpg,{cell}"})
    with pytest.raises(ShardsmithError, match="--label-column none --keep-columns"):
        listed(c)
    builder = opened("captioned_images", c, label_column="none", keep_columns=True)
    assert [row.fields["label"] for row in builder.records("train")] == [cell.strip('"')]


def test_a_sample_submission_gives_no_classes_and_renumbering_is_said(c, caplog):
    files = {"train.csv": "id,label\n0,-1\n1,5", "sample_submission.csv": "id,label\n2,4"}
    rows = listed(corpus(c, "train_images/0.jpg", "train_images/1.jpg", "test_images/2.jpg", **files))
    assert [(row[0], row[-1]) for row in rows] == [("train", "-1"), ("train", "5"), ("test", None)]
    assert "class 5 is label 1" in caplog.text


def test_a_split_without_captions_is_built_when_asked_for(c, out, caplog):
    corpus(coco(c), **{"annotations/instances.json": '{"file_name": "1.jpg", "category_id": 1}'})
    assert shardsmith.build(c, out, split=["train", "test"], plan_only=True, **IN_PROCESS)["listed"] == 3
    assert "built only with --split test" in caplog.text


def test_the_ids_of_addresses(c):
    corpus(
        c,
        **{"a.tsv": f"n1_0\t{B}\nn1_1\t{B}", "a.parquet": parquet(SAMPLE_ID=[1e12 + 1], URL=[B], TEXT=["A"])},
    )
    assert listed(c / "a.tsv") == [("train", "n1_0", B, None), ("train", "n1_1", B, None)]
    assert listed(c / "a.parquet")[0][1] == "1000000000001"


A, B = f"{HOST}/photo/1", f"{HOST}/a,b.jpg"
ADDRESSES = {
    "Train_GCC-training.tsv": f'a "big dog\t{A}\n[1, 2] text\t{B}\ntext\t{B}\n',
    "cc12m.tsv": f'{A}\ta "big dog\n{B}\t[1, 2] text\n{B}\ttext\n',
    "part-0.parquet": parquet(2, URL=[A, B, B], TEXT=['a "big dog', "[1, 2] text", "text"], NSFW=[0.5] * 3),
}


@pytest.mark.parametrize("name", ADDRESSES)
def test_lists_of_addresses_keep_their_rows_and_their_order(c, name):
    corpus(c, **{name: ADDRESSES[name]})
    rows = [(A, ['a "big dog']), (B, ["[1, 2] text"]), (B, ["text"])]
    for source in (c, c / name):
        builder = opened("captioned_images", source)
        assert [row[2:] for row in rows_of(builder)] == rows and builder.default_shuffle is None


def test_a_folder_of_parquet_is_listed_by_row_groups(c):
    shard = parquet(1, id=[7, 8], url=[B, B], text=["Hi", None])
    builder = opened("captioned_images", corpus(c, **{"data/0.parquet": shard, "data/1.parquet": shard}))
    assert len(list(builder.records("train").parts)) == 4
    assert rows_of(builder) == [("train", "7", B, ["Hi"]), ("train", "8", "no_caption")] * 2
    (c / "data/1.parquet").write_bytes(shard[:-9])
    with pytest.raises(ShardsmithError, match=r"c/data/1\.parquet is cut or damaged"):
        listed(c)


def test_addresses_alone(c):
    builder = opened("captioned_images", corpus(c, **{"urls.txt": f"{B}\n{A}\n"}) / "urls.txt")
    assert list(builder.columns()) == ["image"] and [row[2] for row in rows_of(builder)] == [B, A]


ORIGIN = parquet(url=[B], caption=["Hi"])
PETS = {"cat/1.jpg": plain(), "dog/2.jpg": plain()}


@pytest.mark.parametrize(
    ("builder", "files"),
    [
        ("hf_dataset", {"web.parquet": parquet(url=[f"{HOST}/page.html"], text=["An article"])}),
        ("hf_dataset", {"0.parquet": parquet(url=[B], caption=["Hi"], jpg=[plain()])}),
        (
            "hf_dataset",
            {"1.jpg": plain(), "metadata.jsonl": lines({"file_name": "1.jpg", "text": "Hi", "boxes": [1]})},
        ),
        (
            "hf_dataset",
            {"a/0.parquet": ORIGIN, "README.md": "---\nconfigs:\n- config_name: a\n- config_name: b"},
        ),
        ("webdataset", {"0.tar": tar_of({"1.jpg": plain(), "1.txt": b"Hi"}), "0.parquet": ORIGIN}),
        ("webdataset", {"pairs.tar": tar_of({"a/1.jpg": plain(), "a/1.txt": b"Hi"})}),
        ("hf_dataset", {"1.jpg": plain(), "metadata.csv": "file_name,label\n1.jpg,5"}),
        ("image_folder", PETS | {"attribution.csv": "file,description\ncat/1.jpg,Mine"}),
        ("image_folder", PETS | {"train.txt": "cat/1.jpg 0\ndog/2.jpg 1"}),
        ("image_folder", {f"val/{name}": PETS[name] for name in PETS} | {"val.txt": "cat/1.jpg 0"}),
        ("image_folder", PETS | dict.fromkeys(["cat/1.txt", "dog/2.txt"], "Car 0.00 0 -1.58 587.01 173.33")),
        ("image_folder", PETS | {"sources.parquet": ORIGIN}),
        ("image_folder", PETS | {"pets.csv": "path,label\ncat/1.jpg,0\ndog/2.jpg,1\n"}),
        ("image_folder", PETS | {"cat/1.txt": "0 0.5 0.5 0.1 1e-2", "dog/2.txt": "1 0.5 0.5 0.1 0.1"}),
        ("speech_table", {"1.jpg": plain(), "1.wav": b"x", "list.csv": "image,audio,text\n1.jpg,1.wav,Hi\n"}),
        (
            "sharegpt",
            {
                "1.jpg": plain(),
                "qa.jsonl": lines({"image": "1.jpg", "query": "?", "response": "!", "text": "x"}),
            },
        ),
    ],
)
def test_other_corpora_keep_their_builders(c, builder, files):
    assert detect_builder(corpus(c, **files)).builder == builder

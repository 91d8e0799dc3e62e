import io
import os
import shutil
import unicodedata

import datasets
import numpy as np
import pytest
import scipy.io
from support.images import BIRD, CLASS_INDEX, GOLDFISH, MACHINE, TENCH, plain, tar_of, write_tree
from support.outputs import IN_PROCESS, cli, cli_in_process, published_bytes, rejects

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.builders.image_folder import ImageFolder
from shardsmith.dataset.manifest import Manifest

TRAIN = {noun: {f"{noun}_{n}.JPEG": plain((n, 0, 0)) for n in (2, 10, 1)} for noun in (GOLDFISH, TENCH)}
VAL = {f"ILSVRC2012_val_{n:08d}.JPEG": plain() for n in (1, 2, 3)}
VAL_NOUNS = {
    "ILSVRC2012_val_00000001": GOLDFISH,
    "ILSVRC2012_val_00000002": TENCH,
    "ILSVRC2012_val_00000003": GOLDFISH,
}
SOLUTION = "ImageId,PredictionString\n" + "".join(
    f"{image},{noun} 1 2 3 4 {noun} 5 6 7 8 \n" for image, noun in VAL_NOUNS.items()
)
# The devkit numbers the classes in another order than the sorted one.
TRUTH = b"1\n2\n1\n"
TRAIN_TAR = tar_of({f"{noun}.tar": tar_of(files) for noun, files in TRAIN.items()})


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def train_files(folder):
    return {
        f"{folder}/{noun}/{name}": image for noun, files in TRAIN.items() for name, image in files.items()
    }


def meta_mat():
    synsets = np.array(
        [(1, GOLDFISH, "goldfish"), (2, TENCH, "tench")],
        [("ILSVRC2012_ID", "O"), ("WNID", "O"), ("words", "O")],
    )
    scipy.io.savemat(file := io.BytesIO(), {"synsets": synsets[:, None]})
    return file.getvalue()


DEVKIT = under(
    "ILSVRC2012_devkit_t12/data", {"ILSVRC2012_validation_ground_truth.txt": TRUTH, "meta.mat": meta_mat()}
)


@pytest.fixture
def corpus(tmp_path):
    return tmp_path / "data/corpus"


@pytest.fixture
def build(corpus, out):
    def build(files, source="", **options):
        summary = shardsmith.build(write_tree(corpus, files) / source, out, **{**IN_PROCESS, **options})
        assert summary["builder"] == "image_folder"
        return {split: list(shardsmith.read(out, split, decode=False)) for split in summary["splits"]}

    return build


def nouns(rows):
    return {row["key"]: row["noun_id"] for row in rows}


def label_names(out):
    return Manifest.of(out).features["label"]["names"]


def test_folders_named_as_cocos_are_splits_and_no_classes(build):
    splits = build(["train2017/1.jpg", "train2017/2.jpg", "val2017/3.jpg"])
    assert {split: [sorted(row) for row in rows] for split, rows in splits.items()} == {
        "train": [["image", "key"]] * 2,
        "validation": [["image", "key"]],
    }


def test_labels_follow_sorted_folders_and_are_the_same_in_every_split(build, out):
    splits = build(
        ["train/dog/1.jpg", "train/ant/1.JPG", "val/dog/2.jpeg", "val/cat/deep/er.png", "Test/dog/3.JPEG"]
    )
    assert label_names(out) == ["ant", "cat", "dog"]
    assert {
        split: sorted((row["key"], row["label"], row["text"]) for row in rows)
        for split, rows in splits.items()
    } == {
        "train": [("ant_1", 0, "ant"), ("dog_1", 2, "dog")],
        "validation": [("cat_deep_er", 1, "cat"), ("dog_2", 2, "dog")],
        "test": [("dog_3", 2, "dog")],
    }
    build({}, split="test")
    assert label_names(out) == ["ant", "cat", "dog"]


@pytest.mark.parametrize(
    "classes",
    [
        ["test_tube", "val_x"],
        ["bus", "train"],
        ["bus", "car", "test", "train"],
        ["cat"],
        ["007", "None", "a: b #c"],
    ],
)
@pytest.mark.parametrize("above", ["", "train/", "unpacked/images/"])
def test_a_class_is_never_taken_for_a_split(build, out, classes, above):
    splits = build([f"{above}{name}/x.jpg" for name in classes])
    assert list(splits) == ["train"] and sorted(row["noun_id"] for row in splits["train"]) == classes
    assert datasets.load_dataset(str(out), split="train").features["label"].names == classes


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["train", "test"], ["train", "test"]),
        (["all/Train", "all/eval", "all/unsorted"], ["train", "validation"]),
        (["val"], ["validation"]),
    ],
)
def test_split_folders_without_classes_give_no_labels(build, out, caplog, folders, expected):
    splits = build([f"{folder}/x.jpg" for folder in folders])
    assert {split: list(rows[0]) for split, rows in splits.items()} == {s: ["key", "image"] for s in expected}
    assert "Splits go by the names of folders" in caplog.text
    assert list(datasets.load_dataset(str(out))) == expected


def test_every_format_that_is_read_is_listed_by_its_extensions(build):
    kinds = {"ico": "ICO", "J2K": "JPEG2000", "jpx": "JPEG2000", "mpo": "MPO", "jfif": "JPEG", "pgm": "PPM"}
    files = {f"a/{suffix}.{suffix}": plain(size=(16, 16), kind=kind) for suffix, kind in kinds.items()}
    assert nouns(build(files)["train"]) == {f"a_{suffix}": "a" for suffix in kinds}


def test_clutter_is_ignored_and_other_files_get_a_notice(build, out, caplog):
    clutter = [
        ".DS_Store",
        "cat/._1.jpg",
        "cat/Thumbs.db",
        "cat/.ipynb_checkpoints/1.jpg",
        "__MACOSX/cat/1.jpg",
        ".ipynb_checkpoints/1.jpg",
    ]
    assert nouns(build(["cat/1.jpg", *clutter])["train"]) == {"cat_1": "cat"}
    assert not shardsmith.info(out)["unused"] and not rejects(out)
    assert len(build(["cat/1.xml", "dog/1.jpg", "notes/a.txt", "backup.tar.gz"])["train"]) == 2
    assert shardsmith.info(out)["unused"]["annotations"]["count"] == 2
    assert "notes, backup.tar.gz" in caplog.text
    assert label_names(out) == ["cat", "dog"]


def test_no_image_is_lost_silently(build, corpus, out, caplog):
    write_tree(corpus, ["train/cat/1.jpg"])
    (corpus / "train/cat/gone.jpg").symlink_to("nowhere")
    (corpus / "train/cat/circle").symlink_to(".")
    (corpus / "train/linked").symlink_to("cat")
    splits = build(["train/cat/1.png", "train/stray.jpg", "extra/cat/2.jpg", "test/a.jpg"])
    assert sorted(nouns(splits["train"])) == ["cat_1", "cat_1~2", "linked_1", "linked_1~2"]
    assert [(row["key"], row["label"]) for row in splits["test"]] == [("a", None)]
    assert sorted((line["reason"], line["source"]) for line in rejects(out)) == [
        ("missing_media", "corpus/train/cat/gone.jpg"),
        ("missing_media", "corpus/train/linked/gone.jpg"),
        ("no_label", "corpus/train/stray.jpg"),
    ]
    assert "not extra" in caplog.text and "test has no class folders" in caplog.text


def test_folder_names_in_any_spelling(build, out):
    latin = os.fsdecode(b"ni\xf1o")
    build(
        [f"train/{unicodedata.normalize('NFD', 'café')}/1.jpg", "val/café/1.jpg", f"val/{latin}/{latin}.jpg"]
    )
    assert label_names(out) == ["café", "ni\\xf1o"] and len(shardsmith.read(out, "validation")) == 2


def test_rows_are_shuffled_by_default_whatever_the_workers(build, corpus, out, tmp_path):
    files = [f"{name}/{n:02d}.jpg" for name in "abc" for n in range(30)]
    rows = build(files, shard_samples=15)["train"]
    assert all(len({row["label"] for row in rows[at : at + 15]}) > 1 for at in range(0, 90, 15))
    cli("build", corpus, tmp_path / "again", "--shard-samples", 15, "--num-proc", 2, "--shuffle", 0)
    assert published_bytes(tmp_path / "again") == published_bytes(out)
    assert [row["key"] for row in build({}, shuffle="none")["train"]] == [
        f[:-4].replace("/", "_") for f in files
    ]


def test_load_dataset_gives_the_same_rows(build, corpus):
    built = build(
        {"ILSVRC2012_img_train.tar": TRAIN_TAR, **under("val", VAL), "LOC_val_solution.csv": SOLUTION}
    )
    for streaming in (False, True):
        loaded = datasets.load_dataset("shardsmith:image_folder", data_dir=str(corpus), streaming=streaming)
        for split, rows in built.items():
            stored = loaded[split].cast_column("image", datasets.Image(decode=False))
            assert [{**row, "image": row["image"]["bytes"]} for row in stored] == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("imagenet_class_index.json", CLASS_INDEX),
        ("imagenet_class_index.json", CLASS_INDEX.encode("utf-16")),
        ("LOC_synset_mapping.txt", f"\ufeff{TENCH} tench\r\n\r\n{BIRD} crane\r\n{MACHINE}\tcrane"),
    ],
    ids=["json", "utf-16", "text"],
)
@pytest.mark.parametrize("place", ["train", ".", "elsewhere"])
def test_names_are_found_and_classes_stay_distinct(build, corpus, out, name, content, place):
    write_tree(corpus / place, {name: content})
    given = {"class_names": corpus / place / name} if place == "elsewhere" else {}
    rows = build([f"train/{noun}/1.JPEG" for noun in (TENCH, BIRD, MACHINE, "n09999999")], "train", **given)[
        "train"
    ]
    assert sorted((row["label"], row["text"]) for row in rows) == list(
        enumerate(["tench", "crane", "crane", "n09999999"])
    )
    assert label_names(out) == ["tench", f"crane ({BIRD})", f"crane ({MACHINE})", "n09999999"]


@pytest.mark.parametrize("content", ["", "[1, 2]", '{"0": [1, 2]}', "tench\ngoldfish", "<html lang=en>"])
def test_a_file_that_holds_no_names_is_an_error(build, corpus, content):
    write_tree(corpus, {"names": content})
    with pytest.raises(ShardsmithError, match="names is not a list of class names"):
        build(["a/1.jpg"], class_names=corpus / "names")


LAYOUTS = {
    "solution": {**train_files("train"), **under("val", VAL), "LOC_val_solution.csv": SOLUTION},
    "kaggle": {
        **under("ILSVRC/Data/CLS-LOC", train_files("train") | under("val", VAL)),
        "ILSVRC/Annotations/CLS-LOC/val/1.xml": "",
        "LOC_val_solution.csv": SOLUTION,
    },
    "devkit": {
        **train_files("train"),
        **under("val", VAL),
        **DEVKIT,
        "imagenet_class_index.json": CLASS_INDEX,
    },
    "later devkit": {
        **train_files("train"),
        **under("val", VAL),
        "devkit/data/ILSVRC2015_clsloc_validation_ground_truth.txt": TRUTH,
        "devkit/data/map_clsloc.txt": f"{GOLDFISH} 1 goldfish\n{TENCH} 2 tench\n",
    },
    "downloads": {
        "ILSVRC2012_img_train.tar": TRAIN_TAR,
        "ILSVRC2012_img_val.tar": tar_of(VAL),
        "ILSVRC2012_devkit_t12.tar.gz": tar_of(DEVKIT, "w:gz"),
    },
    "half unpacked": {
        **{f"train/{noun}.tar": tar_of(files) for noun, files in TRAIN.items()},
        **under(f"train/{TENCH}", TRAIN[TENCH]),
        "ILSVRC2012_img_train.tar": TRAIN_TAR,
        **under("ILSVRC2012_img_val", VAL),
        **DEVKIT,
    },
    "in one more folder": under("imagenet", {**train_files("train"), **under("val", VAL), **DEVKIT}),
    "tiny": {
        **{f"train/{noun}/{name}": image for noun, files in TRAIN.items() for name, image in files.items()},
        **under("val/images", VAL),
        "val/val_annotations.txt": "".join(
            f"{image}.JPEG\t{noun}\t0\t0\n" for image, noun in VAL_NOUNS.items()
        ),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_imagenet_gives_the_same_rows(build, corpus, layout):
    splits = build(LAYOUTS[layout], shuffle="none")
    assert list(splits) == ["train", "validation"] and nouns(splits["validation"]) == VAL_NOUNS
    assert [row["label"] for row in splits["validation"]] == [1, 0, 1]
    assert [(row["key"], row["label"], row["image"]) for row in splits["train"]] == [
        (name[:-5], label, TRAIN[noun][name])
        for label, noun in enumerate(sorted(TRAIN))
        for name in sorted(TRAIN[noun])
    ]
    assert sum(path.is_file() for path in corpus.rglob("*")) == len(LAYOUTS[layout])


@pytest.mark.parametrize(
    ("layout", "source", "sizes"),
    [
        ("downloads", "ILSVRC2012_img_train.tar", {"train": 6}),
        ("downloads", "ILSVRC2012_img_val.tar", {"validation": 3}),
        ("solution", "val", {"validation": 3}),
        ("kaggle", "ILSVRC/Data/CLS-LOC", {"train": 6, "validation": 3}),
        ("kaggle", "ILSVRC/Data/CLS-LOC/val", {"validation": 3}),
        ("kaggle", "ILSVRC", {"train": 6, "validation": 3}),
    ],
)
def test_a_part_of_imagenet_can_be_the_source(build, out, layout, source, sizes):
    assert {split: len(rows) for split, rows in build(LAYOUTS[layout], source).items()} == sizes
    assert label_names(out) == [TENCH, GOLDFISH]


def test_a_tar_and_its_unpacked_folders_give_the_same_shards(build, out):
    build({"any name.tar": TRAIN_TAR}, "any name.tar")
    from_tar = published_bytes(out)
    build(train_files("unpacked"), "unpacked")
    assert published_bytes(out) == from_tar


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (TRAIN_TAR[:15_000], "train.tar"),
        (tar_of({f"{TENCH}.tar": tar_of(TRAIN[TENCH])[:1536]}), f"train.tar/{TENCH}.tar"),
    ],
    ids=["outer", "inner"],
)
def test_a_cut_tar_is_an_error_that_names_it(corpus, out, content, name):
    write_tree(corpus, {"train.tar": content})
    assert f"corpus/{name} is cut" in cli_in_process("build", corpus / "train.tar", out, status=1).stderr
    assert not out.exists()


def test_validation_labels_are_never_guessed(build, out):
    with pytest.raises(ShardsmithError, match=r"Put LOC_val_solution\.csv or the devkit"):
        build(train_files("train") | under("val", VAL))
    assert list(build({}, split="train")) == ["train"]
    with pytest.raises(ShardsmithError, match=r"meta\.mat or map_clsloc\.txt"):
        build({"ILSVRC2012_validation_ground_truth.txt": TRUTH, "imagenet_class_index.json": CLASS_INDEX})
    build({"LOC_val_solution.csv": SOLUTION.replace("00000002", "00000009")})
    assert [(line["key"], line["reason"]) for line in rejects(out)] == [
        ("ILSVRC2012_val_00000002", "no_label")
    ]


def test_a_flat_folder_is_claimed_only_if_it_holds_nothing_but_images(build, corpus, out, caplog):
    build(["1.jpg", "2.jpg"])
    assert [list(row) for row in shardsmith.read(out)] == [["key", "image"]] * 2
    assert "has no class folders, so its rows have no label" in caplog.text
    write_tree(corpus, {"train.tar": tar_of({"a.jpg": plain(), "a.cls": b"1"})})
    assert ImageFolder.detect(corpus) == ImageFolder.detect(corpus / "train.tar") == 0


def test_detection_looks_at_a_bounded_part_of_the_tree(corpus, monkeypatch):
    write_tree(corpus, {f"{a}/{b}/x.txt": "" for a in range(30) for b in range(30)})
    visited, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: visited.append(path) or scandir(path))
    assert ImageFolder.detect(corpus) == 0 and len(visited) <= 100


@pytest.mark.parametrize("order", ["map_clsloc.txt", "imagenet_class_index.json"])
def test_the_real_devkit_agrees_with_the_real_solution(build, real_data, corpus, out, order):
    meta = real_data / "imagenet-meta"
    solution = dict(line.split(",") for line in (meta / "LOC_val_solution.csv").read_text().splitlines()[1:])
    write_tree(corpus, [f"val/{image}.JPEG" for image in solution])
    for name in (order, "ILSVRC2012_validation_ground_truth.txt"):
        shutil.copyfile(meta / "devkit-order" / name, corpus / name)
    from_devkit = build({}, class_names=meta / "imagenet_class_index.json")["validation"]
    assert nouns(from_devkit) == {image: noun.split()[0] for image, noun in solution.items()}
    assert all(row["text"] for row in from_devkit)
    shutil.copyfile(meta / "LOC_val_solution.csv", corpus / "LOC_val_solution.csv")
    assert nouns(build({})["validation"]) == nouns(from_devkit)


@pytest.mark.parametrize(
    ("file", "first"),
    [
        ("imagenet_class_index.json", "tench"),
        ("LOC_synset_mapping.txt", "tench, Tinca tinca"),
        ("devkit-order/imagenet_class_index.json", "tench"),
        ("devkit-order/map_clsloc.txt", "tench"),
    ],
)
def test_real_names_for_a_thousand_classes(build, real_data, out, file, first):
    meta = real_data / "imagenet-meta"
    wordnet_ids = [line[:9] for line in (meta / "LOC_synset_mapping.txt").read_text().splitlines()]
    rows = build([f"{noun}/1.JPEG" for noun in wordnet_ids], class_names=meta / file, shuffle="none")["train"]
    assert [row["noun_id"] for row in rows] == wordnet_ids and rows[0]["text"] == first
    assert len(set(label_names(out))) == 1000 and all(row["text"] != row["noun_id"] for row in rows)

"""Sources whose classes or features differ."""

import json
import pickle
from itertools import count

import numpy as np
import pytest
import yaml
from datasets import Array2D, Audio, ClassLabel, Features, List, Value
from support.mixes import numbered_tars, write_tar
from support.outputs import IN_PROCESS, cli_in_process
from support.speech import common_voice

import shardsmith
from shardsmith import Builder, Mix, Record, UsageError
from shardsmith.training.config import read_config


def classes(names):
    return ClassLabel(names=names.split())


@pytest.fixture
def dataset(tmp_path):
    """Builds sources called a, b and so on. Without `rows` there is one, of nulls."""
    numbers = count()

    def build(rows=({},), format="parquet", **columns):
        class Rows(Builder):
            def columns(self):
                return Features(columns)

            def records(self, split):
                return (Record(str(at), dict.fromkeys(columns) | row) for at, row in enumerate(rows))

        name = "abcd"[next(numbers)]
        (source := tmp_path / f"{name}.txt").touch()
        shardsmith.build(source, tmp_path / name, builder=Rows, format=format, **IN_PROCESS)
        return {"path": str(tmp_path / name), "name": name}

    return build


@pytest.fixture
def notices(caplog):
    def of_mixing(sources, **options):
        caplog.clear()
        Mix(sources, 8, **options)
        return caplog.messages

    return of_mixing


@pytest.fixture
def animals(dataset):
    def build(names, format="parquet"):
        rows = [{"label": at, "text": name} for at, name in enumerate(names.split())]
        return dataset(rows, format, label=classes(names), text=Value("string"))

    return build


def test_merged_labels_mean_one_class_each_and_keep_the_order_of_samples(animals, notices, format):
    sources = [animals("dog cat"), animals("cat dog", format), animals("fox cat ant", format)]
    (notice,) = notices(sources)
    assert "classes of a, b differ" in notice and 'label 0 is "fox" in c and "dog" in a' in notice
    assert "merge_labels=True" in notice and notices(sources, merge_labels=True) == []

    mix = Mix(sources, 30, merge_labels=True, transform=lambda row: {**row, "seen": row["label"]})
    assert mix.class_names == {"label": ["dog", "cat", "fox", "ant"]}
    samples = list(mix)
    assert all(mix.class_names["label"][sample["seen"]] == sample["text"] for sample in samples)
    assert [sample["text"] for sample in samples] == [sample["text"] for sample in Mix(sources, 30)]


def test_evaluation_and_resuming_keep_the_merged_numbers(animals):
    sources = [animals("dog cat"), animals("fox cat")]
    mix = Mix(sources, 30, merge_labels=True)
    rows = shardsmith.read(sources[1]["path"], class_names=mix.class_names)
    assert [(row["text"], row["label"]) for row in rows] == [("fox", 2), ("cat", 1)]
    with pytest.raises(UsageError, match="lacks these classes of label: fox"):
        shardsmith.read(sources[1]["path"], class_names={"label": ["cat"]})
    with pytest.raises(shardsmith.ShardsmithError, match="saved with merge_labels=True"):
        Mix(sources, 30).load_state_dict(mix.state_dict())


def test_lists_and_fields_are_merged_and_missing_labels_stay(dataset):
    def columns(names):
        label = classes(names)
        return {"label": label, "tags": List(label), "boxes": List({"kind": label, "x": Value("int8")})}

    rows = [{"label": -1, "tags": [0, None, 1, -1], "boxes": [{"kind": 0, "x": 0}]}, {}]
    mix = Mix([dataset(**columns("cat dog")), dataset(rows, **columns("fox cat"))], 12, merge_labels=True)
    assert mix.class_names == {name: ["cat", "dog", "fox"] for name in ("label", "tags", "boxes.kind")}
    # Spawned workers get a pickled copy.
    samples = [sample for sample in pickle.loads(pickle.dumps(mix)) if sample["source"] == "b"]
    wanted = {"0": (-1, [2, None, 0, -1], [{"kind": 2, "x": 0}]), "1": (None, None, None)}
    assert len(samples) == 6
    assert all((row["label"], row["tags"], row["boxes"]) == wanted[row["key"]] for row in samples)


@pytest.mark.parametrize(
    ("one", "other", "words"),
    [
        (classes("cat dog"), classes("cat dog"), None),
        (classes("cat dog"), classes("cat dog fox"), None),
        (classes("cat dog fox"), classes("cat fox"), 'x 1 is "dog" in a and "fox" in b'),
        (classes("cat dog"), Value("int64"), "numbers of x in b have no class names"),
        (classes("cat dog"), Value("string"), "numbers in a; text in b"),
        (classes("cat dog"), List(classes("cat dog")), "numbers in a; numbers of shape any in b"),
        (Array2D((2, 3), "float32"), Array2D((2, 4), "float32"), "2 x 3 in a; float32 of shape 2 x 4 in b"),
        (Array2D((None, 3), "float32"), Array2D((None, 3), "float16"), "float16 of shape any x 3 in b"),
        (Array2D((None, 3), "float32"), Array2D((5, 3), "float32"), None),
        (List(Value("float32"), length=2), List(Value("float32"), length=3), "numbers of shape 3 in b"),
        (List(Value("int32")), List(Value("int64"), length=3), None),
        (Value("string"), Value("large_string"), None),
        (Value("null"), List(Value("string")), None),
        ({"y": Value("string")}, {"y": Value("int8"), "z": Value("int8")}, "values of x.y cannot be stacked"),
        (Audio(sampling_rate=16000), Audio(sampling_rate=8000), "16,000 Hz in a; audio at 8,000 Hz in b"),
        (Audio(sampling_rate=16000), Audio(), None),
    ],
)
def test_only_a_real_difference_is_named(dataset, notices, one, other, words):
    said = notices([dataset(x=one), dataset(x=other, more=Value("int8"))])
    assert [words in notice for notice in said] == ([True] if words else [])


def test_mels_are_compared_as_samples_have_them(tmp_path, tiny, dataset, notices):
    compact = tmp_path / "compact"
    shardsmith.build(common_voice(tmp_path / "hi"), compact, model=tiny, mel_storage="compact", **IN_PROCESS)
    same, wider = (dataset(input_features=Array2D((mels, 3000), "float32")) for mels in (80, 128))
    assert notices([compact, same]) == []
    (notice,) = notices([compact, wider])
    assert f"80 x 3000 in {compact}; float32 of shape 128 x 3000 in b" in notice
    assert next(iter(Mix([compact], 1)))["input_features"].dtype == np.float32


@pytest.mark.parametrize("merge_labels", [False, True])
def test_classes_that_cannot_be_merged_are_named(dataset, notices, tmp_path, merge_labels):
    pets, tars = dataset(label=classes("cat dog")), numbered_tars(tmp_path / "tars", 2)
    captions = write_tar(tmp_path / "captions.tar", [("a.txt", b"A cat.")])
    (notice,) = notices([pets, tars, captions], merge_labels=merge_labels)
    assert f"numbers of cls in {tars} have no class names" in notice
    (notice,) = notices([pets, dataset(kind=classes("dog cat"))], merge_labels=merge_labels)
    assert "a has its classes in label, and b in kind" in notice
    (notice,) = notices([pets, dataset(label=ClassLabel(num_classes=2))], merge_labels=merge_labels)
    assert ("only numbers for names" if merge_labels else '"cat" in a and "0" in c') in notice
    assert ["no effect" in notice for notice in notices([tars], merge_labels=merge_labels)] == [True][
        :merge_labels
    ]


def test_the_command_and_the_configuration(animals, tmp_path, caplog):
    def run(*flags, **settings):
        (file := tmp_path / "mix.yaml").write_text(yaml.safe_dump({"sources": sources, **settings}))
        caplog.clear()
        return cli_in_process("mix", file, *flags).stdout

    sources = [animals("dog cat"), animals("cat fox")]
    assert "classes" not in run() and caplog.text.count("merge_labels: true") == 1
    assert "label has 3 classes: dog, cat, fox." in run(merge_labels=True) and not caplog.messages
    assert json.loads(run("--json", merge_labels=True))["class_names"] == {"label": ["dog", "cat", "fox"]}
    with pytest.raises(UsageError, match="merge_labels takes true or false"):
        read_config({"sources": sources, "merge_labels": "no"}).mix()

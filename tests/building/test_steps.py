"""Chains of processors, and the three ways in which a step takes rows."""

import json
import os
import time

import numpy as np
import PIL.Image
import pyarrow.parquet as pq
import pytest
from datasets import Audio, Features, Image, Value, load_dataset
from hypothesis import given
from hypothesis import strategies as st
from support import notes
from support.notes import Grid, build, build_in_process, texts, write_notes
from support.outputs import IN_PROCESS, assert_same_rows, cli_in_process, published_bytes, rejects
from support.speech import common_voice

import shardsmith
from shardsmith import Filtered, Option, Processor, Record, Reject, ShardsmithError, UsageError, media
from shardsmith.building import steps
from shardsmith.building.chain import Chain
from shardsmith.dataset.manifest import Manifest
from shardsmith.dataset.statistics import read_statistics
from shardsmith.limits import Limits

TEXT = Features(text=Value("string"))


class Words(Processor):
    def features(self, columns):
        return TEXT

    def expand(self, record):
        for word in record.fields["text"].split():
            if word == "raise":
                raise Reject("bad_word")
            yield {"drop": Filtered("dropped"), "refuse": Reject("refused")}.get(word) or {"text": word}


class Upper(Processor):
    """Notes the size of each batch in its rows."""

    batch_size = 4

    def features(self, columns):
        return Features(text=Value("string"), batch=Value("int32"))

    def process_batch(self, records):
        found = [record.fields["text"] for record in records]
        if "wrong" in found:
            raise ValueError("a bug")
        if "fatal" in found:
            notes.segfault()
        if "stuck" in found:
            time.sleep(600)
        return [
            Reject("no") if text == "no" else {"text": text.upper(), "batch": len(records)} for text in found
        ]


def column(out, name):
    return [row[name] for row in shardsmith.read(out)]


def test_a_chain_gives_the_same_rows_in_the_command_the_function_and_load_dataset(tmp_path, out):
    source = write_notes(tmp_path / "notes", ["a b", "c"])
    (script := tmp_path / "shout.py").write_text(
        "import shardsmith\n"
        "class Shout(shardsmith.Processor):\n"
        "    mark = shardsmith.Option('!', 'What ends a text.')\n"
        "    def process(self, record):\n"
        "        return {**record.fields, 'text': record.fields['text'] + self.mark}\n"
    )
    chain = ["--processor", notes.__file__, "--width", "2", "--processor", script, "--mark", "?"]
    done = cli_in_process("build", source, out, "--builder", notes.__file__, *chain)
    assert texts(out) == ["a b?", "c?"] and "processor notes, shout" in done.stdout
    options = {"processor": [notes.__file__, script], "width": 2, "mark": "?"}
    build(source, tmp_path / "function", **options)
    assert published_bytes(tmp_path / "function") == published_bytes(out)
    loaded = load_dataset(notes.__file__, data_dir=str(source), split="train", **options)
    assert_same_rows(loaded.with_format("numpy"), shardsmith.read(out))


def test_every_record_of_an_expanding_chain_is_found_by_its_key(tmp_path, out, format):
    source = write_notes(tmp_path / "notes", ["a b", " ", "c raise", "drop d refuse", "bad", "e no"])
    train = build(source, out, processor=[Grid, Words, Upper], format=format)["splits"]["train"]
    assert dict(zip(column(out, "key"), texts(out), strict=True)) == {
        "0000+0": "A",
        "0000+1": "B",
        "0003+1": "D",
        "0005+0": "E",
    }
    assert [(one["key"], one["reason"]) for one in rejects(out)] == [
        ("0002", "bad_word"),
        ("0003+2", "refused"),
        ("0004", "bad_note"),
        ("0005+1", "no"),
    ]
    (filtered,) = out.glob(".shardsmith/filtered/*")
    assert [line.split('"')[7] for line in filtered.read_text().splitlines()] == ["0001", "0003+0"]
    assert (train["listed"], train["filtered_by_reason"]) == (6, {"no_rows": 1, "dropped": 1})
    assert shardsmith.read(out).get("0003+1")["text"] == "D"
    cli_in_process("verify", out, "--deep")


def test_the_pieces_of_a_record_are_no_duplicates_of_each_other(tmp_path, out):
    build_in_process(write_notes(tmp_path / "notes", ["a b c", "a b c"]), out, processor=[Grid, Words])
    (batch,) = read_statistics(out / next(Manifest.of(out).receipts()).files["statistics"].path)
    hashes = batch["content"].to_pylist()
    assert hashes[:3] == hashes[3:] and len(set(hashes)) == 3


@given(
    st.lists(st.lists(st.sampled_from(["a", "bb", "drop", "refuse", "raise", "no", "wrong"]), max_size=5)),
    st.integers(1, 6),
    st.integers(1, 4),
)
def test_batches_and_spilling_change_no_outcome(monkeypatch, records, batch_size, held_bytes):
    def outcomes(size):
        (upper := Upper()).batch_size = size
        parts = [("words", Words(), TEXT, False), ("upper", upper, upper.features(TEXT), True)]
        chain = Chain([steps.Step(*part, is_last=last) for *part, last in parts], TEXT, Limits(), False)
        batches = list(chain.batches(Record(str(n), {"text": " ".join(w)}) for n, w in enumerate(records)))
        written = [(row["key"], row["text"]) for batch in batches for row in batch.samples]
        return written, [(row.key, row.reason) for batch in batches for row in batch.dropped]

    monkeypatch.undo()
    written, dropped = outcomes(1)
    keys = [key for key, _ in written + dropped]
    assert len(set(keys)) == len(keys) and {key.partition("+")[0] for key in keys} == {
        str(n) for n in range(len(records))
    }
    monkeypatch.setattr(steps, "MAX_BATCH_BYTES", held_bytes)
    assert outcomes(batch_size) == (written, dropped)


@pytest.mark.parametrize("rows", [3, 10, 301])
def test_batches_are_full_whatever_the_corpus_and_the_shards(tmp_path, out, rows):
    source = write_notes(tmp_path / "notes", rows)
    expected = [4] * (rows - rows % 4) + [rows % 4] * (rows % 4)
    build(source, out, processor=[Grid, Upper], num_proc=2, shard_size="200")
    assert column(out, "batch") == expected
    loaded = load_dataset(notes.__file__, data_dir=str(source), split="train", processor=[Grid, Upper])
    assert list(loaded["batch"]) == expected


def test_one_bad_row_in_a_batch_costs_only_itself(tmp_path, out):
    rows = ["a", "wrong", "b", "c", "d", "e", "fatal", "f", "stuck", "g", "no", "h"]
    build(write_notes(tmp_path / "notes", rows), out, processor=[Grid, Upper], sample_timeout=0.25)
    assert texts(out) == list("ABCDEFGH")
    assert [one["reason"] for one in rejects(out)] == ["processor_error", "crash", "timeout", "no"]


def test_a_batch_of_the_wrong_length_stops_the_build(source, out):
    class Short(Upper):
        def process_batch(self, records):
            return super().process_batch(records)[1:]

    with pytest.raises(ShardsmithError, match="gave 3 results for 4 records"):
        build_in_process(source, out, processor=[Grid, Short])


class Model(Processor):
    uses_gpu = Option(False, "Whether to ask for one.")
    log = Option(os.devnull, "Where each start notes its process and its GPU.")

    def features(self, columns):
        return Features(process=Value("int64"), starts=Value("int32"))

    def start(self):
        super().start()
        self.starts = getattr(self, "starts", 0) + 1
        with open(self.log, "a") as log:
            print(os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)

    def process(self, record):
        return {"process": os.getpid(), "starts": self.starts}


def test_start_runs_once_in_each_worker(source, tmp_path, out):
    build(source, out, processor=Model, num_proc=3, shard_samples=5, log=tmp_path / "log")
    started = list(map(int, (tmp_path / "log").read_text().split()[::2]))
    assert len(started) == len(set(started) - {os.getpid()}) == 3
    assert set(column(out, "starts")) == {1} and set(column(out, "process")) <= set(started)


def test_a_step_that_asks_for_a_gpu_gets_one_worker_for_each(source, tmp_path, out, monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5,7")
    build(source, out, processor=Model, uses_gpu=True, num_proc=None, log=tmp_path / "log")
    assert sorted((tmp_path / "log").read_text().split()[1::2]) == ["3", "5", "7"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    build(source, out, processor=Model, uses_gpu=True, overwrite=True)
    assert "asks for a GPU, and none was found" in caplog.text


def test_a_start_that_fails_stops_the_build_and_rejects_no_row(source, out):
    class Broken(Model):
        def start(self):
            raise RuntimeError("no weights")

    with pytest.raises(ShardsmithError, match="Broken did not start: RuntimeError: no weights"):
        build(source, out, processor=Broken, num_proc=2)


def test_methods_that_a_script_calls_itself_are_its_own(tmp_path, out, caplog):
    class Older(Grid):
        def start(self):
            self.calls = getattr(self, "calls", 0) + 1

        def expand(self, text):
            return text * 2

        def features(self, columns):
            self.start()
            return TEXT

        def process(self, record):
            return {"text": self.expand(str(self.calls))}

    class Inheriting(Older):
        def expand(self, text):
            return text * 3

    build_in_process(write_notes(tmp_path / "notes", 1), out, processor=Inheriting)
    assert texts(out) == ["111"] and "Inheriting.start is used by the class itself" in caplog.text


@pytest.mark.parametrize(
    ("chain", "message"),
    [
        (["audio", "audio"], "The steps audio and audio both have --audio-encoding"),
        (["whisper", "audio"], "audio cannot follow whisper, which gives the columns text, language"),
        (["audio", "image"], "image cannot follow audio"),
    ],
)
def test_a_chain_that_does_not_fit_is_a_usage_error(tmp_path, out, tiny, chain, message):
    flags = [word for name in chain for word in ("--processor", name)]
    flags += ["--model", tiny] if "whisper" in chain else []
    done = cli_in_process("build", common_voice(tmp_path / "hi"), out, *flags, status=2)
    assert message in done.stderr and not out.exists()


def test_a_step_that_looks_up_a_missing_column_does_not_fit_either(source, out):
    class Needy(Processor):
        def features(self, columns):
            return Features(sound=columns["audio"])

    with pytest.raises(UsageError, match=r"Needy cannot follow Grid.*It needs 'audio'"):
        build(source, out, processor=[Grid, Needy])


class Quieter(Processor):
    def process(self, record):
        samples, rate = media.samples_of(record.fields["audio"])
        return {**record.fields, "audio": {"array": samples / 2, "sampling_rate": rate}}


@pytest.mark.parametrize("chain", [["audio", "none", "whisper"], ["audio", Quieter, "whisper"]])
def test_decoded_audio_reaches_whisper_without_being_encoded(tmp_path, out, tiny, monkeypatch, chain):
    source = common_voice(tmp_path / "hi")
    shardsmith.build(source, tmp_path / "plain", model=tiny, **IN_PROCESS)
    for encoder in ("as_flac", "as_wav"):
        monkeypatch.delattr(media.decoded, encoder)
    shardsmith.build(
        source, out, processor=chain, sampling_rate=16000, model=tiny, on_error="fail", **IN_PROCESS
    )
    # Half the amplitude, in Whisper's units.
    shift = np.log10(1 / 4) / 4 if Quieter in chain else 0
    plain = np.array(column(tmp_path / "plain", "input_features"))
    np.testing.assert_allclose(column(out, "input_features"), plain + shift, atol=1e-5)


def test_a_step_gets_media_from_one_that_gave_bytes(tmp_path, out):
    class Size(Processor):
        def features(self, columns):
            return Features(audio=columns["audio"], size=Value("int64"))

        def process(self, record):
            return {"audio": (clip := record.fields["audio"]), "size": len(clip.read())}

    source = common_voice(tmp_path / "hi")
    shardsmith.build(source, out, processor=["audio", Size], **IN_PROCESS)
    row, content = shardsmith.read(out, decode=False)[0], (source / "clips/train_0.wav").read_bytes()
    assert (row["audio"], row["size"]) == (content, len(content))
    assert pq.read_table(out / "data/train")["audio"][0]["path"].as_py() == "train_0.wav"


def test_decoded_media_and_segments_at_the_end_are_stored(tmp_path, out):
    class Halves(Processor):
        def features(self, columns):
            return Features(cut=Audio(), sound=Audio(), picture=Image())

        def expand(self, record):
            for start in (0, 0.05):
                yield {
                    "cut": media.segment(record.fields["audio"], start, duration=0.05),
                    "sound": {"array": np.full(80, start), "sampling_rate": 8000},
                    "picture": PIL.Image.new("RGB", (3, 2), "red"),
                }

    shardsmith.build(common_voice(tmp_path / "hi"), out, processor=Halves, **IN_PROCESS)
    row = shardsmith.read(out)[1]
    assert len(row["cut"]["array"]) == 0.05 * row["cut"]["sampling_rate"]
    np.testing.assert_array_equal(row["sound"]["array"], np.full(80, 0.05, np.float32))
    assert row["picture"].getcolors() == [(6, (255, 0, 0))]


def test_an_image_is_encoded_once_however_many_steps_change_it(tmp_path, out):
    class Mirror(Processor):
        def process(self, record):
            image = media.pixels_of(record.fields["image"])
            return {**record.fields, "image": image.transpose(PIL.Image.Transpose.FLIP_LEFT_RIGHT)}

    (tmp_path / "pets/cat").mkdir(parents=True)
    pixels = np.random.default_rng(0).integers(0, 256, (40, 64, 3), np.uint8)
    PIL.Image.fromarray(pixels).save(photo := tmp_path / "pets/cat/a.jpg")
    shrunk = np.asarray(media.decode_image(photo.read_bytes(), "a", 32))
    shardsmith.build(tmp_path / "pets", out, processor=["image", Mirror], max_side=32, **IN_PROCESS)
    np.testing.assert_array_equal(column(out, "image")[0], shrunk[:, ::-1])
    shardsmith.build(tmp_path / "pets", out, processor=[Mirror, "image"], max_side=32, **IN_PROCESS)
    np.testing.assert_allclose(column(out, "image")[0], shrunk[:, ::-1], atol=1)


def test_qwen_vl_takes_decoded_images(tmp_path, out):
    class Painted(Processor):
        def process(self, record):
            return {**record.fields, "images": [PIL.Image.new("RGB", (56, 56), "red")]}

    turns = [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]
    (source := tmp_path / "chats.jsonl").write_text(json.dumps({"conversations": turns}))
    shardsmith.build(source, out, processor=[Painted, "qwen_vl"], **IN_PROCESS)
    (row,) = shardsmith.read(out)
    assert (row["visual_tokens"], row["images"][0].getcolors()) == (4, [(56 * 56, (255, 0, 0))])


def test_a_step_may_warm_up_on_its_own_batch_method(tmp_path, out):
    class WarmedUp(Upper):
        def start(self):
            self.process_batch([])

    build_in_process(write_notes(tmp_path / "notes", ["a"]), out, processor=[Grid, WarmedUp])
    assert texts(out) == ["A"]


def test_what_a_failed_batch_changed_is_undone(tmp_path, out):
    class InPlace(Upper):
        def process_batch(self, records):
            for record in records:
                record.fields["text"] = record.fields["text"].replace("a", "ab")
            return super().process_batch(records)

    build_in_process(write_notes(tmp_path / "notes", ["a", "wrong"]), out, processor=[Grid, InPlace])
    assert texts(out) == ["AB"]


def test_an_expansion_without_end_times_out(tmp_path, out):
    class Endless(Words):
        def expand(self, record):
            while record.key == "0000":
                yield {"text": "again"}
                time.sleep(0.01)
            yield {"text": "once"}

    build(write_notes(tmp_path / "notes", 2), out, processor=[Grid, Endless], sample_timeout=0.25)
    assert texts(out) == ["once"] and [reject["reason"] for reject in rejects(out)] == ["timeout"]

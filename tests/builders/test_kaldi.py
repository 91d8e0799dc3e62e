import shutil

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from support.outputs import rejects
from support.speech import kaldi, listed, sound_file, tone, write_files

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.api import find_corpus


def facts(rows):
    return [(row.key, row.speaker, row.fields["text"], row.fields["audio"].start) for row in rows]


@settings(max_examples=15)
@given(st.randoms())
def test_the_files_may_be_in_any_order(tmp_path_factory, random):
    folder = kaldi(tmp_path_factory.mktemp("recipe")) / "data/train"
    for path in sorted(folder.iterdir()):
        lines = path.read_text().splitlines()
        path.write_text("\n".join(random.sample(lines, len(lines))))
    assert sorted(facts(listed("kaldi", folder)["train"])) == [
        ("ann-1", "ann", "HELLO", 0.25),
        ("ann-2", "ann", "GOOD BYE", 2.5),
        ("bob-1", "bob", "HOW ARE YOU", 1),
    ]


def test_it_wins_over_a_list_beside_it_and_leaves_out_derived_directories(tmp_path, caplog):
    kaldi(tmp_path)
    write_files(tmp_path, {"data/train/data.jsonl": '{"audio": "audio/talk.wav", "text": "hi"}'})
    for copy in ("train_5k", "dev", "train/split4/1"):
        shutil.copytree(tmp_path / "data/train", tmp_path / "data" / copy, ignore=lambda *_: ["split4"])
    for source in ("", "data", "data/train", "data/train/wav.scp"):
        assert find_corpus(tmp_path / source)[0] == "kaldi"
    assert {split: len(rows) for split, rows in listed("kaldi", tmp_path).items()} == {
        "train": 3,
        "validation": 3,
    }
    assert "train_5k" in caplog.text


def test_every_utterance_is_written_or_rejected_and_no_command_runs(tmp_path, out):
    files = {
        "wav.scp": f"ok my take.wav\npipe touch {tmp_path}/ran |\nark raw.ark:17\n",
        "segments": "a ok 0 1\nb pipe 0 1\nc ark 0 1\nd gone 0 1\n"
        "e ok 1\nf ok 2 1\ng ok 50 51\nh ok 1 2\ni ok 0 35\n",
        "text": "".join(f"{key} hi\n" for key in "abcdefgza") + "i\n",
        "my take.wav": sound_file(tone(40)),
    }
    shardsmith.build(write_files(tmp_path / "k", files), out, processor="audio", num_proc=1)
    assert [row["key"] for row in shardsmith.read(out)] == ["a", "a~2"]
    assert [(reject["key"], reject["reason"], reject["source"]) for reject in rejects(out)] == [
        ("b", "shell_pipeline", "k/wav.scp line 2"),
        ("c", "unreadable_media", "k/wav.scp line 3"),
        ("d", "missing_media", "k/segments line 4"),
        ("e", "malformed_row", "k/segments line 5"),
        ("f", "bad_segment", "k/segments line 6"),
        ("g", "bad_segment", "k/text line 7"),
        ("z", "missing_media", "k/text line 8"),
        ("i", "empty_text", "k/text line 10"),
        ("h", "empty_text", "k/segments line 8"),
    ]
    assert not (tmp_path / "ran").exists()


def test_without_segments_or_text_each_recording_is_a_clip(tmp_path, out):
    write_files(tmp_path / "k", {"wav.scp": "a a.wav\n", "utt2lang": "a hi\n", "a.wav": None})
    shardsmith.build(tmp_path / "k", out, num_proc=1)
    assert list(shardsmith.read(out, decode=False)) == [
        {"key": "a", "audio": sound_file(), "language": "hi", "duration": 0.5}
    ]


def test_speakers_can_be_kept(tmp_path, out):
    shardsmith.build(kaldi(tmp_path / "k"), out, processor="audio", keep_columns=True, num_proc=1)
    assert [row["speaker"] for row in shardsmith.read(out)] == ["ann", "ann", "bob"]


def test_whisper_takes_the_segments_of_a_recording_over_30_seconds(tmp_path, out, tiny):
    kaldi(tmp_path / "k", sound_file(tone(40)))
    summary = shardsmith.build(tmp_path / "k", out, model=tiny, language="en", keep_audio=True, num_proc=1)
    assert [(row["duration"], len(row["audio"]["array"])) for row in shardsmith.read(out)] == [
        (0.75, 12000),
        (1.5, 24000),
    ]
    assert summary["splits"]["train"]["rejected_by_reason"] == {"audio_too_long": 1}


def test_real_segments_equal_soundfiles_slices(real_data, out):
    source = real_data / "kaldi-segments-derived"
    shardsmith.build(source, out, processor="audio", num_proc=2)
    sound, rate = soundfile.read(source / "audio/sample.wav", dtype="float32")
    lines = map(str.split, (source / "data/segments").read_text().splitlines())
    expected = {
        key: sound[round(float(start) * rate) : round(float(end) * rate)] for key, _, start, end in lines
    }
    assert len(expected) == 13
    np.testing.assert_equal({row["key"]: row["audio"]["array"] for row in shardsmith.read(out)}, expected)


def test_real_pipelines_are_refused(real_data, out):
    with pytest.raises(ShardsmithError, match=r"shell_pipeline 11.*never run"):
        shardsmith.build(real_data / "kaldi-text-only", out, processor="audio", num_proc=1)


@pytest.mark.parametrize(
    ("command", "taken"),
    [
        ("/opt/kaldi/sph2pipe -f wav -p a.wav", "a.wav"),
        ("sph2pipe -f wav -p -c 2 -t 1.5:3 a.wav", "a.wav from 1.5 s to 3.0 s of channel 1"),
        ("$KALDI_ROOT/sph2pipe -c1 -t :2 'a.wav'", "a.wav from 0.0 s to 2.0 s of channel 0"),
        ("flac -c -d -s a.wav", "a.wav"),
        ("flac -cd --silent a.wav", "a.wav"),
        ("sox a.wav -t wav -r 8000 -b 16 -c 1 -", "a.wav"),
        ("sox -t wav a.wav -t wav - remix 2", "a.wav from 0.0 s of channel 1"),
        ("sph2pipe -s 0:800 a.wav", None),
        ("sph2pipe -c 3 a.wav", None),
        ("sph2pipe -f wav a.wav | sox -t wav - -t wav - vol 2", None),
        ("flac -c a.wav", None),
        ("flac -cd --skip=800 a.wav", None),
        ("flac -cd $HOME/a.wav", None),
        ("sox a.wav -t wav - speed 0.9", None),
        ("sox -r 8000 a.wav -t wav -", None),
        ("sox -v 2 a.wav -t wav -", None),
        ("sox a.wav a.wav -t wav -", None),
        ("sox 'a.wav -t wav -", None),
        ("true;/bin/flac -cd a.wav", None),
        ("", None),
    ],
)
def test_a_command_that_only_decodes_a_file_stands_for_that_file(command, taken, tmp_path):
    (row,) = listed("kaldi", write_files(tmp_path, {"wav.scp": f"a {command} |\n", "a.wav": None}))["train"]
    assert row.fields["audio"].name == taken if taken else row.reason == "shell_pipeline"


def test_segments_count_from_the_start_of_what_sph2pipe_takes(tmp_path):
    files = {
        "wav.scp": "r sph2pipe -f wav -c 2 -t 10:20 a.sph |\n",
        "segments": "a r 1 2\nb r 9 -1\nc r 9 10.2 0\nd r 9 12\ne r -1 2\nf r 1 2 1\n",
        "a.sph": None,
    }
    rows = listed("kaldi", write_files(tmp_path, files))["train"]
    clips = [row.fields["audio"] for row in rows[:3]]
    assert [(clip.start, clip.end, clip.channel) for clip in clips] == [(11, 12, 1), (19, 20, 1), (19, 20, 1)]
    assert [row.reason for row in rows[3:]] == 3 * ["bad_segment"]

import csv
import io
import json
import random

import pytest
from datasets import load_dataset
from support.captions import HOST, corpus, opened, rows_of
from support.outputs import IN_PROCESS, rejects
from support.parts import parts_of_size
from support.subtitles import srt
from support.video import write_video

import shardsmith
from shardsmith.building.detection import detect_builder


def listed(source, **options):
    return rows_of(opened("video_clips", source, **options))


def videos(folder, *names, **files):
    return corpus(folder, **dict.fromkeys(names, b"x"), **files)


@pytest.fixture
def c(tmp_path):
    return tmp_path / "c"


def test_a_table_of_clips_becomes_frames(c, out):
    table = "video,start,end,caption\na.mp4,0.4,0.6,Late\na.mp4,0,0.2,Early\na.mp4,5,6,Past the end\n"
    write_video(corpus(c, **{"clips.csv": table}) / "a.mp4", 20)
    summary = shardsmith.build(c, out, nframes=2, **IN_PROCESS)
    assert (summary["builder"], summary["processor"], summary["unused"]) == ("video_clips", "video", {})
    assert [one["key"] for one in rejects(out)] == ["a_5"]
    rows = load_dataset(str(out), split="train")
    assert rows.column_names[:3] == ["key", "video", "text"]
    assert [(row["text"], len(row["video"]["frames"])) for row in rows] == [("Early", 2), ("Late", 2)]


def test_class_folders(c):
    builder = opened(
        "video_clips",
        videos(c, "k/train/bus/a.mp4", "k/train/train/b.mp4", "k/val/bus/c.avi", "k/test/d.mp4"),
    )
    assert [(row[0], row[-1]) for row in rows_of(builder)] == [
        ("train", "bus"),
        ("train", "train"),
        ("validation", "bus"),
        ("test", None),
    ]
    assert list(builder.columns()) == ["video", "label"] and builder.default_shuffle == 0
    assert [(row[0], row[-1]) for row in listed(c / "k/train")] == [("train", "bus"), ("train", "train")]


def test_ucf101_and_its_folds(c):
    a, b = "Archery/v_Archery_g01_c01.avi", "Biking/v_Biking_g08_c01.avi"
    lists = {
        "trainlist01": f"{b} 2",
        "testlist01": a,
        "trainlist02": f"{a} 1",
        "testlist02": b,
        "classInd": "1 A",
    }
    videos(
        c, f"UCF-101/{a}", f"UCF-101/{b}", **{f"ucfTrainTestlist/{n}.txt": f"{lists[n]}\r\n" for n in lists}
    )
    assert [(row[0], row[-1]) for row in listed(c)] == [("train", "Biking"), ("test", "Archery")]
    assert [(row[0], row[-1]) for row in listed(c, fold=2)] == [("train", "Archery"), ("test", "Biking")]


def test_kinetics_files_are_not_cut_again(c):
    header = "label,youtube_id,time_start,time_end,split,is_cc\n"
    files = {
        "annotations/train.csv": header + "air drumming,-ab,10,20,train,0\nyoga,whole,1,11,train,0\n",
        "annotations/validate.csv": header + "yoga,cd,0,10,validate,0\n",
    }
    names = ["train/air drumming/-ab_000010_000020.mp4", "train/yoga/whole.mp4", "val/cd_000000_000010.mp4"]
    assert listed(videos(c, *names, **files)) == [
        ("train", "-ab_000010_000020", names[0], "air drumming"),
        ("train", "whole_1", f"{names[1]} from 1.0 s to 11.0 s", "yoga"),
        ("validation", "cd_000000_000010", names[2], "yoga"),
    ]


def test_msr_vtt(c):
    whole = {
        "videos": [
            {"video_id": f"video{n}", "start time": 137.7, "end time": 149.4, "split": split}
            for n, split in enumerate(["train", "validate"])
        ],
        "sentences": [
            {"caption": text, "video_id": f"video{n}"} for n, text in [(0, "a"), (1, "b"), (0, "c")]
        ],
    }
    names = ["TrainValVideo/video0.mp4", "TrainValVideo/video1.mp4"]
    assert listed(videos(c, *names, **{"train_val_videodatainfo.json": json.dumps(whole)})) == [
        ("train", "video0", names[0], ["a", "c"]),
        ("validation", "video1", names[1], ["b"]),
    ]


def test_webvid_by_address_or_downloaded(c):
    table = f"videoid,contentUrl,duration,page_dir,name\n7,{HOST}/7.mp4,PT00H00M11S,001_050,A wave\n"
    assert listed(corpus(c, **{"results_2M_val.csv": table})) == [
        ("validation", "7", f"{HOST}/7.mp4", "A wave")
    ]
    assert listed(videos(c, "videos/001_050/7.mp4")) == [
        ("validation", "7", "videos/001_050/7.mp4", "A wave")
    ]


def test_panda_70ms_lists_are_parsed_and_never_run(c, tmp_path):
    rows = [
        (
            "a",
            [["0:00:16.300", "0:00:32.566"], ["0:00:01.000", "0:00:02.000"], ["9", "8"]],
            ["It's 2", "1", "x"],
        ),
        ("b", [["0", "1"]], ["Too", "many"]),
        ("c", f"[open({str(tmp_path / 'ran')!r}, 'w')]", ["x"]),
    ]
    cells = [(name, f"{HOST}/watch?v={name}", times, texts, [0.4, 0.5, 0.6]) for name, times, texts in rows]
    csv.writer(file := io.StringIO()).writerows(cells)
    table = "videoID,url,timestamp,caption,matching_score\n" + file.getvalue()
    builder = opened("video_clips", videos(c, "a.mp4", "b.mp4", "c.mp4", **{"panda70m_training.csv": table}))
    assert sorted(rows_of(builder)) == [
        ("train", "a_0", "a.mp4 from 16.3 s to 32.566 s", "It's 2"),
        ("train", "a_1", "a.mp4 from 1.0 s to 2.0 s", "1"),
        ("train", "a_2", "bad_segment"),
        ("train", "b", "malformed_row"),
        ("train", "c", "malformed_row"),
    ]
    records = [row for row in builder.records("train") if isinstance(row, shardsmith.Record)]
    assert [(row.key, row.cells["matching_score"]) for row in records] == [("a_1", "0.5"), ("a_0", "0.4")]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("place", ["", f"{HOST}/"])
def test_the_clips_of_a_video_follow_each_other_by_start_however_they_are_listed(c, place):
    chance = random.Random(0)
    rows = [(f"{place}{chance.randrange(6)}.mp4", chance.randrange(1, 30), f"text {n}") for n in range(60)]
    table = "video,start,end,caption\n" + "".join(f"{name},{at},{at + 1},{text}\n" for name, at, text in rows)
    videos(c, *(name for name, _, _ in rows if not place), **{"list.csv": table})
    order, expected = list(dict.fromkeys(row[0] for row in rows)), {}
    for name, at, text in sorted(rows, key=lambda row: (order.index(row[0]), row[1])):
        expected.setdefault(f"{name} from {at}.0 s to {at + 1}.0 s", []).append(text)
    with parts_of_size(200):
        builder = opened("video_clips", c)
        assert [row[2:] for row in rows_of(builder)] == list(expected.items())
        assert builder.default_shuffle is None


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "v_a.mp4,00:00:01.000,00:00:03.000,In\nv_a.mp4,00:00:09.500,00:00:10.000,Out"},
        {"a.csv": "video_id,start_timestamp,stop_timestamp,caption\nv_a,1,3,In\nv_a,9.5,10,Out"},
        {"train.json": json.dumps({"v_a": {"timestamps": [[1, 3], [9.5, 10]], "sentences": ["In", "Out"]}})},
    ],
)
def test_other_forms_of_times(c, files):
    assert [row[2:] for row in listed(videos(c, "v_a.mp4", **files))] == [
        ("v_a.mp4 from 1.0 s to 3.0 s", "In"),
        ("v_a.mp4 from 9.5 s to 10.0 s", "Out"),
    ]


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("video,start_frame,end_frame,label\na.mp4,13,30,In", "start_frame, end_frame. Frames are not read"),
        ("video,von,bis,caption\na.mp4,1,3,In\na.mp4,9,10,Out", "von, bis. Pass --start-column"),
    ],
)
def test_unread_times_stop_the_build(c, out, table, named):
    with pytest.raises(shardsmith.ShardsmithError, match=named):
        shardsmith.build(
            videos(c, "a.mp4", **{"list.csv": table}), out, keep_columns=True, plan_only=True, **IN_PROCESS
        )


def test_lists_of_paths_and_labels(c):
    videos(c, "run/0.mp4", "walk on/1.mp4", **{"train.txt": "run/0.mp4 0", "val.txt": "walk on/1.mp4 1"})
    assert [(row[0], row[-1]) for row in listed(c)] == [("train", "run"), ("validation", "walk on")]


def test_msr_vtt_in_cocos_form(c):
    whole = {"images": [{"id": "video0"}], "annotations": [{"caption": "Hi", "image_id": "video0"}]}
    videos(c, "videos/all/video0.mp4", **{"annotation/MSR_VTT.json": json.dumps(whole)})
    for source in (c, c / "annotation/MSR_VTT.json"):
        assert [(row[1], row[-1]) for row in listed(source)] == [("video0", "Hi")]


def test_the_flags_for_columns_and_times(c):
    source = videos(c, "a.mp4", **{"list.csv": "f,von,bis,was\na.mp4,500,1500,Hi\n"}) / "list.csv"
    options = {"video_column": "f", "text_column": "was", "is_detected": False}
    times = {"start_column": "von", "end_column": "bis", "time_unit": "ms"}
    assert listed(source, **options, **times) == [("train", "a_500ms", "a.mp4 from 0.5 s to 1.5 s", "Hi")]
    source.write_text("video,start,end,caption\na.mp4,1,2,Hi\n")
    assert listed(source, segments=False) == [("train", "a", "a.mp4", "Hi")]
    source.write_text("video,start,duration\na.mp4,1,2\n")
    assert listed(c) == [("train", "a_1", "a.mp4 from 1.0 s to 3.0 s", None)]


def test_a_text_beside_a_video_is_a_caption_if_it_is_called_so_or_nobody_can_speak(c, caplog):
    videos(c, "a.mp4", **{"a.txt": "A wave"})
    assert detect_builder(c).builder == "subtitles" and "fits better than video_clips" in caplog.text
    rows = [("train", "a", "c/a.mp4", "A wave")]
    assert listed(c, is_detected=False) == listed(corpus(c, **{"a.json": '{"caption": "A wave"}'})) == rows
    (c / "a.json").unlink()
    write_video(c / "a.mp4", 2)
    assert listed(c) == rows
    assert detect_builder(corpus(c, **{"a.srt": srt((0, 1, "Hi"))})).builder == "subtitles"


@pytest.mark.parametrize("header", ["path,sentence", "file,text", "video,transcript", "video,text,speaker"])
def test_a_table_of_speech_in_videos_stays_one(c, header):
    videos(c, "a.mp4", **{"list.csv": f"{header}\na.mp4{',Hi' * header.count(',')}\n"})
    assert detect_builder(c / "list.csv").builder == "speech_table"


def test_a_list_of_sound_is_not_taken_for_one_of_the_videos_near_it(c):
    videos(c, "a.wav", "film.mp4", **{"list.csv": "a.wav,Hi there"})
    assert detect_builder(c / "list.csv").builder == "speech_table"

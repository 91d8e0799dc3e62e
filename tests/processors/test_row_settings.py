"""A row's own times, rates and pixel budgets."""

import json

import pyarrow.parquet as pq
import pytest
from support.conversations import chat, picture, save_rows
from support.outputs import IN_PROCESS, rejects
from support.video import numbers_in, opened, write_video

import shardsmith

FRAMES = ["a.png"] * 4


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    write_video(folder / "a.mp4", count=100, rate=10)
    (folder / "a.png").write_bytes(picture(size=(560, 420)))
    return folder


@pytest.fixture
def build(folder, out):
    def build(*rows, **options):
        shardsmith.build(
            save_rows(folder / "rows.jsonl", rows), out, max_rejects="100%", **options, **IN_PROCESS
        )
        return pq.read_table(out / "data/train").to_pylist()

    return build


def parts(*parts, **fields):
    return {"messages": [{"role": "user", "content": list(parts)}], **fields}


def test_times_and_rates(build, caplog):
    clip = {"video_start": 2, "video_end": "5.0", "fps": 2}
    rows = build(
        chat(video="a.mp4", **clip),
        parts({"type": "video", "video": "a.mp4", **clip}),
        parts({"type": "video_url", "video_url": {"url": "a.mp4", **clip}}),
        chat(videos=[{"path": "a.mp4", **clip}]),
        chat(video="a.mp4", Video_Start=2, video_end=5, sample_fps=2, nframes=None),
        chat(video="a.mp4", video_start="00:02", video_end="0:00:05", fps="2000/1000", max_frames=-1),
        fps=0.5,
    )
    for (video,) in (row["videos"] for row in rows):
        assert numbers_in(video) == [20, 26, 32, 38, 44, 50]
        assert video["timestamps"] == pytest.approx([2, 2.6, 3.2, 3.8, 4.4, 5])
        assert video["fps"] == pytest.approx(6 / 3.1)
    assert len(rows) == 6 and "--no-row-settings): 3, such as" in caplog.text


@pytest.mark.torch
def test_a_clip_has_the_frames_of_fetch_video(build, folder):
    from qwen_vl_utils.vision_process import calculate_video_frame_range, smart_nframes
    from torch import linspace

    clips = [
        {"video_start": 1.25, "video_end": 8.31, "fps": 1},
        {"video_start": 7},
        {"video_end": 99, "nframes": 6},
    ]
    for clip, row in zip(clips, build(*(chat(video="a.mp4", **clip) for clip in clips)), strict=True):
        first, last, total = calculate_video_frame_range(clip, 100, 10)
        assert (
            numbers_in(row["videos"][0])
            == linspace(first, last, smart_nframes(clip, total, 10)).round().tolist()
        )


def test_each_part_has_its_own_over_those_of_the_row(build):
    video = {"type": "video", "video": FRAMES}
    (row,) = build(parts(video, "and", video | {"sample_fps": 0.5, "video_start": 2}, fps=4))
    assert [(one["timestamps"], one["fps"]) for one in row["videos"]] == [
        ([0, 0.25, 0.5, 0.75], 4),
        ([2, 4, 6, 6], 0.5),
    ]
    assert json.loads(row["extra"])["messages"][0]["content"][2]["video_index"] == 1


def test_pixel_budgets_stay_under_the_users(build):
    image = {"type": "image", "image": "a.png"}
    (row,) = build(
        parts(
            *(image, image | {"max_pixels": 12 * 28**2}, image | {"min_pixels": 10**6, "max_pixels": 10**7}),
            image | {"resized_width": 140, "resized_height": 280},
            {"type": "video", "video": FRAMES, "min_pixels": 784, "total_pixels": 2 * 12 * 28**2},
        ),
        max_pixels=1200 * 28**2,
    )
    sizes = [opened(one).size for one in [*row["images"], row["videos"][0]["frames"][0]]]
    assert sizes == [(560, 420), (112, 84), (1120, 840), (140, 280), (112, 84)]
    assert row["visual_tokens"] == 300 + 12 + 1200 + 50 + 24


def test_those_of_video_mean_nothing_to_an_image(build, caplog):
    assert len(build(chat(image="a.png", fps=0, nframes=1))) == 1
    assert "applied" not in caplog.text


def test_they_can_be_ignored(build):
    (row,) = build(chat(video="a.mp4", fps=30, video_start=100), row_settings=False)
    assert len(row["videos"][0]["frames"]) == 20


def test_bad_ones_are_named(build, out):
    bad = {
        "bad_time_range": [{"video_start": 11}, {"video_start": 5, "video_end": 5}, {"video_end": 0}],
        "malformed_row": [
            {"fps": 0},
            {"fps": "fast"},
            {"video_start": -2},
            {"nframes": 10**9},
            {"fps": True},
        ],
        "image_too_large": [{"min_pixels": 10**11}],
    }
    assert len(build(chat(), *(chat(video="a.mp4", **own) for each in bad.values() for own in each))) == 1
    assert [one["reason"] for one in rejects(out)] == [reason for reason, each in bad.items() for _ in each]

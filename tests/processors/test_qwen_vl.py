"""The qwen_vl processor, held against qwen-vl-utils and the model's own processor."""

import base64
import json
import tracemalloc
import wave
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support.images import half_lost
from support.outputs import cli_in_process, published_bytes, python, rejects
from support.peers import Lazy, torch
from support.video import (
    assert_like_fetch_video,
    drawn,
    fetch_video,
    numbers_in,
    opened,
    process,
    reject_of,
    write_video,
)

import shardsmith
from shardsmith import Filtered, Reject, UsageError
from shardsmith.processors.qwen_vl.rules import Sampling, Sizing

pytestmark = pytest.mark.torch

fetch_image = Lazy("qwen_vl_utils:fetch_image")
smart_nframes = Lazy("qwen_vl_utils.vision_process:smart_nframes")
smart_resize = Lazy("qwen_vl_utils.vision_process:smart_resize")

sides = st.integers(1, 9_000) | st.integers(1, 100) | st.integers(1, 200).map(lambda n: 14 * n)
budgets = st.none() | st.integers(1, 20_000_000) | st.integers(1, 200_000)


def picture(path, size=(200, 150), mode="RGB", **options):
    Image.fromarray(drawn(5, size)).convert(mode).save(path, **options)
    return path


def stored_image(path, **options):
    return process(images=[path], **options)["images"][0]


@settings(max_examples=800)
@given(sides, sides, st.sampled_from([28, 32]), budgets, budgets)
def test_image_sizes_equal_smart_resize(width, height, side, fewest, most):
    sizing = Sizing(side, fewest, most)
    try:
        expected = smart_resize(height, width, side, fewest, most)
    except AssertionError:
        assume(False)
    except ValueError:
        with pytest.raises(Reject, match="200:1"):
            sizing.of_image((width, height), "a.png")
    else:
        # Where a tight budget leaves a side no pixel, qwen-vl-utils goes on to crash.
        assert sizing.of_image((width, height), "a.png") == tuple(max(side, n) for n in expected[::-1])


@settings(max_examples=800)
@given(
    st.integers(2, 3_000) | st.integers(2, 400_000),
    st.sampled_from([1, 3, 12.5, 24_000 / 1_001, 25, 30_000 / 1_001, 30, 60]),
    st.fixed_dictionaries({"nframes": st.integers(2, 900)})
    | st.fixed_dictionaries(
        {},
        optional={
            "fps": st.sampled_from([0.1, 0.5, 1, 2.5, 4]),
            "min_frames": st.integers(2, 33),
            "max_frames": st.integers(2, 2_000),
        },
    ),
)
def test_frame_indices_equal_those_of_qwen_vl_utils(total, rate, options):
    sampling = Sampling(**options)
    indices = sampling.indices(total, rate)
    if total < sampling.asked(total / rate):
        assert indices[:total] == list(range(total)) and set(indices[total:]) <= {total - 1}
        assert len(indices) % 2 == 0
    else:
        count = smart_nframes(options, total, rate)
        assert indices == torch.linspace(0, total - 1, count).round().long().tolist()


@given(st.integers(20, 4_000), st.integers(20, 4_000), st.integers(1, 1_000), budgets, budgets, st.booleans())
def test_frame_sizes_equal_those_of_fetch_video(width, height, pairs, fewest, most, is_qwen3):
    from qwen_vl_utils import vision_process

    options = {name: value for name, value in {"min_pixels": fewest, "max_pixels": most}.items() if value}
    patch_size = 16 if is_qwen3 else 14
    with pytest.MonkeyPatch.context() as patch:
        # Tensors without data, so that any length and size costs nothing.
        video = torch.empty((2 * pairs, 3, height, width), device="meta")
        patch.setitem(vision_process.VIDEO_READER_BACKENDS, "shapes", lambda _: (video, {}, 2))
        patch.setattr(vision_process, "get_video_reader_backend", lambda: "shapes")
        try:
            expected = vision_process.fetch_video({"video": "", **options}, patch_size).shape
        except (AssertionError, RuntimeError):
            assume(False)
    assume(0 not in expected)
    size = Sizing(2 * patch_size, fewest, most).of_frames((width, height), 2 * pairs, "a.mp4")
    assert size == (expected[3], expected[2])


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "P", "1"])
@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((500, 375), {}),
        ((10, 10), {}),
        ((70, 42), {"min_pixels": 50_000}),
        ((640, 480), {"max_pixels": 50_176}),
        ((333, 500), {"patch_size": 16}),
    ],
)
def test_png_equals_fetch_image_pixel_for_pixel(tmp_path, mode, size, options):
    image = Image.fromarray(drawn(5, size)).convert(mode)
    if mode == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(size))
    image.save(path := tmp_path / "a.png")
    patch_size = options.get("patch_size", 14)
    expected = fetch_image({"image": str(path), **options}, patch_size)
    sample = process(images=[path], image_encoding="png", **options)
    assert opened(sample["images"][0]).format == "PNG"
    np.testing.assert_array_equal(opened(sample["images"][0]), expected)
    assert sample["visual_tokens"] == expected.width * expected.height / (2 * patch_size) ** 2
    jpeg = opened(stored_image(path, image_encoding="jpeg", **options))
    assert (jpeg.format, jpeg.size) == ("JPEG", expected.size)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_auto_keeps_the_bytes_of_a_plain_image(tmp_path, name):
    path = picture(tmp_path / name)
    assert stored_image(path) == {"bytes": path.read_bytes(), "path": name}


@pytest.mark.parametrize(("name", "encoding"), [("a.jpg", "JPEG"), ("a.png", "PNG")])
@pytest.mark.parametrize("options", [{"max_pixels": 10_000}, {"min_pixels": 100_000}, {"max_pixels": 3_000}])
def test_auto_resizes_an_image_outside_the_budget(tmp_path, name, encoding, options):
    image = opened(stored_image(picture(tmp_path / name), **options))
    fewest = options.get("min_pixels", min(3_136, options.get("max_pixels", 3_136)))
    assert image.size[::-1] == smart_resize(150, 200, 28, fewest, options.get("max_pixels"))
    assert image.format == encoding


@given(st.integers(4, 700), st.integers(4, 700), st.sampled_from([None, 50_176]))
def test_the_models_processor_finds_as_many_tokens_in_what_auto_stores(tmp_path, width, height, most):
    from transformers import Qwen2VLImageProcessor

    sample = process(images=[picture(tmp_path / "a.jpg", (width, height))], max_pixels=most)
    # With the budget that the published models come with.
    model = Qwen2VLImageProcessor(size={"shortest_edge": 3_136, "longest_edge": 12_845_056})
    grid = model(opened(sample["images"][0]))["image_grid_thw"][0]
    assert sample["visual_tokens"] == int(grid.prod()) / 4
    assert (14 * grid[1], 14 * grid[2]) == smart_resize(height, width, 28, None, most)


@pytest.mark.parametrize("encoding", ["auto", "jpeg", "png"])
def test_odd_images_reach_the_output_upright_in_rgb_on_white(tmp_path, encoding):
    upright = Image.fromarray(drawn(5, (112, 56)))
    (exif := Image.Exif())[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.jpg", exif=exif, quality=95)
    upright.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=95)
    upright.save(
        tmp_path / "animated.webp", save_all=True, append_images=[upright.rotate(180)], lossless=True
    )
    grey = upright.convert("L")
    Image.fromarray(np.asarray(grey, np.uint16) * 257).save(tmp_path / "deep.png")
    Image.merge("LA", [grey, Image.new("L", grey.size)]).save(tmp_path / "clear.jpg", "PNG")
    expected = {"deep.png": grey.convert("RGB"), "clear.jpg": Image.new("RGB", grey.size, "white")}
    for path in tmp_path.iterdir():
        image = opened(stored_image(path, image_encoding=encoding))
        assert (image.mode, image.size, dict(image.getexif())) == ("RGB", (112, 56), {})
        assert np.abs(np.asarray(image, float) - expected.get(path.name, upright)).mean() < 4, path.name


def test_real_odd_images_look_the_same_with_auto_and_png(real_data):
    for path in sorted(real_data.glob("images-odd/*/*")):
        exact = opened(stored_image(path, image_encoding="png"))
        kept = ImageOps.exif_transpose(opened(stored_image(path))).convert("RGB").resize(exact.size)
        assert np.abs(np.asarray(kept, float) - exact).mean() < 8, path.name


@pytest.mark.parametrize("encoding", ["auto", "png"])
def test_a_cut_empty_or_too_thin_image_is_rejected(tmp_path, encoding):
    (cut := tmp_path / "cut.jpg").write_bytes(picture(cut).read_bytes()[:-500])
    (empty := tmp_path / "empty.jpg").touch()
    wide, tall = picture(tmp_path / "wide.png", (2_001, 10)), picture(tmp_path / "tall.png", (10, 2_001))
    reasons = [reject_of(images=[path], image_encoding=encoding).reason for path in (cut, empty, wide, tall)]
    assert reasons == ["bad_image", "empty_media", "extreme_aspect_ratio", "extreme_aspect_ratio"]
    assert stored_image(picture(tmp_path / "limit.png", (2_000, 10)), image_encoding=encoding)


def test_a_too_thin_video_is_rejected(tmp_path):
    assert reject_of(videos=[write_video(tmp_path / "a.mp4", 2, size=(3_216, 16))]).reason == (
        "extreme_aspect_ratio"
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"fps": 5}, {"nframes": 7}, {"min_frames": 9}, {"max_frames": 3}, {"patch_size": 16}],
    ids=str,
)
def test_video_options_equal_those_of_fetch_video(tmp_path, options):
    path = write_video(tmp_path / "a.mp4", 100, rate=Fraction(30_000, 1_001))
    video, indices = assert_like_fetch_video(path, **options)
    assert numbers_in(video) == indices
    assert video["timestamps"] == pytest.approx([index * 1.001 / 30 for index in indices])


@pytest.mark.parametrize("size", [(1_280, 720), (162, 122)])
@pytest.mark.parametrize(("space", "levels"), [(1, 1), (6, 2)], ids=["bt709", "full range"])
def test_even_noise_has_the_pixels_of_fetch_video(tmp_path, size, space, levels):
    def tag(stream):
        stream.codec_context.colorspace, stream.codec_context.color_range = space, levels

    def noise(number, size):
        return np.random.default_rng(number).integers(0, 256, (*size[::-1], 3), np.uint8)

    options = {"preset": "ultrafast"}
    assert_like_fetch_video(
        write_video(tmp_path / "a.mp4", 2, size=size, draw=noise, options=options, configure=tag)
    )


def test_frames_are_jpeg_unless_png_is_asked_for(tmp_path):
    path = write_video(tmp_path / "a.mp4")
    expected, _, _ = fetch_video(path)
    for encoding in ("auto", "jpeg"):
        frames = list(map(opened, process(videos=[path], image_encoding=encoding)["videos"][0]["frames"]))
        assert {frame.format for frame in frames} == {"JPEG"}
        assert np.abs(np.stack(frames) - expected).mean() < 2


def test_a_budget_below_the_default_minimum_lowers_it(tmp_path):
    path = write_video(tmp_path / "a.mp4", 4, size=(640, 360))
    assert opened(process(videos=[path], max_pixels=50_176)["videos"][0]["frames"][0]).size == (280, 168)


@pytest.mark.parametrize("options", [{}, {"patch_size": 16}, {"min_pixels": 3_136, "max_pixels": 30_000}])
def test_a_list_of_frames_is_sized_once_as_a_video_file_is(tmp_path, options):
    paths = [tmp_path / f"{number}.png" for number in range(3)]
    for number, path in enumerate(paths):
        Image.fromarray(drawn(number, (300, 200))).save(path)
    (video,) = process(videos=[paths], image_encoding="png", **options)["videos"]
    film = write_video(tmp_path / "a.mkv", 4, size=(300, 200), codec="ffv1", pixel_format="bgr0")
    expected, _, _ = fetch_video(film, **options)
    assert np.abs(np.stack([opened(frame) for frame in video["frames"][:3]]) - expected[:3]).mean() < 1
    assert numbers_in(video) == [0, 1, 2, 2] and video["timestamps"] == [0, 0.5, 1, 1]
    assert numbers_in(process(videos=[paths], nframes=6)["videos"][0]) == [0, 1, 2, 2, 2, 2]


@pytest.mark.parametrize(
    ("name", "times"),
    [
        *((name, [0, 0.2, 0.25, 0.55]) for name in ("a.webp", "a.png", "a.avif")),
        ("a.tif", [0, 0.1, 0.2, 0.3]),
    ],
)
def test_an_animated_image_is_a_video_with_all_its_frames(tmp_path, name, times):
    first, *others = (Image.fromarray(drawn(number)) for number in range(4))
    first.save(path := tmp_path / name, save_all=True, append_images=others, duration=[200, 50, 300, 100])
    as_file, as_list = process(videos=[path, [path]])["videos"]
    assert as_file == as_list and numbers_in(as_file) == [0, 1, 2, 3]
    assert as_file["timestamps"] == pytest.approx(times)
    path.write_bytes(path.read_bytes()[:-300])
    assert reject_of(videos=[path]).reason == "bad_image"


def test_lost_jpeg_data_is_rejected_on_every_path(tmp_path):
    path = picture(tmp_path / "a.jpg")
    path.write_bytes(half_lost(path.read_bytes())[3])
    rows = [{"images": [path]}, {"images": [path], "image_encoding": "png"}, {"videos": [[path, path]]}]
    assert [reject_of(**row).reason for row in rows] == ["bad_image"] * 3


def test_listed_frames_of_two_sizes_get_the_first_ones(tmp_path):
    paths = [picture(tmp_path / "a.png"), picture(tmp_path / "b.png", (100, 300))]
    assert len({opened(frame).size for frame in process(videos=[paths])["videos"][0]["frames"]}) == 1


def write_sound(path, seconds):
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(32_000 * seconds))
    return path


def test_audio_is_checked_without_holding_its_samples_and_kept(tmp_path):
    content = write_sound(path := tmp_path / "a.wav", 300).read_bytes()
    process(audios=[write_sound(tmp_path / "first.wav", 1)])
    tracemalloc.start()
    sample = process(audios=[path])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sample["audios"] == [{"bytes": content, "path": "a.wav"}] and sample["visual_tokens"] == 0
    assert peak < 1.2 * len(content)
    path.write_bytes(content[:100_000])
    assert reject_of(audios=[path]).reason == "cut_audio"


def test_tokens_add_up_over_a_row_and_the_budget_is_inclusive(tmp_path):
    image, video = picture(tmp_path / "a.jpg", (280, 140)), write_video(tmp_path / "a.mp4")
    row = {"images": [image, image], "videos": [video, [image]]}
    # The one frame is enlarged to 448 x 224.
    tokens = 2 * 50 + fetch_video(video)[0][..., 0].size // (2 * 28 * 28) + 16 * 8
    assert process(**row, max_visual_tokens=tokens)["visual_tokens"] == tokens
    for budget in (tokens - 1, 101, 0):
        with pytest.raises(Filtered):
            process(**row, max_visual_tokens=budget)


@pytest.mark.parametrize(
    "options",
    [
        {"fps": 1, "nframes": 8},
        {"min_pixels": 9_000, "max_pixels": 8_000},
        {"min_frames": 8, "max_frames": 4},
        {"fps": 0},
        {"fps": "nan"},
        {"nframes": 1},
        {"max_pixels": -1},
        {"image_encoding": "gif"},
    ],
)
def test_wrong_options_are_named(options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).replace("_", "-")):
        process(**options)


@pytest.fixture
def corpus(tmp_path):
    (folder := tmp_path / "corpus").mkdir()
    picture(folder / "a.jpg"), picture(folder / "large.jpg", (1_400, 1_400)), write_sound(folder / "a.wav", 1)
    content = write_video(folder / "a.webm", codec="libvpx").read_bytes()
    (folder / "cut.webm").write_bytes(content[: len(content) // 2])
    media = {
        "text": {},
        "photo": {"image": "a.jpg"},
        "large": {"image": "large.jpg"},
        "clip": {"video": "a.webm", "audio": "a.wav"},
        "inline": {"video": "data:video/webm;base64," + base64.b64encode(content).decode()},
        "cut": {"video": "cut.webm"},
    }
    turns = [{"from": "human", "value": "What is it?"}, {"from": "gpt", "value": "Waves."}]
    rows = [{"id": name, "conversations": turns, **fields} for name, fields in media.items()]
    (folder / "dataset.json").write_text(json.dumps(rows))
    return folder / "dataset.json"


@pytest.mark.parametrize("shard_format", ["parquet", "arrow", "webdataset"])
def test_a_build_accounts_for_every_row(corpus, out, shard_format):
    flags = ["--format", shard_format, "--max-visual-tokens", 2_000, "--nframes", 4, "--json"]
    split = json.loads(cli_in_process("build", corpus, out, *flags).stdout)["splits"]["train"]
    assert (split["rows"], split["rejected"], split["filtered"]) == (4, 1, 1)
    assert [(line["key"], line["reason"]) for line in rejects(out)] == [("cut", "cut_video")]
    rows = {row["id"]: row for row in shardsmith.read(out, decode=False)}
    assert list(rows["text"]) == [
        "key",
        "id",
        "messages",
        "images",
        "videos",
        "audios",
        "visual_tokens",
        "extra",
    ]
    assert rows["inline"]["videos"] == rows["clip"]["videos"]
    (video,) = shardsmith.read(out).get("clip")["videos"]
    assert [frame.size for frame in video["frames"]] == [(392, 280)] * 4 and video["fps"] == pytest.approx(
        2, 0.01
    )


def test_a_build_imports_no_torch_and_its_bytes_ignore_the_worker_count(corpus, out, tmp_path):
    code = "import sys, shardsmith; shardsmith.build(*sys.argv[1:], num_proc=1); print(*sys.modules)"
    assert not {"torch", "transformers", "qwen_vl_utils"} & set(python(code, corpus, out).stdout.split())
    cli_in_process("build", corpus, tmp_path / "other", "--num-proc", 2)
    assert published_bytes(out) == published_bytes(tmp_path / "other")

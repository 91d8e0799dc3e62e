import datasets
import numpy as np
import PIL.Image
import pytest
from support.images import half_lost, noise, opened, plain, saved, write_tree
from support.outputs import IN_PROCESS, rejects
from support.rows import build_rows

import shardsmith
from shardsmith import Media, Record, ShardsmithError
from shardsmith.processors.image import ImageProcessor

TURNED = PIL.Image.Exif()
TURNED[0x0112] = 6
FILES = {
    "photo.JPEG": saved(noise(), "JPEG"),
    "grey.jpg": plain(90, mode="L"),
    "misnamed.jpg": saved(noise(), "PNG"),
    "web.webp": plain(kind="WEBP"),
    "turned.jpg": saved(noise(), "JPEG", exif=TURNED),
    "clear.gif": plain(0, kind="GIF", mode="P", transparency=0),
}


@pytest.fixture
def build(tmp_path, out):
    def build(files=FILES, **options):
        write_tree(tmp_path / "corpus/a", files)
        shardsmith.build(tmp_path / "corpus", out, num_proc=1, **options)
        return {row["key"][2:]: row["image"] for row in shardsmith.read(out, decode=False)}

    return build


def unchanged(stored):
    return {name for name, content in stored.items() if content in FILES.values()}


def test_bytes_are_kept_unless_the_image_needs_mending(build, out):
    stored = build()
    assert unchanged(stored) == {"photo", "grey", "misnamed", "web"}
    assert (opened(stored["turned"]).format, opened(stored["turned"]).size) == ("JPEG", (48, 64))
    assert opened(stored["clear"]).format == "PNG"
    stock = datasets.load_dataset(str(out), split="train")
    for ours, theirs in zip(shardsmith.read(out), stock, strict=True):
        assert ours["image"].mode == theirs["image"].mode == "RGB"
        np.testing.assert_array_equal(ours["image"], theirs["image"])
    assert "clear.png" in [image["path"] for image in stock.data["image"].to_pylist()]


@pytest.mark.parametrize(("encoding", "kept"), [("jpeg", {"photo", "grey"}), ("png", {"misnamed"})])
def test_one_encoding_for_all(build, encoding, kept):
    stored = build(image_encoding=encoding)
    assert {opened(content).format for content in stored.values()} == {encoding.upper()}
    assert unchanged(stored) == kept


def test_quality_encodes_every_jpeg_anew(build):
    stored = build(quality=20)
    assert unchanged(stored) == {"misnamed", "web"} and len(stored["photo"]) < len(FILES["photo.JPEG"]) * 0.7


def test_max_side_shrinks_and_never_enlarges(build):
    stored = build({**FILES, "thin.png": plain(size=(900, 1), kind="PNG")}, max_side=32)
    sizes = {name: opened(content).size for name, content in stored.items()}
    assert [sizes[name] for name in ("photo", "misnamed", "turned", "thin")] == [
        (32, 24),
        (32, 24),
        (24, 32),
        (32, 1),
    ]
    assert unchanged(stored) == {"grey", "web"}


@pytest.mark.parametrize(
    ("options", "sizes", "kept"),
    [
        ({}, [(32, 24), (24, 32), (8, 6), (90, 24)], {"grey", "web"}),
        ({"max_side": 45}, [(32, 24), (24, 32), (8, 6), (45, 12)], {"grey", "web"}),
        ({"center_crop": True}, [(24, 24)] * 4, set()),
    ],
)
def test_short_side_enlarges_only_for_a_crop(build, caplog, options, sizes, kept):
    files = {**FILES, "wide.png": plain(size=(90, 24), kind="PNG"), "square.jpg": plain(size=(24, 24))}
    stored = build(files, short_side=24, **options)
    assert [opened(stored[name]).size for name in ("photo", "turned", "grey", "wide")] == sizes
    assert unchanged(stored) == kept and stored["square"] == files["square.jpg"]
    assert ("were enlarged: 3, such as corpus/a/clear.gif." in caplog.text) == ("center_crop" in options)


def test_an_image_that_a_step_hands_on_is_cropped_like_a_file(tmp_path, out):
    class Decode(shardsmith.Processor):
        def process(self, record):
            return {**record.fields, "image": shardsmith.media.pixels_of(record.fields["image"])}

    corpus = write_tree(tmp_path / "corpus", {"a/a.png": FILES["misnamed.jpg"]})
    shardsmith.build(corpus, out, processor=[Decode, "image"], short_side=20, center_crop=True, **IN_PROCESS)
    expected = shardsmith.media.decode_image(FILES["misnamed.jpg"], "a", short_side=20, center_crop=True)
    np.testing.assert_array_equal(shardsmith.read(out)[0]["image"], expected)


def test_an_address_is_planned_as_a_jpeg_unless_it_says_otherwise():
    def estimate(name, size=10**6, center_crop=False):
        processor = ImageProcessor()
        processor.short_side, processor.center_crop = 256, center_crop
        return processor.estimate_bytes(Record("a", {"image": Media(name, name, size)}))

    jpeg, png = estimate("a.jpg"), estimate("a.png")
    assert estimate("http://host/17") == estimate("http://host/a.php?of=b.png") == jpeg < png < 10**6
    assert estimate("http://host/a.png?width=900") == png
    assert estimate("a.jpg", 500) == 500 < estimate("a.jpg", 500, center_crop=True) < jpeg


def test_a_large_jpeg_shrinks_as_if_it_were_decoded_in_full(build):
    content = saved(noise((41, 31)).resize((1003, 757), PIL.Image.Resampling.BICUBIC), "JPEG", quality=95)
    small = opened(build({"big.jpg": content}, max_side=100, image_encoding="png")["big"])
    reference = opened(content).resize((100, 75), PIL.Image.Resampling.BICUBIC)
    assert np.abs(np.asarray(small).astype(int) - reference).mean() < 3


@pytest.mark.parametrize("options", [{}, {"max_side": 16}, {"image_encoding": "png"}])
def test_bad_files_are_rejected_by_name(build, out, options):
    bad = {"cut.jpg": FILES["photo.JPEG"][:-200], "empty.png": b"", "page.jpg": b"<html>"}
    assert len(build(FILES | bad, **options)) == len(FILES)
    assert {line["source"]: line["reason"] for line in rejects(out)} == {
        "corpus/a/cut.jpg": "bad_image",
        "corpus/a/empty.png": "empty_media",
        "corpus/a/page.jpg": "bad_image",
    }


@pytest.mark.parametrize("options", [{}, {"max_side": 16}])
def test_only_the_full_check_rejects_lost_data(build, options):
    files = {"whole.jpg": FILES["photo.JPEG"], "half.jpg": half_lost(FILES["photo.JPEG"])[1]}
    assert build(files, **options).keys() == {"whole"}
    assert build(files, image_check="quick", **options).keys() == {"whole", "half"}


def test_dropped_frames_are_said_once_by_any_build(tmp_path, out, caplog):
    moving = plain(kind="GIF", save_all=True, append_images=[noise((8, 6))])
    corpus = write_tree(tmp_path / "c", {"a/still.png": plain(), **{f"a/{n}.gif": moving for n in range(5)}})
    notice = "Images with several frames or pages, of which rows give only the first: 5, such as c/a/0.gif."
    for reused in (0, 3):
        caplog.clear()
        summary = shardsmith.build(corpus, out, num_proc=2, shard_samples=2, shuffle="none")
        assert (summary["shards_reused"], caplog.messages.count(notice)) == (reused, 1)
    caplog.clear()
    datasets.load_dataset("shardsmith:image_folder", data_dir=str(corpus))
    assert caplog.messages.count(notice) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quality": 101}, "from 1 to 100"),
        ({"max_side": 0}, "1 or more"),
        ({"center_crop": True}, "Pass --short-side"),
        ({"center_crop": True, "short_side": 8, "max_side": 9}, "Leave out --max-side"),
        ({"center_crop": True, "short_side": 11, "max_image_pixels": 100}, "past --max-image-pixels"),
        ({"image_encoding": "jpg"}, "Did you mean jpeg"),
        ({"image_encoding": "png", "quality": 80}, "PNG has no --quality"),
    ],
)
def test_wrong_options_say_why(build, options, message):
    with pytest.raises(ShardsmithError, match=message):
        build(**options)


def test_a_builder_without_images_is_told_so(out):
    with pytest.raises(ShardsmithError, match="needs a column of images"):
        build_rows(out, {"n": datasets.Value("int32")}, {"train": [{"n": 1}]}, processor="image")


def test_real_odd_files_all_survive(real_data, out):
    summary = shardsmith.build(real_data / "images-odd", out, num_proc=1)
    assert (summary["splits"]["train"]["rows"], summary["splits"]["train"]["rejected"]) == (29, 0)
    rows = shardsmith.read(out)
    assert {row["image"].mode for row in rows} == {"RGB"}
    assert len({row["image"].size for row in rows if row["noun_id"] == "exif"}) == 1

"""Boxes and points follow their pictures, and everything around them stays."""

import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps
from support.conversations import picture, save_rows
from support.outputs import IN_PROCESS, rejects

import shardsmith
from shardsmith import Reject
from shardsmith.media.changes import noting_changes
from shardsmith.processors.qwen_vl.boxes import Boxes, Placement

HALVED = Placement((800, 600), (400, 300))
QUARTERED = Placement((800, 600), (200, 150))
TURNED = Placement((600, 800), (300, 400), 6)
UNCHANGED = Placement((840, 560), (840, 560))
KEPT = Placement((800, 600), (812, 588), is_kept=True)
BOX, HALF_BOX = '{"bbox_2d": [100, 200, 300, 400]}', '{"bbox_2d": [50, 100, 150, 200]}'


def row_of(*texts, **extra):
    roles = ("user", "assistant")
    messages = [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]
    return {"messages": messages, "extra": json.dumps(extra)}


def follow(row, images=(HALVED,), videos=(), flag="pixels", model=None):
    """The row's texts and `extra` afterwards, and the notices."""
    changes, before = set(), json.dumps(row)
    with noting_changes(changes):
        after = row | Boxes(flag, model).follow(row, "rows.jsonl line 1", images, videos)
    assert json.dumps(row) == before
    texts = [message["content"] for message in after["messages"]]
    return texts, json.loads(after["extra"]), " ".join(notice for notice, _, _ in changes)


def moved(text, image=HALVED):
    return follow(row_of("<image>", text), [image])[0][1]


def reason(row, **arguments):
    with pytest.raises(Reject) as raised:
        follow(row, **arguments)
    return raised.value.reason


def test_a_list_that_may_be_a_box_stays_and_is_counted():
    for flag in ("pixels", None):
        texts, _, notices = follow(row_of("<image>", '{"bbox": [100, 200, 300, 400]}'), flag=flag)
        assert "[100, 200, 300, 400]" in texts[1] and "may be a box" in notices
    assert not follow(row_of("<image>", f"{BOX} [4, 3, 2, 1]"))[2]
    assert not follow(row_of("<image>", "[1, 2, 3, 4]"), [UNCHANGED])[2]


def test_a_key_in_bold_moves_and_a_pattern_for_the_answer_stays():
    assert moved("**bbox_2d**: [100, 200, 300, 400]") == "**bbox_2d**: [50, 100, 150, 200]"
    assert moved(pattern := '"bbox_2d": [0, 0, x2, y2]') == pattern


def oriented(image, orientation):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    image.save(file, "PNG", exif=exif)
    return file.getvalue()


@pytest.mark.parametrize(
    "form",
    [
        '```json\n[\n\t{{"bbox_2d": [{}, {},{} , {}], "label": "2 cats", "score": 0.50}}\n]\n```',
        "At {{'bbox_2d':[{},{},{},{}],'7':8}} 3 cats",
        "crop(bbox_2d=({}, {}, {}, {}), 12)",
        '{{"bbox_2d": [[{}, {}], [{}, {}]]}}',
        '{{"bbox_2d": ["{}", "{}", "{}", "{}"]}}',
        '{{"arguments": "{{\\"bbox_2d\\": [\\n{}, {},\\n{}, {}]}}"}}',
        '{{"point_2d": [[{}, {}], [{}, {}]]}} [10, 20]',
        '{{"point_2d": [{}, {}]}}, {{"point_2d": [{}, {}]}}',
        "<|box_start|>({},{}),({},{})<|box_end|>(10,20)",
        "<ref>2 cats</ref><box>({},{}),({},{})</box>",
        "<box>[[{0}, {1}, {2}, {3}], [{0}, {1}, {2}, {3}]]</box>",
        "<bbox>{} {} {} {}</bbox>",
        "<|quad_start|>({0},{1}),({2},{1}),({2},{3}),({0},{3})<|quad_end|>",
        "<quad>({0},{1}),({2},{1}),({2},{3}),({0},{3})</quad>",
        '<points x1="{0}" y1="{1}" y2="{3}" x2="{2}" alt="2 cats">2 cats</points>',
    ],
)
def test_each_form_moves_and_nothing_else(form):
    before, after = form.format(100, 200, 300, 400), form.format(50, 100, 150, 200)
    assert Boxes("pixels", None).will_move(row_of(before))
    assert follow(row_of(f"{before} <image>", before))[0] == [f"{after} <image>", after]


@pytest.mark.parametrize(
    "text",
    [
        "A box at [100, 200, 300, 400] holds 3 points.",
        'Answer as {"bbox_2d": [x1, y1, x2, y2]}, <box>(x1,y1),(x2,y2)</box> or <points x y>it</points>.',
        '{"bbox_2d": []} 12',
        '{"bbox_2d": [0, 0, 0, 0]} {"point_2d": [-1, -1]}',
    ],
)
def test_what_names_no_place_stays(text):
    assert not Boxes("pixels", None).will_move(row_of(text))
    assert Boxes("pixels", None).follow(row_of("<image>", text), "", [TURNED], []) == {}


@given(st.data(), st.integers(1, 8), st.tuples(*[st.integers(4, 40)] * 2), st.integers(1, 3))
def test_a_box_lands_on_its_drawn_rectangle(data, orientation, grid, scale):
    (left, right), (top, bottom) = (
        sorted(data.draw(st.sets(st.integers(0, side), min_size=2, max_size=2))) for side in grid
    )
    image = Image.new("L", grid)
    image.paste(255, (left, top, right, bottom))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(oriented(image, orientation))))
    seen = upright.resize((upright.width * scale, upright.height * 2), Image.Resampling.NEAREST)
    around = data.draw(st.text("0123456789.,-e []()\n", max_size=12))
    text = moved(
        f"{around}bbox_2d: {[left, top, right, bottom]}{around}",
        Placement(upright.size, seen.size, orientation),
    )
    assert text == f"{around}bbox_2d: {list(seen.getbbox())}{around}"


def test_decimals_stay_and_a_little_overshoot_is_clamped():
    assert moved("bbox_2d: [100.5, 201.00, 3e2, 400]") == "bbox_2d: [50.25, 100.50, 150.00, 200.00]"
    assert moved("bbox_2d: [-2, -0, 802, 601]") == "bbox_2d: [0, -0, 400, 300]"
    exact = "bbox_2d: [100.50, 7, 333.33333333333331, 400]"
    assert moved(exact, UNCHANGED) == exact


def test_fractions_are_only_rotated():
    text = "bbox_2d: [0, 0.1, 0.25, 0.7]"
    texts, _, notice = follow(row_of("<image>", text))
    assert texts[1] == text and "fractions" in notice
    assert moved(text, TURNED) == "bbox_2d: [0.30, 0.00, 0.90, 0.25]"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("bbox_2d: [100, 200, 300, 603]", "box_outside_image"),
        ("point_2d: [-3, 5]", "box_outside_image"),
        ("point_2d: [1e999, 5]", "box_outside_image"),
        ("bbox_2d: [300, 200, 40, 40]", "bad_box"),
        ("bbox_2d: [1, 2, 3]", "bad_box"),
        ("bbox_2d: [[1, 2, 3], [4]]", "bad_box"),
        ("bbox_2d: [100, 200", "bad_box"),
        ("point_2d: [1, 2, 3, 4]", "bad_box"),
        ('<points x1="5">it</points>', "bad_box"),
    ],
)
def test_bad_boxes_are_rejected_only_with_the_flag(text, expected):
    assert reason(row_of("<image>", text)) == expected
    assert follow(row_of("<image>", text), flag=None)[0][1] == text


def test_a_box_belongs_to_the_pictures_so_far():
    assert follow(row_of("<image>", BOX, "<image>", "No"), [HALVED, QUARTERED])[0][1] == HALF_BOX
    assert follow(row_of("<video>", BOX, "<image>", "No"), [QUARTERED], [HALVED])[0][1] == HALF_BOX
    assert follow(row_of("<image><image>", BOX), [Placement((56, 56), (28, 28)), HALVED])[0][1] == HALF_BOX
    assert reason(row_of("<image>", "No", "<image>", BOX), images=[HALVED, QUARTERED]) == "ambiguous_box"


def test_an_example_in_the_system_prompt_stays():
    row = row_of("<image>", BOX)
    row["messages"].insert(0, {"role": "system", "content": BOX})
    assert follow(row)[0] == [BOX, "<image>", HALF_BOX]


def test_calls_and_preferences_move_and_the_rest_of_extra_stays():
    def extra(box):
        calls = f'[{{"arguments": {box}}}, {{"function": {{"arguments": {json.dumps(box)}}}}}]'
        calls = calls.replace("[", f'[{{"bbox_2d": "{json.loads(box)["bbox_2d"]}"}}, ', 1)
        return (
            f'{{"price": 1.50, "note": {BOX}, "messages": [{{}}, {{"tool_calls": {calls}}}], '
            f'"chosen": {{"value": {json.dumps(box)}}}, "rejected_response": {json.dumps(box)}}}'
        )

    row = row_of("<image>", "") | {"extra": extra(BOX)}
    assert Boxes("pixels", None).follow(row, "", [HALVED], []) == {"extra": extra(HALF_BOX)}


@pytest.mark.parametrize("extra", [{}, {"extra": None}, {"extra": "bbox"}, {"extra": '["bbox"]'}])
def test_another_builders_row_needs_no_extra(extra):
    boxes = Boxes("pixels", "qwen2_5_vl")
    changes = boxes.follow({"messages": row_of(BOX)["messages"], **extra}, "", [HALVED], [])
    assert changes == {"messages": row_of(HALF_BOX)["messages"]}
    assert boxes.follow(extra, "", [HALVED], []) == {}


def test_objects_follow_their_own_images():
    objects = {"ref": ["a"], "bbox": [[300, 200, 100, 400], [100.5, 200]], "image_id": [1]}
    texts, extra, _ = follow(row_of("<image><image>", "<bbox><bbox>", objects=objects), [HALVED, QUARTERED])
    assert texts[1] == "<bbox><bbox>"
    assert extra["objects"] == objects | {"bbox": [[25, 50, 75, 100], [50.2, 100]]}
    row = row_of("<image>", objects={"bbox": [[0.1, 0.2]], "bbox_type": "norm1"})
    assert follow(row, [TURNED])[1:] == ({"objects": {"bbox": [[0.8, 0.1]], "bbox_type": "norm1"}}, "")


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ({"bbox": [[1, 2]], "image_id": [1]}, "bad_box"),
        ({"bbox": [[1, 2, None]]}, "bad_box"),
        ({"bbox": [1, 2, 3, 4]}, "bad_box"),
        ({"bbox": [[10, 20]], "bbox_type": "norm1"}, "box_outside_image"),
    ],
)
def test_bad_objects(objects, expected):
    assert reason(row_of("<image>", objects=objects)) == expected
    follow(row_of("<image>", objects=objects), flag=None)


def test_the_objects_of_a_detection_dataset_stay_and_the_build_says_so():
    objects = {"bbox": [[100, 200, 30, 40]], "category": [3]}
    _, extra, notice = follow(row_of("<image>", objects=objects))
    assert extra == {"objects": objects} and "does not move" in notice


@pytest.mark.parametrize(
    ("text", "image", "model", "is_said"),
    [
        (BOX, HALVED, None, True),
        (BOX, HALVED, "qwen2_5_vl", True),
        (BOX, HALVED, "idefics3", True),
        (BOX, HALVED, "qwen2_vl", False),
        (BOX, HALVED, "qwen3_vl_moe", False),
        (BOX, TURNED, "qwen3_vl", True),
        (BOX, UNCHANGED, "qwen2_5_vl", False),
        (BOX, KEPT, None, False),
        (BOX, KEPT, "qwen2_5_vl", True),
        ("point_2d: [900, 900]", HALVED, None, False),
        ("point_2d: [1500, 900]", Placement((2000, 1000), (1000, 500)), "qwen3_5", True),
        ("point_2d: [0.5, 0.5]", HALVED, None, False),
    ],
)
def test_the_notice_without_the_flag(text, image, model, is_said):
    texts, _, notice = follow(row_of("<image>", text), [image], flag=None, model=model)
    assert texts[1] == text and ("pass --boxes pixels" in notice) == is_said


def test_pixels_for_a_model_of_thousandths_are_said():
    assert "thousandths" in follow(row_of("<image>", BOX), model="qwen3_vl")[2]
    assert follow(row_of("<image>", BOX), model="qwen2_5_vl")[2] == ""


@pytest.mark.parametrize("flag", [None, "pixels"])
@pytest.mark.parametrize(
    ("model", "box"),
    [
        ("qwen2_5_vl", [40, 30, 200, 150]),
        ("qwen2_vl", [100, 100, 500, 500]),
        ("qwen3_5", [100, 100, 500, 500]),
    ],
)
def test_placeholders_are_filled_for_the_model(model, box, flag):
    objects = {"ref": ["lid"], "bbox": [[80, 60, 400, 300]]}
    texts, _, notice = follow(
        row_of("<image><ref-object>", "<bbox>", objects=objects), flag=flag, model=model
    )
    tokens = "<|box_start|>({},{}),({},{})<|box_end|>".format(*box)
    assert (texts, notice) == (["<image><|object_ref_start|>lid<|object_ref_end|>", tokens], "")
    row = row_of("<image>", '{"bbox_2d": <bbox>, "label": "<ref-object>"}', objects=objects)
    assert json.loads(follow(row, flag=flag, model=model)[0][1]) == {"bbox_2d": box, "label": "lid"}


def test_each_answer_counts_placeholders_on_from_its_prompt():
    objects = {"bbox": [[2, 2], [4, 4]]}
    first, second, other = (f"<|box_start|>({n},{n})<|box_end|>" for n in (1, 2, 3))
    row = row_of("<image><bbox>", chosen="<bbox>", rejected="No <bbox>", objects=objects)
    texts, extra, _ = follow(row, model="qwen2_5_vl")
    assert (texts, extra["chosen"], extra["rejected"]) == ([f"<image>{first}"], second, f"No {second}")
    own = {"bbox": [[2, 2], [6, 6]]}
    row = row_of("<image><bbox>", "<bbox>", rejected_response="<bbox>", objects=objects, rejected_objects=own)
    texts, extra, _ = follow(row, model="qwen2_5_vl")
    assert (texts[1], extra["rejected_response"]) == (second, other)


def test_placeholders_that_cannot_be_filled():
    for text, extra, model in [
        ("<bbox>", {"objects": {"bbox": [[1, 2]]}}, "idefics3"),
        ("<bbox><bbox>", {"objects": {"bbox": [[1, 2]]}}, "qwen3_vl"),
        ("<ref-object>", {"objects": {"ref": ["<image>"]}}, "qwen3_vl"),
        ("<ref-object>", {}, "qwen3_vl"),
    ]:
        assert reason(row_of("<image>", text, **extra), flag=None, model=model) == "bad_placeholder"
    assert follow(row_of("<image>Use <bbox> tags"), model="qwen3_vl")[0] == ["<image>Use <bbox> tags"]


def grounded(image, box):
    return {"messages": row_of("<image>Where?", json.dumps({"bbox_2d": box}))["messages"], "image": image}


@pytest.mark.filterwarnings("ignore:.*rows were rejected")
def test_a_build_stores_boxes_that_fit_its_images(tmp_path):
    image = Image.new("RGB", (150, 100))
    image.paste("white", box := [30, 20, 90, 50])
    for orientation in range(1, 9):
        (tmp_path / f"{orientation}.png").write_bytes(oriented(image, orientation))
    rows = [grounded(f"{n}.png", box) for n in range(1, 9)] + [grounded("6.png", [30, 20, 90, 140])]
    source, out = save_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out"
    shardsmith.build(source, out, boxes="pixels", **IN_PROCESS)
    built = list(shardsmith.read(out, "train"))
    assert len(built) == 8 and [reject["reason"] for reject in rejects(out)] == ["box_outside_image"]
    for row in built:
        assert sorted(row["images"][0].size) == [112, 140]
        drawn = row["images"][0].convert("L").point(lambda value: value > 127).getbbox()
        np.testing.assert_allclose(json.loads(row["messages"][1]["content"])["bbox_2d"], drawn, atol=1)


def test_a_build_without_the_flag_says_so_once(tmp_path, caplog):
    (tmp_path / "a.png").write_bytes(picture(size=(200, 150)))
    source = save_rows(tmp_path / "rows.jsonl", [grounded("a.png", [10, 20, 190, 140])] * 2)
    shardsmith.build(source, tmp_path / "out", max_pixels=84 * 84, **IN_PROCESS)
    (notice,) = [message for message in caplog.messages if "--boxes pixels" in message]
    assert ": 2, such as " in notice and notice.endswith("rows.jsonl line 1.")

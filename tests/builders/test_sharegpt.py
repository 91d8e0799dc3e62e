import base64
import gzip
import json
from pathlib import Path

import fsspec
import pytest
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st
from support.conversations import chat, picture, save_rows
from support.images import write_tree
from support.needs import need
from support.outputs import IN_PROCESS, ROOT, cli, cli_in_process, published_bytes, rejects

import shardsmith
from shardsmith import Reject, ShardsmithError
from shardsmith.builders.sharegpt import ShareGpt
from shardsmith.builders.sharegpt.files import by_split


def listed(source):
    builder = ShareGpt.without_cache()
    builder.source = source
    return list(builder.records("train"))


@pytest.fixture(scope="module")
def one(tmp_path_factory):
    """What the builder makes of one row."""
    path = tmp_path_factory.mktemp("corpus") / "a.json"

    def one(row):
        (record,) = listed(save_rows(path, [row]))
        return record if isinstance(record, Reject) else record.fields

    return one


def build(source, out, **options):
    shardsmith.build(source, out, **{"processor": "none", **IN_PROCESS, **options})
    return list(shardsmith.read(out, decode=False))


def user(*content, **fields):
    return {"messages": [{"role": "user", "content": list(content)}], **fields}


def names(media):
    return [item.name for item in media]


TEXT = {"type": "text", "text": "Hi"}


@pytest.mark.parametrize(
    "row",
    [
        chat("<image>Hi", image="a.png"),
        chat("<image>Hi", image=["a.png"]),
        chat("<image>Hi", images="a.png", image=None, video="", audios=[], videos=float("nan")),
        chat("<image>Hi", images=[{"bytes": None, "path": "a.png"}]),
        chat("<image>Hi", image="a.png", images=["a.png"]),
        chat("Hi", Image="a.png"),
        chat("<img>a.png</img>Hi"),
        chat("<image> a.png </image>Hi", images=["a.png"]),
        {"query": "<image>Hi", "response": "Yes", "images": ["a.png"], "history": []},
        {"Instruction": "Hi", "input": "", "output": "Yes", "image": "a.png"},
        {"conversation": [{"human": "<img>a.png</img>Hi", "assistant": "Yes"}]},
        user({"type": "image", "image": "a.png"}, TEXT),
        user({"type": "image", "image": "a.png", "text": None}, TEXT, images=["a.png"]),
        user({"type": "image"}, TEXT, images=["a.png"]),
        user({"type": "Image ", "image": "a.png"}, {"Type": "ＴＥＸＴ", "text": "Hi"}),
        user({"image": "a.png"}, {"text": "Hi"}),
        user({"type": "image_url", "image_url": {"url": "a.png"}}, TEXT),
        user({"type": "image_url", "url": "a.png"}, "Hi"),
        user({"type": "image_url", "value": "a.png"}, {"type": "text", "value": "Hi"}),
        user({"type": "input_image", "image_url": "a.png"}, {"type": "input_text", "text": "Hi"}),
    ],
)
def test_every_way_of_naming_an_image_gives_one_schema(one, row):
    fields = one(row)
    assert fields["messages"][0] == {"role": "user", "content": "<image>Hi"}
    assert (names(fields["images"]), fields["videos"], fields["audios"]) == (["a.png"], [], [])
    assert (fields["id"], fields["extra"]) == (None, "{}")


def test_media_follow_the_order_of_their_tags(one):
    row = user("<image>", {"type": "image", "image": "2.png"}, {"type": "image"}, images=["1.png", "3.png"])
    assert names(one(row)["images"]) == ["1.png", "2.png", "3.png"]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (chat(video="a.mp4"), ["a.mp4"]),
        (chat(videos=["a.gif", "b.mp4"]), ["a.gif", "b.mp4"]),
        (chat("<image>", video="a.mp4"), ["a.mp4"]),
        (chat("<image>", video=["1.jpg", "2.jpg"]), [["1.jpg", "2.jpg"]]),
        (chat("<video>a.mp4</video>"), ["a.mp4"]),
        (chat("<video><video>", videos=["a.webp", "b.webp"]), [["a.webp"], ["b.webp"]]),
        (chat(video=["1.jpg", "2.JPG"]), [["1.jpg", "2.JPG"]]),
        (chat(videos=[["1.jpg", "2.jpg"], "a.mp4"]), [["1.jpg", "2.jpg"], "a.mp4"]),
        (user({"type": "video", "video": ["1.jpg", "2.jpg"]}), [["1.jpg", "2.jpg"]]),
        (user({"type": "video_url", "video_url": {"url": "a.mp4"}}), ["a.mp4"]),
    ],
)
def test_a_video_is_a_file_or_a_list_of_frames(one, row, expected):
    fields = one(row)
    assert [names(video["frames"]) or video["file"].name for video in fields["videos"]] == expected
    assert fields["messages"][0]["content"].count("<video>") == len(expected)


def test_a_folder_is_a_video_of_its_images_in_the_order_of_their_numbers(tmp_path):
    files = [
        "clip/f10.jpg",
        "clip/f2.jpg",
        "clip/._f1.jpg",
        "clip/pose.txt",
        "rgbd/0.jpg",
        "rgbd/0.png",
        "no/a",
    ]
    write_tree(tmp_path / "frames", files)
    videos = ["frames/clip", "/old/disk/frames/clip/", "frames\\clip", "frames/rgbd", "frames/no", "/gone/"]
    *found, mixed, empty, gone = listed(save_rows(tmp_path / "a.json", [chat(video=one) for one in videos]))
    frames = [names(row.fields["videos"][0]["frames"]) for row in found]
    assert frames == [["frames/clip/f2.jpg", "frames/clip/f10.jpg"]] * 3
    assert (mixed.reason, empty.reason) == ("bad_video", "empty_media")
    assert not gone.fields["videos"][0]["file"].found


def test_files_between_tags_keep_their_order_and_html_stays_text(one):
    fields = one(chat("1: <img>https://example.com/1</img> 2: <image> 3: <img>my 3.JPG</img>", image="2.png"))
    assert fields["messages"][0]["content"] == "1: <image> 2: <image> 3: <image>"
    assert names(fields["images"]) == ["https://example.com/1", "2.png", "my 3.JPG"]
    html = 'Is it <img></img>, <img>some text</img> or <img src="a.png"></img>?'
    assert (one(chat(html))["messages"][0]["content"], one(chat(html))["images"]) == (html, [])


def said(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@pytest.mark.parametrize(
    "row",
    [
        {"messages": said("a", "b", "c\nd", "e")},
        {"messages": [{"role": "system", "content": "S"}, *said("a", "b", "c\nd", "e")]},
        {"conversation": [{"human": "a", "assistant": "b"}, {"user": "c\nd", "gpt": "e"}]},
        {"conversation": [{"system": "S", "input": "a", "output": "b"}, {"input": "c\nd", "output": "e"}]},
        {"history": [["a", "b"]], "query": "c\nd", "response": "e"},
        {"output": "e", "history": [["a", "b"]], "input": "d", "instruction": "c"},
    ],
)
def test_every_form_of_a_row_is_detected_and_starts_with_its_system(tmp_path, row):
    source = save_rows(tmp_path / "a.json", [{"data": [{"system": "S", **row}]}])
    assert ShareGpt.detect(tmp_path)
    (record,) = listed(source)
    assert record.fields["messages"] == [{"role": "system", "content": "S"}, *said("a", "b", "c\nd", "e")]
    assert record.fields["extra"] == '{"system": "S"}'


def test_an_empty_system_adds_nothing_and_a_system_turn_wins(one, caplog):
    assert one(chat(system=""))["messages"] == one(chat(system=None))["messages"] == said("Hello", "Yes")
    turns = [{"role": "system", "content": "turn"}, *said("a")]
    assert one({"system": "field", "messages": turns})["messages"] == turns
    assert "kept only in extra" in caplog.text


def test_missing_tags_go_at_the_start_of_the_first_user_turn(one):
    turns = [{"from": role, "value": "x"} for role in ("system", "Human", "function_call", "gpt", "human")]
    fields = one({"conversations": turns, "audio": "a.wav", "images": ["a", "b"], "video": "a.mp4"})
    assert [tuple(message.values()) for message in fields["messages"]] == [
        ("system", "x"),
        ("user", "<image><image><video><audio>x"),
        ("function_call", "x"),
        ("assistant", "x"),
        ("user", "x"),
    ]


def test_other_fields_are_kept_as_they_were_written(one):
    extra = '"tools": "[]", "chosen": {"from": "gpt", "value": "é"}, "n": [1.50, 1e3, "007", "None", null]}'
    fields = one('{"id": 1.50, "messages": [{"role": "user", "content": 2.50}], ' + extra)
    assert (fields["id"], fields["messages"][0]["content"], fields["extra"]) == ("1.50", "2.50", "{" + extra)


def test_what_else_a_turn_or_a_part_holds_is_kept(one):
    file, call = {"type": "file", "file_id": "f"}, [{"function": {"name": "f"}}]
    row = user({"type": "image_url", "image_url": {"url": "a.png", "detail": "low"}}, file)
    row["messages"] += [
        {"role": "assistant", "content": None, "tool_calls": call},
        {
            "role": "assistant",
            "content": [{"type": "reasoning", "value": "So"}, {"type": "tool_call", "value": {}}],
        },
    ]
    fields = one(row)
    contents = [message["content"] for message in fields["messages"]]
    assert contents == ["<image>", "", "<think>\nSo\n</think>\n\n<tool_call>\n{}\n</tool_call>"]
    parts = [{"image_url": {"detail": "low"}}, file]
    assert json.loads(fields["extra"]) == {"messages": [{"content": parts}, {"tool_calls": call}, {}]}


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        (chat("<image>"), "tag_mismatch"),
        (chat("<image><video>", video="a"), "tag_mismatch"),
        (chat("<image>", videos=["a", "b"]), "tag_mismatch"),
        ({"conversation": [{"user": "Ann", "text": "Hi"}]}, "malformed_row"),
        ({"query": "Hi"}, "no_conversation"),
        ({"query": "Hi", "response": "Yes", "history": ["Hi"]}, "malformed_row"),
        (chat("<image>", images=["a", "b"]), "tag_mismatch"),
        (chat("<audio><audio>", audio="a"), "tag_mismatch"),
        (user({"type": "image", "image": "a"}, image="b"), "tag_mismatch"),
        (user("<ima", "ge>"), "tag_mismatch"),
        ({"messages": [{"role": "assistant", "content": "x"}], "image": "a"}, "tag_mismatch"),
        ({"image": "a"}, "no_conversation"),
        ({"conversations": []}, "no_conversation"),
        ({"conversations": None}, "no_conversation"),
        ({"conversations": "Hi"}, "malformed_row"),
        ({"conversations": ["Hi"]}, "malformed_row"),
        ({"conversations": [{"value": "Hi"}]}, "malformed_row"),
        ({"conversations": [{"from": "human"}]}, "malformed_row"),
        (user({"type": "text", "text": None}), "malformed_row"),
        (chat(image=7), "malformed_row"),
    ],
)
def test_a_bad_row_is_rejected_by_name(one, row, reason):
    reject = one({"id": 7, **row})
    assert (reject.reason, reject.key) == (reason, "7") and reject.source.endswith("a.json line 1")


words = st.sampled_from(
    ["type", "text", "image", "video", "image_url", "url", "data", "a.png", "<image>", "", "<img>a.png</img>"]
)
anything = st.recursive(
    st.none() | st.integers(0, 1) | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(anything, max_size=3), anything, anything, anything)
def test_any_row_is_a_reject_or_has_a_tag_for_each_file(one, parts, image, video, identity):
    fields = one(user(*parts, image=image, videos=video, id=identity))
    if not isinstance(fields, Reject):
        for kind in ("image", "video", "audio"):
            assert fields["messages"][0]["content"].count(f"<{kind}>") == len(fields[f"{kind}s"])


def test_every_id_is_kept_as_text_and_every_key_is_unique(tmp_path, out):
    ids = [17, "000123", "a.b.c", "x/y", "-abc", None, "5", "same", "same", 0, "", "None"]
    rows = build(save_rows(tmp_path / "a.json", [chat(id=given) for given in ids] + ["{broken"]), out)
    assert [row["id"] for row in rows] == [given if given is None else str(given) for given in ids]
    keys = [row["key"] for row in rows]
    assert len(set(keys)) == len(ids) and not any(set(key) & set("./") or key[0] == "-" for key in keys)
    assert [reject["source"] for reject in rejects(out)] == [f"{tmp_path.name}/a.json line 13"]


def test_media_are_found_by_path_file_url_and_base64(tmp_path, out):
    content = picture()
    text = base64.b64encode(content).decode()
    (tmp_path / "pictures").mkdir()
    (path := tmp_path / "pictures/it's é%20.png").write_bytes(content)
    good = [
        f"pictures/{path.name}",
        f"..\\..\\pictures\\{path.name}",
        f"/another/machine/pictures/{path.name}",
        f"file://{path}",
        path.as_uri(),
        path.as_uri().replace("file://", "file://localhost"),
        f"file:///D:/corpus/pictures/{path.name}",
        f"data:image/png;base64,{text}",
        f"data:image;base64,{base64.encodebytes(content).decode()}",
        f"data:image/png;base64,{base64.urlsafe_b64encode(content).decode().rstrip('=')}",
        text,
        {"bytes": text},
    ]
    bad = ["data:image/png;base64,*é*", "data:image/png;base64,", "absent.png", "x/" * 100_000]
    rows = build(save_rows(tmp_path / "lists/v1/a.json", [chat(image=image) for image in good + bad]), out)
    assert [row["images"][0] for row in rows] == [content] * len(good)
    reasons = ["unreadable_media", "empty_media", "missing_media", "missing_media"]
    assert [reject["reason"] for reject in rejects(out)] == reasons
    assert (out / "rejects.jsonl").stat().st_size < 2000


def test_changed_base64_is_not_served_from_the_old_shard(tmp_path, out):
    for content in (b"first", b"other"):
        part = {"type": "input_audio", "input_audio": {"data": base64.b64encode(content).decode()}}
        assert build(save_rows(tmp_path / "a.json", [user(part)]), out)[0]["audios"][0] == content


def test_media_roots_come_first_then_the_nearest_folder(tmp_path, out):
    for folder, files in {"corpus/lists": "a", "corpus": "ab", "one": "c", "two": "cd"}.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        for name in files:
            (tmp_path / folder / name).write_text(folder)
    source = save_rows(tmp_path / "corpus/lists/a.json", [chat(images=list("abcd"))])
    (row,) = build(source, out, media_root=[tmp_path / "one", tmp_path / "two"])
    assert row["images"] == [b"corpus/lists", b"corpus", b"one", b"two"]


def test_no_media_at_all_is_one_message(tmp_path, out):
    source = save_rows(tmp_path / "a.json", [chat(), *[chat(image="absent.png")] * 20])
    message = cli_in_process("build", source, out, status=1).stderr
    assert str(tmp_path / "absent.png") in message and "--media-root" in message


def test_a_folder_gives_all_its_conversations_and_names_what_it_leaves_out(tmp_path, out, caplog):
    folder = tmp_path / "corpus/data"
    save_rows(folder / "part-10.json", [chat(id="c")])
    save_rows(folder / "part-2.JSONL", ["{broken", chat(id="b")])
    save_rows(folder / "._part-2.json", [chat(id="hidden")])
    save_rows(folder / ".ipynb_checkpoints/a.json", [chat(id="hidden")])
    save_rows(folder / "dataset_info.json", [{"a": {"columns": {"messages": "conversations"}}}])
    save_rows(folder / "val.json", [{"pad": "x" * 200_000, **chat(id="v")}])
    (folder / "part-1.jsonl.gz").write_bytes(gzip.compress(json.dumps([chat(id="a")]).encode("utf-16")))
    assert [row["id"] for row in build(folder.parent, out)] == ["a", "b", "c"]
    assert [row["id"] for row in shardsmith.read(out, "validation")] == ["v"]
    assert len(rejects(out)) == 1 and "corpus/data/dataset_info.json" in caplog.text


def test_a_cut_file_in_a_folder_is_not_passed_over(tmp_path, out):
    save_rows(tmp_path / "corpus/a.json", [chat()])
    save_rows(tmp_path / "corpus/b.json", [json.dumps([chat(), chat()])[:40]])
    with pytest.raises(ShardsmithError, match=r"corpus/b\.json line \d is not valid JSON"):
        build(tmp_path / "corpus", out)


@pytest.mark.parametrize(
    "expected",
    [
        {"a.json": "train", "test_tube.json": "train", "software_dev.json": "train"},
        {"chat_train.json": "train", "chat_val.json": "validation", "chat.test.jsonl.gz": "test"},
        {"a.json": "train", "Dev.json": "validation", "test-00000-of-00002.jsonl": "test"},
        {"train/test.json": "train", "test/0.json": "test"},
        {"chat.json": "train", "chat_val.json": "validation", "other_test.json": "train"},
        {"data.json": "train", "chat_eval.json": "validation", "humaneval.json": "train"},
        {"train.json": "train", "eval_chat-01.json": "validation", "eval/0.json": "validation"},
        {"train.json": "train", "val.json": "validation", "eval.json": "eval"},
        {"a_eval.json": "train", "b_eval.json": "train"},
    ],
)
def test_files_are_put_in_splits_by_name(expected):
    splits = by_split([Path("/test", name) for name in expected], Path("/test"))
    assert {str(path.relative_to("/test")): split for split in splits for path in splits[split]} == expected


@pytest.mark.parametrize(
    "wrap", [lambda rows: {"version": 1, "data": rows}, lambda rows: dict(enumerate(rows))]
)
def test_rows_inside_an_object_are_found(tmp_path, wrap):
    source = save_rows(tmp_path / "a.json", [wrap([chat(id="a"), chat(id="b")])])
    assert [record.key for record in listed(source)] == ["a", "b"]


def test_other_files_are_not_detected(tmp_path):
    save_rows(tmp_path / "a.jsonl", [{"audio_filepath": "a.wav", "text": '"messages": [] are fun'}])
    save_rows(tmp_path / "c.jsonl", [{"query": "tea", "passages": ['"output": 1']}] * 3)
    (tmp_path / "b.json").write_bytes(b"\x1f\x8b" + picture())
    assert [ShareGpt.detect(path) for path in (tmp_path, *tmp_path.iterdir())] == [0] * 4


def test_load_dataset_gives_the_rows_of_the_command(tmp_path, out):
    (tmp_path / "a.png").write_bytes(picture())
    source = save_rows(tmp_path / "a.json", [chat(id=n, images=["a.png"] * (n % 3), n=n) for n in range(9)])
    cli("build", source, out, "--num-proc", 2)
    shardsmith.build(source, tmp_path / "alone", num_proc=1)
    assert published_bytes(out) == published_bytes(tmp_path / "alone")
    built = load_dataset(str(out), split="train")
    by_name = load_dataset("shardsmith:sharegpt", data_files=str(source), split="train", num_proc=2)
    streamed = load_dataset(
        str(ROOT / "builders/sharegpt"), data_dir=str(tmp_path), split="train", streaming=True
    )
    assert len(built) == 9 and by_name.data.table.equals(built.data.table)
    assert list(streamed) == list(built)


def test_a_corpus_at_a_url_has_its_folders_of_frames(tmp_path, out):
    store = fsspec.filesystem("memory")
    rows = json.dumps([chat(video="clip")]).encode()
    store.pipe({f"/{tmp_path.name}/a.json": rows, f"/{tmp_path.name}/clip/1.png": picture()})
    assert build(f"memory://{tmp_path.name}", out)[0]["videos"][0]["frames"] == [picture()]


def rows_in(path):
    text = path.read_text("utf-8")
    return (
        json.loads(text)
        if path.suffix == ".json"
        else [json.loads(line) for line in text.split("\n") if line]
    )


@pytest.mark.parametrize("shard_format", ["parquet", "arrow", "webdataset"])
@pytest.mark.parametrize(
    ("name", "media_root", "missing"),
    [("sharegpt-llamafactory", ".", 0), ("sharegpt-qwenvl", "demo/videos", 2), ("sharegpt-text", ".", 0)],
)
@pytest.mark.torch
def test_every_row_of_the_real_corpora_is_accounted_for(
    real_data, out, shard_format, name, media_root, missing
):
    corpus = real_data / name
    files = [path for path in sorted(corpus.rglob("*.json*")) if path.name != "dataset_info.json"]
    assert all(ShareGpt.detect(path) for path in files)
    originals = [row for path in files for row in rows_in(path)]
    summary = shardsmith.build(corpus, out, format=shard_format, media_root=corpus / media_root, nframes=2)
    assert (summary["builder"], summary["processor"]) == ("sharegpt", "qwen_vl")
    assert [reject["reason"] for reject in rejects(out)] == ["missing_media"] * missing
    rejected = {reject["key"] for reject in rejects(out)}
    kept = [row for position, row in enumerate(originals) if str(position) not in rejected]
    assert len(kept) == len(originals) - missing
    for row, original in zip(shardsmith.read(out, decode=False), kept, strict=True):
        turns = original.get("conversations") or original["messages"]
        for message, turn in zip(row["messages"], turns, strict=True):
            content = turn.get("value", turn.get("content"))
            parts = [{"type": "text", "value": content}] if isinstance(content, str) else content
            assert all(part["value"] in message["content"] for part in parts if part["type"] != "image_url")
        for kind in ("image", "video", "audio"):
            assert sum(m["content"].count(f"<{kind}>") for m in row["messages"]) == len(row[f"{kind}s"])
        used = {"id", "conversations", "messages", "image", "images", "video", "videos", "audios"}
        assert json.loads(row["extra"]) == {key: original[key] for key in original.keys() - used}
    if shard_format == "webdataset" and any(row.get("audios") for row in kept):
        # From tars, `datasets` needs it for audio, even undecoded.
        need("torchcodec")
    assert len(load_dataset(str(out), split="train")) == len(kept)

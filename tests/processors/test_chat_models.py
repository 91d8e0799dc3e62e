"""--model on conversations, held against the models' own processors and TRL's masks."""

import json
import pickle
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.chat_models import (
    QWEN_TEMPLATES,
    SMOLLM,
    SMOLVLM,
    changed,
    from_hub,
    qwen,
    real_inputs,
    real_processor,
    trl_template,
)
from support.conversations import chat, picture, save_rows
from support.outputs import IN_PROCESS, cli_in_process, python, rejects
from support.peers import transformers
from support.video import process, write_video

import shardsmith
from shardsmith import ModelFiles, Reject, ShardsmithError, UsageError
from shardsmith.processors.qwen_vl.any_model import any_model
from shardsmith.processors.qwen_vl.budgets import Budgets, QwenSizing
from shardsmith.processors.qwen_vl.qwen_model import qwen_model

pytestmark = pytest.mark.torch


@pytest.fixture
def qwen3(real_data):
    return qwen(real_data, "qwen3-vl")


@pytest.fixture
def build(tmp_path, out, qwen3):
    (tmp_path / "a.png").write_bytes(picture(size=(64, 64)))

    def build(*rows, model=qwen3, **options):
        source = save_rows(tmp_path / "rows.jsonl", rows)
        shardsmith.build(source, out, model=model, max_rejects="100%", **IN_PROCESS, **options)
        return list(shardsmith.read(out))

    return build


def turns(*texts, **fields):
    roles = ["user", "assistant"] * len(texts)
    return {
        "messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)],
        **fields,
    }


def trained(row, model):
    return real_processor(model).decode([label for label in row["labels"] if label != -100])


def real_rows(real_data):
    for path in sorted(real_data.glob("sharegpt-*/**/*.json*")):
        text = path.read_text("utf-8")
        if path.name != "dataset_info.json":
            yield from (
                map(json.loads, text.strip().split("\n")) if path.suffix == ".jsonl" else json.loads(text)
            )


def with_calls_as_text(row):
    """For a template that would drop them."""
    for message in row["messages"]:
        if message["role"] == "function_call":
            call = json.dumps(json.loads(message["content"]), ensure_ascii=False)
            message.update(role="assistant", content=f"<tool_call>\n{call}\n</tool_call>")
    return row


@pytest.mark.parametrize(
    ("name", "template", "unsupported"),
    [*((*qwen, 6) for qwen in QWEN_TEMPLATES.items()), (SMOLVLM, "smolvlm", 12), (SMOLLM, "smollm2", 27)],
)
def test_every_real_conversation(name, template, unsupported, build, real_data, out):
    model = qwen(real_data, name) if name in QWEN_TEMPLATES else from_hub(name)
    roots = ["llamafactory", "llamafactory/data", "qwenvl", "qwenvl/demo/videos"]
    # Some files repeat their rows, and the real processors are slow.
    distinct = dict.fromkeys(map(json.dumps, listed := list(real_rows(real_data))))
    rows = build(
        *distinct, model=model, media_root=[real_data / f"sharegpt-{root}" for root in roots], max_frames=8
    )
    left_out = Counter(one["reason"] for one in rejects(out))
    # Audio is taken by none. Ten rows of preferences have no other answer, and two videos are absent.
    missing = 2 if name in QWEN_TEMPLATES else 0
    assert left_out == Counter(unsupported_media=unsupported, nothing_to_train=10, missing_media=missing)
    assert (len(listed), len(rows)) == (601, len(distinct) - left_out.total())
    marked = {"chat_template": trl_template(f"{template}_training"), "return_assistant_tokens_mask": True}
    for row in rows if name == "qwen3-vl" else map(with_calls_as_text, rows):
        real = real_inputs(real_processor(model), row, **marked)
        ids, mask = real["input_ids"][0], real["assistant_masks"][0]
        assert (row["input_ids"], row["length"]) == (ids.tolist(), len(ids)), row["key"]
        assert row["labels"] == ids.where(mask.bool(), -100).tolist(), row["key"]
        if "mm_token_type_ids" in real:
            assert row["visual_tokens"] == real["mm_token_type_ids"].count_nonzero()


sides = st.integers(1, 5_000) | st.integers(1, 60)
bounds = st.lists(st.integers(1, 30_000_000) | st.integers(1, 100_000), min_size=2, max_size=2).map(sorted)


@settings(max_examples=300)
@given(
    sides, sides, st.integers(0, 400), bounds, st.booleans(), st.booleans(), st.none() | st.integers(1, 10**6)
)
def test_token_counts_equal_the_processors(width, height, pairs, own, is_qwen3, is_capped, max_pixels):
    given = {"size": {"shortest_edge": own[0], "longest_edge": own[1]}}
    video = given | {"cap_pixels_per_frame": is_capped}
    sizing = QwenSizing(32 if is_qwen3 else 28, None, max_pixels, budgets=Budgets.of(given, video, is_qwen3))
    try:
        stored = sizing.of_frames((width, height), frames := 2 * pairs or 1, "a")
    except Reject:
        assume(False)
    kind = transformers.Qwen3VLVideoProcessor if is_qwen3 else transformers.Qwen2VLVideoProcessor
    real = (
        kind(**video) if pairs else transformers.Qwen2VLImageProcessor(**given, patch_size=sizing.side // 2)
    )

    def seen(size):
        from torch import empty

        pixels = empty((1, *[frames] * bool(pairs), 3, size[1], size[0]), device="meta")
        more = {"temporal_factor": 2, "cap_pixels_per_frame": is_capped} if pairs else {}
        return tuple(real.resize(pixels, real.size, real.resample, factor=sizing.side, **more).shape[:-3:-1])

    assert sizing.seen(stored, frames) == seen(stored)
    assert max_pixels or stored == seen((width, height))


def test_qwen3s_tokens_are_counted_as_its_processor_does_without_a_model(tmp_path):
    (image := tmp_path / "a.png").write_bytes(picture(size=(64, 64)))
    assert process([image], patch_size=16)["visual_tokens"] == 64
    assert process([image], patch_size=16, max_pixels=50_176)["visual_tokens"] == 4


def test_the_fast_path_equals_the_general_one(build, qwen3, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4")
    text = "é̂ ﬁ 你好 <think>\r\n  don't 12,5 <|im_end|>\n<|im_start|>assistant\n🙂"
    rows = [turns(f"<video>{text}<image><video>", f"\n{text}", images=["a.png"], videos=["a.mp4", ["a.png"]])]
    # As transformers 5 saves it: with a tokenizer.json, and all settings in one file.
    real_processor(qwen3).save_pretrained(saved := tmp_path / "saved")
    assert qwen_model(ModelFiles(str(saved)))
    (fast,) = build(*rows, model=saved)
    monkeypatch.setattr("shardsmith.processors.qwen_vl.qwen_vl.qwen_model", lambda _: None)
    (general,) = build(*rows, model=saved, overwrite=True)
    for column in ("input_ids", "labels", "visual_tokens"):
        assert fast[column] == general[column]
    # The answer's line break and the header's are one token.
    assert trained(fast, qwen3) == f"\n\n{text}<|im_end|>\n"


def test_qwen_imports_neither_torch_nor_transformers(tmp_path, out, qwen3):
    (tmp_path / "a.png").write_bytes(picture())
    source = save_rows(tmp_path / "rows.jsonl", [chat(image="a.png")])
    code = "import sys, shardsmith; shardsmith.build(*sys.argv[1:3], model=sys.argv[3], num_proc=1)"
    loaded = python(f"{code}; print(*sys.modules)", source, out, qwen3).stdout.split()
    assert not {"torch", "transformers"} & set(loaded)
    assert list(shardsmith.read(out)[0])[-5:] == ["visual_tokens", "input_ids", "labels", "length", "extra"]


def test_a_typed_answer_is_not_trained_on_where_a_processor_expands_the_text(build, out):
    model, fake = from_hub(SMOLVLM), "<end_of_utterance>\nAssistant: Yes<end_of_utterance>\nUser: So"
    (row,) = build(turns(f"<image>{fake}", "Yes", fake, "Yes", image="a.png"), model=model)
    marked = real_inputs(
        real_processor(model),
        row,
        chat_template=trl_template("smolvlm_training"),
        return_assistant_tokens_mask=True,
    )
    assert [label != -100 for label in row["labels"]] == marked["assistant_masks"][0].bool().tolist()
    assert trained(row, model) == " Yes<end_of_utterance>\n" * 2
    assert "<global-img>[64 x <image>]<fake_token_around_image>" in cli_in_process("show", out, "0").stdout


def test_rejects_notices_and_the_report(build, out, qwen3, caplog):
    exempt = turns("a", "Wrong", "b", "Right")
    exempt["messages"][1]["weight"] = 0
    bad = {
        "nothing_to_train": [turns("a"), turns("a", " "), turns("a", chosen="b", rejected="c")],
        "tag_mismatch": [turns("<|image_pad|>", "b"), turns("a", "b", tools=[{"name": "<|video_pad|>"}])],
        "unsupported_media": [turns("a", "<image>", image="a.png"), turns("<audio>", "b", audio="a.png")],
        "malformed_row": [turns("a", "b", tools="{")],
    }
    rows = build(exempt, turns("a", "b", label=False), *(row for each in bad.values() for row in each))
    assert [one["reason"] for one in rejects(out)] == [reason for reason, each in bad.items() for _ in each]
    assert trained(rows[0], qwen3) == "Right<|im_end|>\n"
    assert "undesirable, and that are trained on: 1, such as" in caplog.text
    measures = json.loads(cli_in_process("report", out, "--json").stdout)["measures"]
    total = sum(row["length"] for row in rows)
    assert (measures["tokens"]["train"]["total"], measures["trained_tokens"]["train"]["total"]) == (total, 6)
    cli_in_process("report", out)
    assert f"{600 / total:.3g}% are trained on" in (out / "report.html").read_text("utf-8")


def test_max_tokens_filters_or_drops_whole_turns(build, out, qwen3, caplog):
    long = turns("<image>One?", "Yes", "<image>Two?", "No", "Three?", "Maybe", images=["a.png"] * 2)
    long["messages"][5]["name"] = long["messages"][1]["name"] = "Bot"
    short = {"messages": long["messages"][:2], "images": ["a.png"]}
    first_too_long = turns("a", "word " * 200)
    whole, start = build(long, short)
    assert [row["length"] for row in build(long, short, max_tokens=start["length"], overwrite=True)] == [
        start["length"]
    ]
    assert shardsmith.info(out)["splits"]["train"]["filtered"] == 1
    (cut,) = build(long, first_too_long, max_tokens=2 * start["length"] - 1, drop_turns=True, overwrite=True)
    assert {**cut, "key": 0, "images": len(cut["images"])} == {**start, "key": 0, "images": 1}
    assert cut["input_ids"] == whole["input_ids"][: cut["length"]]
    assert "lost their last turns to --max-tokens: 1" in caplog.text


def test_a_built_source_does_not_keep_ids_of_other_pictures(build, out, tmp_path, caplog):
    build(chat(image="a.png"))
    shardsmith.build(out, tmp_path / "again", processor="qwen_vl", min_pixels=100_000, **IN_PROCESS)
    assert not shardsmith.read(tmp_path / "again")[0].keys() & {"input_ids", "labels", "length"}
    assert "token columns are left out" in caplog.text


def test_a_changed_template_or_budget_changes_the_fingerprint(qwen3, tmp_path):
    other = changed(qwen3, tmp_path / "other", "preprocessor_config.json", max_pixels=70_000)
    one, two = (qwen_model(ModelFiles(str(folder))) for folder in (qwen3, other))
    assert one.fingerprint != two.fingerprint
    assert two.sizing(None, None).of_image((640, 480), "a") == (288, 224)


def test_a_model_reaches_a_worker_by_pickle():
    model = any_model(ModelFiles(str(from_hub(SMOLLM))))
    assert pickle.loads(pickle.dumps(model)).fingerprint == model.fingerprint


def test_no_code_of_a_model_is_run(build, tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    own = {
        "auto_map": {"AutoProcessor": "own.Own", "AutoImageProcessor": "own.Own"},
        "processor_class": "Own",
    }
    (model / "preprocessor_config.json").write_text(json.dumps(own))
    with pytest.raises(ShardsmithError, match="code of its own, which is never run"):
        build(chat(), model=model)
    assert not (tmp_path / "ran").exists()


def test_mistakes_in_the_command(build, real_data):
    with pytest.raises(ShardsmithError, match="has no chat template"):
        build(chat(), model=real_data / "qwen-processors/qwen3-vl")
    with pytest.raises(UsageError, match="needs --model"):
        build(chat(), model=None, max_tokens=5)
    with pytest.raises(UsageError, match="needs --max-tokens"):
        build(chat(), drop_turns=True)

"""The layouts of --trainer. llama_factory_check.py has what needs LLaMA-Factory itself."""

import json
from itertools import count

import pytest
from datasets import load_dataset
from support.chat_models import SMOLLM, from_hub, qwen, real_processor, tiny_qwen3_vl, trl_template
from support.conversations import chat, picture, save_rows
from support.outputs import IN_PROCESS, ROOT, cli_in_process, published_bytes, rejects
from support.peers import Lazy, torch, transformers
from support.speech import sound_file

import shardsmith
from shardsmith import UsageError

trl = Lazy("trl")


def turn(role, content, **fields):
    return {"role": role, "content": content, **fields}


def talk(*turns, **fields):
    return {"messages": list(turns), **fields}


ASKED, GOOD, BAD = turn("user", "Why?"), turn("assistant", "So."), turn("assistant", "No.")
CALL = {"name": "f", "arguments": {"x": 0.3, "y": [0.7, "0.3"]}}
CALLING = talk(
    ASKED, turn("function_call", json.dumps(CALL)), turn("observation", "7"), GOOD, tools=[{"name": "f"}]
)
PICTURED, FILMED = chat("Look <image> here", image="a.png"), chat("<video>", video=["a.png"] * 4)
PAIR = {"prompt": "Why?", "chosen": "So.", "rejected": "No."}


@pytest.fixture
def build(tmp_path):
    (tmp_path / "a.png").write_bytes(picture(size=(256, 256)))
    (tmp_path / "a.wav").write_bytes(sound_file())
    numbers = count()

    def build(trainer, *rows, **options):
        out = tmp_path / f"out{next(numbers)}"
        source = save_rows(tmp_path / "rows.jsonl", rows)
        shardsmith.build(source, out, trainer=trainer, max_rejects="100%", **IN_PROCESS, **options)
        return out

    return build


def stock(out):
    return load_dataset(str(out), split="train")


@pytest.mark.parametrize(
    "row",
    [
        PAIR,
        {"Question": "Why?", "Chosen": "So.", "Rejected": "No."},
        {"instruction": "Why?", "input": "", "chosen": "So.", "rejected": "No."},
        {"prompt": [ASKED], "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": "Why?", "chosen": [turn("assistant", [{"type": "text", "text": "So."}])], "rejected": BAD},
        {"chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]},
        {"prompt": "Why?", "chosen": [ASKED, GOOD], "rejected": [ASKED, BAD]},
        talk(ASKED, GOOD, prompt="Why?", chosen=[ASKED, GOOD], rejected=[ASKED, BAD]),
        {"chosen": "\n\nHuman: Why?\n\nAssistant: So.", "rejected": "\n\nHuman: Why?\n\nAssistant: No."},
        {"chosen": "Why? So.", "rejected": "Why? No."},
        talk(ASKED, chosen={"from": "gpt", "value": "So."}, rejected={"from": "gpt", "value": "No."}),
        talk(ASKED, GOOD, rejected_response="No."),
        talk(ASKED, GOOD, rejected_messages=[ASKED, BAD]),
        {"query": "Why?", "response": "So.", "rejected_response": "No."},
    ],
)
def test_every_form_of_a_preference_gives_one_row(build, row):
    (stored,) = shardsmith.read(build("trl-dpo-text", row))
    turns = [list(map(json.loads, stored[name])) for name in ("prompt", "chosen", "rejected")]
    assert turns == [[ASKED], [GOOD], [BAD]]


def test_an_implicit_prompt_keeps_the_system_prompt_and_the_images(build):
    start = [ASKED, GOOD, ASKED]
    row = {"system": "Be brief", "image": "a.png", "chosen": [*start, GOOD], "rejected": [*start, BAD]}
    (stored,) = shardsmith.read(build("llama-factory-dpo", row))
    assert stored["messages"] == [turn("system", "Be brief"), turn("user", "<image>Why?"), GOOD, ASKED]
    assert (stored["chosen"], stored["rejected"], len(stored["images"])) == (GOOD, BAD, 1)


def test_without_a_trainer_the_answers_stay_in_extra(build):
    (stored,) = shardsmith.read(build(None, PAIR))
    assert (stored["messages"], stored["extra"]) == ([ASKED], '{"chosen": "So.", "rejected": "No."}')


def test_a_folders_preferences_are_read_only_where_it_has_no_conversations(tmp_path, out):
    save_rows((corpus := tmp_path / "corpus") / "pairs.jsonl", [PAIR] * 2)
    save_rows(
        corpus / "dataset_info.json", [{"a": {"columns": {"chosen": "chosen", "rejected": "rejected"}}}]
    )
    save_rows(corpus / "counts.json", [{"chosen": 2, "rejected": 2}])
    assert shardsmith.build(corpus, out, **IN_PROCESS)["splits"]["train"]["listed"] == 2
    save_rows(corpus / "chats.jsonl", [chat()])
    assert shardsmith.build(corpus, out, **IN_PROCESS)["splits"]["train"]["listed"] == 1


SHOWN_IN_ANSWER = talk(ASKED, turn("assistant", "<image>"), image="a.png")
REJECTS = {
    "trl-sft": [
        (FILMED, "unsupported_media", "ChatCollator"),
        (chat("<audio>", audio="a.wav"), "unsupported_media", "llama-factory"),
        (SHOWN_IN_ANSWER, "unsupported_media", "outside the user's"),
        (PAIR, "preference_row", "dpo"),
        (talk(ASKED, GOOD, ASKED, chosen="So.", rejected=""), "preference_row", "dpo"),
        (talk(ASKED), "nothing_to_train", ""),
        (talk(turn("narrator", "x"), GOOD), "unsupported_turn", "narrator"),
        (talk(ASKED, turn("function_call", {"name": "f", "arguments": {"n": 10**30}})), "malformed_row", ""),
    ],
    "trl-sft-text": [(PICTURED, "unsupported_media", "without -text")],
    "trl-dpo": [
        (chat(), "no_preference", "no rejected"),
        (chat(chosen=True, rejected=False), "no_preference", "no rejected"),
        (talk(ASKED, rejected="No."), "no_preference", "no chosen"),
        (PAIR | {"rejected": "So."}, "no_preference", "the same"),
        (chat(chosen="So.", rejected="No."), "no_preference", "does not end"),
        (
            talk(turn("user", "Who?"), chosen=[ASKED, GOOD], rejected=[ASKED, BAD]),
            "no_preference",
            "one prompt",
        ),
        (PAIR | {"chosen": "<image>"}, "unsupported_media", "chosen"),
        (PAIR | {"chosen": [1]}, "malformed_row", "chosen"),
        ({"task": "Why?", "chosen": "Well, so.", "rejected": "Well, no."}, "no_conversation", "no prompt"),
    ],
    "llama-factory": [
        (talk(ASKED, ASKED, GOOD), "turn_order", "user follows user"),
        (talk(GOOD, ASKED, GOOD), "turn_order", "assistant follows the start"),
        (talk(ASKED, GOOD, ASKED), "turn_order", "ends with user"),
        (talk(turn("system", "<image>"), ASKED, GOOD, image="a.png"), "unsupported_media", "system"),
    ],
    "llama-factory-dpo": [(PAIR | {"chosen": [GOOD, ASKED, GOOD]}, "unsupported_turn", "several")],
}


@pytest.mark.parametrize("trainer", REJECTS)
def test_what_a_trainer_cannot_take_is_a_named_reject(build, trainer):
    rows, reasons, words = zip(*REJECTS[trainer], strict=True)
    found = rejects(build(trainer, PAIR if "dpo" in trainer else chat(), *rows))
    assert tuple(reject["reason"] for reject in found) == reasons
    assert all(word in reject["detail"] for word, reject in zip(words, found, strict=True)), found


@pytest.mark.parametrize(
    ("trainer", "row", "words"),
    [
        ("trl-sft", CALLING, "batch size of 1"),
        ("trl-sft", chat(label=False), "undesirable"),
        ("llama-factory", talk(ASKED, BAD | {"weight": 0}, ASKED, GOOD), "exempt an answer"),
        ("llama-factory", FILMED, "started in OUT"),
        (
            "llama-factory",
            talk(ASKED, GOOD, turn("user", "<video>"), GOOD, video=["a.png"] * 2),
            "first turn",
        ),
    ],
)
def test_the_build_says_what_the_trainer_will_get_wrong(build, caplog, trainer, row, words):
    build(trainer, row)
    assert words in caplog.text


def test_turns_and_parts_come_back_with_their_own_keys_and_numbers(build, tmp_path):
    built = stock(build("trl-sft", PICTURED, CALLING))
    assert built.column_names == ["key", "id", "messages", "tools", "images", "visual_tokens", "extra"]
    pictured, calling = built
    parts = [{"type": "text", "text": "Look "}, {"type": "image"}, {"type": "text", "text": " here"}]
    assert (pictured["messages"][0], pictured["tools"]) == (turn("user", parts), None)
    assert calling["messages"][1] == turn(
        "assistant", [], tool_calls=[{"type": "function", "function": CALL}]
    )
    direct = load_dataset(str(ROOT / "builders/sharegpt"), data_dir=str(tmp_path), trainer="trl-sft")
    assert list(direct["train"]["messages"]) == list(built["messages"])


@pytest.mark.parametrize(
    ("trainer", "format"),
    [("trl-dpo", "parquet"), ("trl-sft", "arrow"), ("trl-sft", "webdataset"), ("llama-factory", "parquet")],
)
def test_the_other_commands_take_these_columns(build, trainer, format):
    out = build(trainer, PICTURED, CALLING, FILMED, PAIR | {"image": "a.png"}, format=format)
    assert shardsmith.read(out)[0]["images"][0].size == (256, 256)
    for command in ("verify", "report", "show"):
        cli_in_process(command, out)


def test_dataset_info_comes_and_goes_with_the_layout(tmp_path, out):
    (corpus := save_rows(tmp_path / "corpus/train.jsonl", [FILMED]).parent).joinpath("a.png").write_bytes(
        picture()
    )
    save_rows(corpus / "test.jsonl", [chat()])
    shardsmith.build(corpus, out, trainer="llama-factory", **IN_PROCESS)
    first, entries = published_bytes(out), json.loads((info := out / "dataset_info.json").read_text())
    assert (entries["train"]["folder"], entries["test"]["file_name"]) == ("data/train", "data/test")
    assert len(load_dataset(str(out))["train"][0]["videos"][0]) == 4

    info.write_text("{}")
    assert "dataset_info.json" in cli_in_process("verify", out, status=1).output
    assert shardsmith.build(corpus, out, trainer="llama-factory", **IN_PROCESS)["shards_built"] == 0
    assert published_bytes(out) == first
    shardsmith.build(corpus, out, **IN_PROCESS)
    assert not info.exists()


def test_dataset_info_is_pushed_beside_the_shards(build, hub):
    build("llama-factory", chat(), push_to_hub="user/chats")
    files = hub.repos["user/chats"].files()
    (folder,) = [name.removesuffix("dataset_info.json") for name in files if "dataset_info" in name]
    assert f"{folder}data/train/train-00000.parquet" in files


@pytest.mark.parametrize("format", ["webdataset", "megatron-bridge"])
def test_llama_factory_refuses_other_formats_at_the_start(build, format):
    with pytest.raises(UsageError, match="--format parquet or arrow"):
        build("llama-factory", chat(), format=format)


SMALL = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}


def small_text_model(tokenizer):
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**SMALL, vocab_size=len(tokenizer)))


def trainer_of(kind, model, processor, out, **settings):
    """For one step on all rows."""
    rows = stock(out)
    settings |= {"max_steps": 1, "per_device_train_batch_size": len(rows), "max_length": None}
    config = getattr(trl, f"{kind}Config")(
        out.with_name("run"), use_cpu=True, bf16=False, save_strategy="no", report_to=[], **settings
    )
    reference = {"ref_model": type(model)(model.config)} if kind == "DPO" else {}
    trainer = getattr(trl, f"{kind}Trainer")
    return trainer(model, args=config, train_dataset=rows, processing_class=processor, **reference)


def texts(tokenizer, rows):
    return sorted(tokenizer.decode([token for token in ids if token >= 0]) for ids in rows)


def first_batch(trainer):
    return next(iter(trainer.get_train_dataloader()))


def assert_learns_from_pixels(trainer):
    before = (weights := trainer.model.model.visual.patch_embed.proj.weight).detach().clone()
    trainer.train()
    # There is no weight decay, so only a gradient moves them.
    assert not torch.equal(weights, before)


@pytest.fixture
def vision_processor(real_data):
    return real_processor(qwen(real_data, "qwen3-vl"))


@pytest.mark.torch
def test_sft_trainer_trains_on_rows_with_and_without_images(build, vision_processor):
    out = build("trl-sft", PICTURED, talk(ASKED, GOOD), patch_size=16)
    trainer = trainer_of("SFT", tiny_qwen3_vl(), vision_processor, out, assistant_only_loss=True)
    batch = first_batch(trainer)
    seen = texts(vision_processor, batch["input_ids"])
    assert f"Look <|vision_start|>{'<|image_pad|>' * 64}<|vision_end|> here" in seen[0]
    assert "<image>" not in "".join(seen) and batch["image_grid_thw"].tolist() == [[1, 16, 16]]
    assert texts(vision_processor, batch["labels"]) == ["So.<|im_end|>\n", "Yes<|im_end|>\n"]
    assert_learns_from_pixels(trainer)


@pytest.mark.torch
@pytest.mark.parametrize("layout", ["trl-sft", "trl-sft-text"])
def test_sft_trainer_renders_tools_and_calls(build, vision_processor, layout):
    model, processor = tiny_qwen3_vl(), vision_processor
    if layout.endswith("text"):
        processor = transformers.AutoTokenizer.from_pretrained(from_hub(SMOLLM))
        model, processor.chat_template = small_text_model(processor), trl_template("qwen2_5")
    trainer = trainer_of("SFT", model, processor, build(layout, CALLING))
    (seen,) = texts(processor, first_batch(trainer)["input_ids"])
    assert '<tools>\n{"type": "function", "function": {"name": "f"}}' in seen
    assert f"assistant\n<tool_call>\n{json.dumps(CALL)}\n</tool_call><|im_end|>" in seen
    assert "<tool_response>\n7\n" in seen


@pytest.mark.torch
def test_sft_trainer_takes_a_text_models_labels_as_they_are(build):
    tokenizer = real_processor(folder := from_hub(SMOLLM))
    out = build("trl-sft-text", talk(ASKED, GOOD), model=str(folder))
    trainer = trainer_of("SFT", small_text_model(tokenizer), tokenizer, out)
    assert first_batch(trainer)["labels"].tolist() == list(stock(out)["labels"])
    assert trainer.train().training_loss > 0


@pytest.mark.torch
def test_dpo_trainer_trains_on_rows_with_and_without_images(build, vision_processor):
    out = build("trl-dpo", PAIR | {"image": "a.png"}, PAIR, patch_size=16)
    trainer = trainer_of("DPO", tiny_qwen3_vl(), vision_processor, out)
    batch = first_batch(trainer)
    answers = texts(vision_processor, batch["input_ids"].where(batch["completion_mask"] == 1, -1))
    assert answers == ["No.<|im_end|>\n"] * 2 + ["So.<|im_end|>\n"] * 2
    assert batch["image_grid_thw"].tolist() == [[1, 16, 16]] * 2
    assert_learns_from_pixels(trainer)


@pytest.mark.torch
def test_dpo_trainer_takes_llama_factorys_demo_with_a_text_model(real_data, out):
    tokenizer, source = real_processor(from_hub(SMOLLM)), real_data / "sharegpt-text/dpo_en_demo.json"
    shardsmith.build(source, out, trainer="trl-dpo-text", **IN_PROCESS)
    trainer = trainer_of("DPO", small_text_model(tokenizer), tokenizer, out)
    for row, given in zip(trainer.train_dataset, json.loads(source.read_bytes()), strict=True):
        assert given["conversations"][-1]["value"] in tokenizer.decode(row["prompt_ids"])
        for name in ("chosen", "rejected"):
            assert tokenizer.decode(row[f"{name}_ids"]) == f"{given[name]['value']}<|im_end|>\n"


@pytest.mark.torch
def test_dpo_trainer_trains_a_text_model(build):
    tokenizer = real_processor(from_hub(SMOLLM))
    trainer = trainer_of("DPO", small_text_model(tokenizer), tokenizer, build("trl-dpo-text", PAIR))
    assert trainer.train().training_loss > 0
